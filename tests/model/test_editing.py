import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from pytest import approx
from transformers import AutoModel, pipeline

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.memory.memory import Calibration
from hf_retrieval_cls.options import HEADS
from tests.support import LABELS, TEXTS, WORDS, fresh_keys, keys_of, new_model, scores, toy_rows, trained

every_head = pytest.mark.parametrize("head", HEADS)


@every_head
def test_a_correction_decides_at_once_also_in_the_pipeline(encoder, tmp_path, head):
    model = trained(encoder, tmp_path, steps=20, head=head)
    classifier = pipeline("text-classification", model=model, tokenizer=model.tokenizer)
    known = model.examples()[0]
    assert model.predict(known["text"])[0].label == "food"

    model.relabel(known["id"], "sport")
    assert classifier(known["text"])[0] == {"label": "sport", "score": approx(1), "abstain_reason": None}
    (newer,) = model.add_examples([known["text"]], ["music"])
    assert classifier(known["text"])[0]["label"] == "music"
    assert [(n.id, n.weight) for n in model.explain(known["text"]).neighbors] == [(newer, 1)]
    model.relabel([known["id"]], ["weather"])
    assert classifier(known["text"])[0]["label"] == "weather"


@every_head
def test_a_new_class_takes_similar_texts_and_removing_it_restores_the_scores(encoder, tmp_path, head):
    model = trained(encoder, tmp_path, head=head)
    before = scores(model)
    model.add_examples(
        ["piano song drum band piano", "piano song drum band song", "piano song drum band drum"], "music"
    )
    assert model.predict("piano song drum band band")[0].label == "music"
    model.drop_class("music")
    torch.testing.assert_close(scores(model), before)


@every_head
def test_class_edits_survive_a_reload(encoder, tmp_path, head):
    model = trained(encoder, tmp_path, head=head)
    before = scores(model)
    model.rename_class("FOOD", "meals")
    assert torch.equal(scores(model), before)
    model.merge_classes(["sport", "weather"], into="outdoors")
    model.add_examples("piano", "music")
    model.drop_class("meals")
    model.save_pretrained(tmp_path / "saved")
    reloaded = AutoModel.from_pretrained(tmp_path / "saved")
    assert reloaded.labels == list(reloaded.config.label2id) == ["outdoors", "music"]
    assert [row["label"] for row in reloaded.examples()] == ["outdoors"] * 8 + ["music"]
    assert torch.equal(scores(reloaded), scores(model))


def test_a_class_without_examples_is_never_predicted(model):
    model.remove_examples([row["id"] for row in model.examples() if row["label"] == "food"])
    assert not scores(model)[:, 0].any()
    model.remove_examples([row["id"] for row in model.examples()])
    with pytest.raises(UsageError, match="memory is empty"):
        model.predict("soup")


@every_head
def test_explain_shows_the_weights_behind_the_score(encoder, tmp_path, head):
    model = trained(encoder, tmp_path, head=head)
    model._parts.store.annotate(lambda memory: replace(memory, calibration=Calibration(1.7, 10)))
    by_id = {row["id"]: row for row in model.examples()}
    for prediction, plain in zip(model.explain(TEXTS), model.predict(TEXTS), strict=True):
        weights = [neighbor.weight for neighbor in prediction.neighbors]
        assert weights == sorted(weights, reverse=True)
        assert sum(weights) == approx(1)
        assert sum(n.weight * n.score for n in prediction.neighbors) == approx(plain.score, abs=1e-6)
        assert all(by_id[n.id] == {"id": n.id, "text": n.text, "label": n.label} for n in prediction.neighbors)
        assert prediction.runner_up == sorted(plain.scores, key=plain.scores.get)[-2]
        assert [n.label for n in prediction.runner_up_neighbors] == [prediction.runner_up] * 3


def test_the_threshold_makes_predict_abstain(model):
    low, high = sorted(model.predict(TEXTS[2:4]), key=lambda prediction: prediction.score)
    model.set_threshold((low.score + high.score) / 2)
    again = sorted(model.predict(TEXTS[2:4]), key=lambda prediction: prediction.score)
    assert [(p.label, p.best_label, p.abstained) for p in again] == [
        (None, low.label, True),
        (high.label, high.label, False),
    ]
    model.set_threshold(None)
    assert not any(prediction.abstained for prediction in model.predict(TEXTS[2:]))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.add_examples(["a", " "], "food"), r"texts\[1\] is blank"),
        (lambda m: m.add_examples(["a", "b"], ["new", ""]), r"labels\[1\] is blank"),
        (lambda m: m.add_examples(["a", "b"], ["food"]), "1 labels for 2"),
        (lambda m: m.add_examples(["a", None], "food"), r"texts\[1\] is blank"),
        (lambda m: m.add_examples("a\ud800", "food"), "broken character"),
        (lambda m: m.add_examples("a" * 1_000_001, "food"), "limit is 1,000,000"),
        (lambda m: m.add_examples(["a"], ["new"], ids=["3"]), "id '3' is taken"),
        (lambda m: m.relabel([0, 99], "new"), "no example with id 99"),
        (lambda m: m.relabel([0, 0], ["a", "b"]), "twice"),
        (lambda m: m.remove_examples([0, "x"]), "no example with id 'x'"),
        (lambda m: m.rename_class("food", "Sport"), "exists"),
        (lambda m: m.drop_class("fod"), "Did you mean 'food'"),
        (lambda m: m.merge_classes(LABELS, "all"), "at least two classes"),
        (lambda m: m.set_threshold(95), "from 0 to 1"),
        (lambda m: m.predict(["a"], ["b", "c"]), "1 texts and 2 text_pairs"),
    ],
)
def test_a_refused_edit_changes_nothing(model, edit, message):
    before = model._parts.store.memory
    with pytest.raises(UsageError, match=message):
        edit(model)
    assert model._parts.store.memory is before


def test_label_edits_are_refused_where_labels_are_not_read(encoder, tmp_path):
    model = trained(encoder, tmp_path, head="cls", use_memory_labels=False)
    for edit in (lambda: model.relabel(0, "sport"), lambda: model.add_examples("piano", "music")):
        with pytest.raises(UsageError, match="do not read the memory's labels"):
            edit()


def test_edits_from_several_threads_all_land(model):
    def work(index):
        (name,) = model.add_examples(f"text {index}", f"class {index % 5}")
        assert model.predict(f"text {index}")[0].label == f"class {index % 5}"
        return name

    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(work, range(24)))
    texts = {row["id"]: row["text"] for row in model.examples()}
    assert [texts[name] for name in ids] == [f"text {index}" for index in range(24)]


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_match_a_plain_dict(encoder, tmp_path, seed):
    generator, model = random.Random(seed), new_model(encoder, head=HEADS[seed % 3])
    expected, classes, used = {}, list(LABELS), set()
    for step in range(40):
        action, label = generator.choice("aaalrnmd"), generator.choice([*classes, f"new{step}"])
        old = generator.choice(classes)
        if action == "a" or not expected:
            text = " ".join(generator.sample(WORDS, 3))
            (name,) = model.add_examples(text, label)
            assert name not in used
            used.add(name)
            expected[name] = (text, label)
        elif action == "l":
            name = generator.choice(list(expected))
            model.relabel(str(name), label)
            expected[name] = (expected[name][0], label)
        elif action == "r":
            model.remove_examples(name := generator.choice(list(expected)))
            del expected[name]
            continue
        elif action == "n":
            model.rename_class(old, label := f"new{step}")
        elif len(classes) > 2 and old != label:
            model.merge_classes([old], label) if action == "m" else model.drop_class(old)
        else:
            continue
        if action in "nmd" and old not in model.labels:
            moved = {name: (text, label if was == old else was) for name, (text, was) in expected.items()}
            expected = {name: row for name, row in moved.items() if action != "d" or expected[name][1] != old}
            classes.remove(old)
        classes += [label] * (label not in classes and label in model.labels)
        assert sorted(model.labels) == sorted(classes)

    model.save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path)
    assert {row["id"]: (row["text"], row["label"]) for row in model.examples()} == expected
    torch.testing.assert_close(keys_of(model), fresh_keys(model), atol=1e-5, rtol=0)
    texts, labels = zip(*expected.values(), strict=True)
    assert tuple(prediction.label for prediction in model.predict(texts)) == labels


def test_predict_keeps_row_order(model):
    texts = [row["text"] for row in toy_rows(15, seed=2)]
    one_by_one = torch.cat([scores(model, [text]) for text in texts])
    torch.testing.assert_close(scores(model, texts, batch_size=7), one_by_one, atol=1e-5, rtol=0)
    assert model.predict([]) == []
