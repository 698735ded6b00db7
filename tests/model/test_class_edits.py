"""What renaming and emptying a class do to the scores, and what a purge does to the figures."""

import copy
import random

import numpy as np
import pytest
import torch

from hf_retrieval_cls import UsageError, fit, load, reestimate
from hf_retrieval_cls.training import class_names
from hf_retrieval_cls.training import fit as assessment
from tests.memory.support import random_edit
from tests.support import TEXTS, TOPICS, batch_of, each_undo, filled, instant, new_model, scores, tagged_rows, toy_rows

ASKED = [*TEXTS, "food", "soup bread cake", "the goal"]
KINDS = {
    "instant": {},
    "pseudo-labels": {"unlabelled": [row["text"] for row in toy_rows(5, seed=3)]},
    "tags": {"rows": tagged_rows()},
    "class means": {"readout": "mixture"},
    "cls": {"quality": None, "head": "cls", "max_steps": 20, "learning_rate": 5e-3},
    "prompt": {"quality": None, "head": "prompt", "max_steps": 20, "learning_rate": 5e-3},
}


@pytest.fixture(scope="module")
def models(encoder):
    with pytest.MonkeyPatch.context() as patch:
        # A random encoder bears out neither the names nor its own guesses.
        patch.setattr(class_names, "agreement", lambda *_: 9.0)
        patch.setattr(assessment, "_LEAST_LEAD_FOR_PSEUDO_LABELS", -1.0)
        made = {kind: instant(encoder, **{"head": "prototype", **options}) for kind, options in KINDS.items()}
    assert {row.kind for row in made["pseudo-labels"]._parts.store.memory.examples} == {"example", "name", "unlabelled"}
    assert made["class means"]._parts.store.memory.name_keys.any()
    return made


def ids_of(model, label):
    return [row["id"] for row in model.examples() if label in row.get("labels", [row.get("label")])]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_a_rename_changes_no_score(models, kind, seed):
    model, generator = copy.deepcopy(models[kind]), random.Random(seed)
    for step in range(6):
        before, estimate = scores(model, ASKED), model.estimate
        old = generator.choice(model.labels)
        model.rename_class(old, generator.choice([f"{old} again", step + 1000, str(old).upper() + "!"]))
        assert torch.equal(scores(model, ASKED), before) and model.estimate == estimate
        random_edit(model, generator, step)


@pytest.mark.parametrize("how", ["remove", "purge", "relabel"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_class_without_examples_cannot_win(models, kind, how, tmp_path):
    model, texts = copy.deepcopy(models[kind]), ["food", " ".join(TOPICS["food"])]
    before, ids = scores(model, texts), ids_of(model, "food")
    assert before[:, 0].max() > 0.01
    if how == "relabel":
        model.relabel(ids, "sport")
    else:
        model.remove_examples(ids, purge=how == "purge")
    model.save_pretrained(tmp_path)
    for one in (model, load(tmp_path)):
        assert scores(one, texts)[:, 0].max() < 1e-9
        assert one(**one.tokenizer(texts, padding=True, return_tensors="pt")).logits[:, 0].max() < -20
    if how != "purge":
        model.undo()
        assert torch.equal(scores(model, texts), before)


def test_an_emptied_class_returns_with_a_description_or_an_example(models):
    model = copy.deepcopy(models["instant"])
    model.remove_examples(ids_of(model, "food"))
    model.describe_classes({"food": "soup bread"})
    assert model.predict("soup bread")[0].label == "food"
    trained = copy.deepcopy(models["cls"])
    trained.remove_examples(ids_of(trained, "food"))
    trained.add_examples("rice cake", "food")
    assert trained.predict("soup bread tea")[0].scores["food"] > 0.01


def test_a_head_still_speaks_for_a_class_that_never_had_examples(encoder):
    model = new_model(encoder, head="prompt")
    model.add_examples("soup", "food")
    assert model(**batch_of(model, toy_rows(1))).logits.min() > -20


def test_names_alone_are_an_empty_memory(models):
    model = copy.deepcopy(models["instant"])
    model.remove_examples([row["id"] for row in model.examples()])
    with pytest.raises(UsageError, match="The memory is empty"):
        model.predict("food")


@pytest.mark.parametrize("seed", range(8))
def test_an_estimate_is_fresh_only_on_the_scores_that_it_was_measured_on(models, seed):
    model, generator = copy.deepcopy(models["instant"]), random.Random(seed)
    model.add_examples([row["text"] for row in toy_rows(4, seed=7)], "food")
    for step in range(3):
        model.relabel(generator.choice(model.examples())["id"], f"new {step}")
        model.remove_examples(generator.choice(model.examples())["id"], purge=True)
    for _ in range(generator.randrange(3)):
        model.undo()
    reestimate(model)
    measured = model.examples()
    for _ in each_undo(model):
        assert model.estimate["stale"] == (model.examples() != measured)
    assert model.estimate["stale"]


def test_filling_more_rows_in_makes_the_estimate_stale(models, tmp_path):
    model = copy.deepcopy(models["instant"])
    filled(model, tmp_path, toy_rows(2, seed=8), max_steps=0)
    assert model.estimate["stale"]


def test_no_id_of_the_history_is_given_out_twice(encoder, tmp_path):
    model, generator, seen = instant(encoder, output_dir=tmp_path), random.Random(0), []
    for step in range(12):
        random_edit(model, generator, step)
        seen.append(model.history()[-1]["id"])
        if step % 2:
            assert model.undo()["id"] == seen[-1]
            seen.append(model.history()[-1]["id"])
        if step % 3 == 0:
            model.save_pretrained(tmp_path)
            model = load(tmp_path)
    model.save_pretrained(tmp_path)
    (tmp_path / "memory_history.jsonl").unlink()
    for again in (load(tmp_path), instant(encoder, tmp_path, label_descriptions={"a": "", "b": ""})):
        again.set_threshold(0.5)
        assert [*seen, again.history()[-1]["id"]] == list(range(1, 20))


def test_abstaining_on_unfamiliar_texts_is_a_setting_and_stays(encoder, tmp_path, command, caplog):
    for _ in range(2):
        model = instant(encoder, toy_rows(20), abstain_unfamiliar=True, output_dir=tmp_path)
    assert model.history() == []

    def abstains():
        threshold = load(tmp_path)._parts.store.memory.threshold
        return threshold is not None and threshold.abstain_unfamiliar

    for words, expected in [
        ([0.6], True),
        (["--target-precision", 0.01], True),
        ([0.6, "--no-abstain-unfamiliar"], False),
        ([0.5, "--abstain-unfamiliar"], True),
        (["none"], False),
    ]:
        command("memory", "threshold", tmp_path, *words)
        assert abstains() == expected
    model.set_threshold(0.6)
    assert "Unfamiliar texts get a label again" in caplog.text


def test_fit_leaves_the_caller_s_generators_as_they_were(encoder):
    def draws(**options):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(5)
        model = options and fit(toy_rows(), encoder=encoder, **options)
        return (random.random(), np.random.rand(), torch.rand(1).item()), model

    expected, _ = draws()
    assert draws(quality="instant")[0] == expected
    found = [draws(max_steps=np.int64(2), head="cls", seed=seed) for seed in (3, np.int64(3), np.random.RandomState(0))]
    assert [numbers for numbers, _ in found] == [expected] * 3
    plain, from_numpy, drawn = (scores(model) for _, model in found)
    assert torch.equal(plain, from_numpy) and not torch.equal(plain, drawn)


def test_purging_what_was_removed_already_leaves_the_figures_fresh(models):
    model = copy.deepcopy(models["instant"])
    model.remove_examples(0)
    reestimate(model)
    model.set_threshold(0.5)
    model.remove_examples(0, purge=True)
    assert not model.estimate["stale"] and not model.threshold_is_stale


def test_a_seed_that_numpy_cannot_take_is_refused(encoder):
    with pytest.raises(UsageError, match="seed=-1 is not valid"):
        instant(encoder, seed=-1)
