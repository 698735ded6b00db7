"""Several labels per text, from training to the pipeline."""

import copy
import math

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from transformers import pipeline

from hf_retrieval_cls import UsageError, audit, evaluate_model, fit, load, reestimate
from hf_retrieval_cls.evaluation.outcomes import TagOutcomes
from hf_retrieval_cls.papers.objectives import likelihood_loss, listwise_loss, torch_space
from tests.support import LABELS, each_undo, new_model, new_trainer, scores, tagged_rows, write_lines

ROWS = tagged_rows()
OTHERS = [row for row in tagged_rows(30, seed=1) if row not in ROWS]
TEXTS = [row["text"] for row in OTHERS]


@pytest.fixture(scope="module")
def tagger_once(encoder):
    return fit(ROWS, encoder=encoder, head="prototype", readout="kernel", max_steps=20, learning_rate=5e-3)


@pytest.fixture
def tagger(tagger_once):
    return copy.deepcopy(tagger_once)


def test_the_likelihood_of_a_set_of_tags():
    logits, weights = torch.tensor([[[0.8, 0.3], [0.4, 0.9]]]).logit(), torch.tensor([[0.25, 0.75]]).log()
    loss = likelihood_loss(
        weights, torch_space(multi_label=True).gold_log_probabilities(logits, torch.tensor([[1, 0]]))
    )
    assert loss.item() == pytest.approx(-math.log(0.25 * 0.8 * 0.7 + 0.75 * 0.4 * 0.1))


def test_the_listwise_term_weighs_examples_by_shared_tags():
    relevance = torch_space(multi_label=True).relevance
    shares = relevance(torch.tensor([[1, 1, 0], [0, 0, 0]]), torch.tensor([[1, 1, 0], [0, 1, 1], [0, 0, 0]]))
    torch.testing.assert_close(shares, torch.tensor([[1, 1 / 3, 0], [0, 0, 1]]))
    loss = listwise_loss(torch.tensor([[0.5, 0.3, 0.2]] * 2).log(), shares)
    assert loss.tolist() == pytest.approx([-0.75 * math.log(0.5) - 0.25 * math.log(0.3), -math.log(0.2)])


@pytest.mark.parametrize(
    "flags",
    [
        {"objective": "none", "head": "cls"},
        {"objective": "static", "head": "prompt"},
        {"objective": "joint", "fusion": "ordered-mask"},
        {"objective": "em-l", "head": "cls"},
        {"ranking_form": "hinge", "head": "prompt"},
        {"ranking_form": "pairwise"},
        {"ranking_form": "listwise"},
    ],
)
def test_every_objective_learns_tags_and_serves_the_pipeline(encoder, tmp_path, flags):
    model = new_model(encoder, multi_label=True, **flags)
    trainer = new_trainer(
        model, tmp_path, ROWS, OTHERS, max_steps=20, learning_rate=5e-3, per_device_train_batch_size=10
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    after = trainer.evaluate()
    assert after["eval_loss"] < 0.9 * before and after["eval_micro_f1"] > 0.5
    (piped,) = pipeline("text-classification", model=model, tokenizer=model.tokenizer, top_k=None)(TEXTS[:1])
    found = model.explain(TEXTS[0], at_least_one=True)
    assert {item["label"]: item["score"] for item in piped} == pytest.approx(found.scores, abs=1e-5)
    for tag, neighbors in found.tag_neighbors.items():
        assert sum(neighbor.weight * neighbor.score for neighbor in neighbors) == pytest.approx(
            found.scores[tag], abs=1e-5
        )


def test_tags_follow_the_threshold_and_each_is_explained(tagger):
    found = tagger.explain(TEXTS)
    assert {len(prediction.labels) for prediction in found} >= {0, 1, 2} and 0 < tagger.threshold < 1
    for prediction, forced in zip(found, tagger.predict(TEXTS, at_least_one=True), strict=True):
        assert set(prediction.labels) == {tag for tag, score in prediction.scores.items() if score >= tagger.threshold}
        assert forced.labels == (prediction.labels or [prediction.best_label])
        assert list(prediction.tag_neighbors) == prediction.labels
        assert all(tag in neighbor.labels for tag, own in prediction.tag_neighbors.items() for neighbor in own)


def test_edits_corrections_and_undo(tagger, tmp_path):
    before, examples = scores(tagger, TEXTS), tagger.examples()
    tagger.add_examples("piano soup", ["music", "food"], ids="T-1")
    tagger.add_examples(["soup bread", "a song"], [[], "music"])
    tagger.relabel(0, ["sport", "weather"])
    tagger.merge_classes(["sport", "weather"], "outdoors")
    tagger.drop_class("food")
    tagger.save_pretrained(tmp_path)
    again, texts = load(tmp_path), ["piano soup", "soup bread", ROWS[0]["text"]]
    assert [found.labels for found in again.predict(texts)] == [["music"], [], ["outdoors"]]
    assert len(again.examples()) == len(ROWS) + 3 and "micro F1" in (tmp_path / "README.md").read_text()
    piped = pipeline("text-classification", model=str(tmp_path), top_k=None)([*texts, *TEXTS[:2]])
    for items, found in zip(piped, again.predict([*texts, *TEXTS[:2]]), strict=True):
        assert {item["label"]: item["score"] for item in items} == pytest.approx(found.scores, abs=1e-4)
    assert reestimate(again)["stale"]  # every row has trained, but for the three new ones
    assert list(each_undo(again))
    assert again.examples() == examples and torch.equal(scores(again, TEXTS), before)


def test_the_figures_are_those_of_scikit_learn(tagger, tmp_path):
    result = evaluate_model(tagger, OTHERS, report=tmp_path / "report.html", target_precision=0.5)
    gold, given = (
        [[tag in tags for tag in LABELS] for tags in sets]
        for sets in ([r["labels"] for r in OTHERS], [p.labels for p in tagger.predict(TEXTS)])
    )
    for average in ("micro", "macro"):
        assert result[f"{average}_f1"] == pytest.approx(f1_score(gold, given, average=average))
    assert result["micro_f1"] > 0.7 and "micro F1" in (tmp_path / "report.html").read_text()
    low, high = tagger.estimate["micro_f1_interval"]
    assert low <= tagger.estimate["micro_f1"] <= high


def test_a_threshold_for_tags_stays_above_the_wrong_ones():
    probabilities = np.column_stack([np.linspace(0.9, 0.99, 45), np.full(45, 0.8999)])
    gold = np.array([[True, False]] * 45)
    assert 0.8999 < TagOutcomes(gold, gold, probabilities).threshold_for(0.95, None)["threshold"] < 0.9
    assert TagOutcomes(gold, gold, probabilities + np.array([0, 0.05])).threshold_for(0.95, None)["threshold"] is None


def test_the_commands(command, encoder, tmp_path):
    data = write_lines(tmp_path / "tags.jsonl", [row | {"labels": "|".join(row["labels"])} for row in ROWS])
    folder, flags = tmp_path / "m", ["--encoder", encoder, "--head", "prototype", "--quality", "instant"]
    assert (
        "micro F1"
        in command("train", data, "--multi-label", "--output-dir", folder, "--report", tmp_path / "r.html", *flags).err
    )
    command("memory", "relabel", folder, 0, "--label", "food", "--label", "music")
    command("memory", "relabel", folder, 1, "--label", "")
    assert [row["labels"] for row in command("predict", folder, data).rows[:2]] in (
        [["food", "music"], []],
        [["music", "food"], []],
    )
    assert "micro_f1" in command("evaluate", folder, data).out
    command("memory", "export", folder, tmp_path / "out.csv")
    command("train", tmp_path / "out.csv", "--multi-label", "--output-dir", tmp_path / "again", *flags)
    assert load(tmp_path / "again").examples()[0] == {"id": "0", "text": ROWS[0]["text"], "labels": ["food", "music"]}


def test_the_audit_finds_a_missing_tag(encoders):
    rows = [
        {"text": f"{word} {word}{' the' * n}", "labels": tags}
        for word, tags in (("soup", ["a", "b"]), ("rain", ["c"]))
        for n in range(6)
    ]
    rows[2] = rows[2] | {"labels": ["a"]}
    (suspect,) = audit(rows, encoder=encoders("bert"), top=1)["suspects"]
    assert (suspect["line"], suspect["suggested"]) == (3, ["a", "b"])


def test_unlabelled_texts_are_refused(encoder):
    with pytest.raises(UsageError, match="not used with tags"):
        fit(ROWS, encoder=encoder, unlabelled=["soup"])
