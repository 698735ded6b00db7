"""A readout that is added as docs/architecture.md says works everywhere, with no other change."""

import numpy as np
import pytest
from transformers import pipeline

from hf_retrieval_cls import evaluate_model, load, reestimate, suggest
from hf_retrieval_cls.inference.readouts import IMPOSSIBLE, READOUTS, Account, Logits, Readout, Share
from hf_retrieval_cls.memory.memory import unit_vectors
from tests.support import instant, scores, tagged_rows, toy_rows


class NearestAccount(Account):
    def __init__(self, memory, cosines):
        self.memory = memory
        self.similarities = self.closeness = cosines

    def shares(self, text, label, score):
        return {row: Share(1.0, score, score) for row in self.strongest(self.memory, text, label, 1)}


class Nearest(Readout):
    """Each class scores by its nearest example."""

    def logits(self, memory, block):
        cosines = unit_vectors(block.encoded.keys) @ unit_vectors(memory.rows.keys).T
        if block.hidden is not None:
            cosines[block.hidden] = IMPOSSIBLE
        nearest = np.stack([cosines[:, rows].max(1, initial=IMPOSSIBLE) for rows in memory.members], 1)
        return Logits.of_one_vote(10 * (nearest - 0.9), nearest.max(1), NearestAccount(memory, cosines))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(READOUTS, "nearest", Nearest)


def test_it_decides_explains_and_is_measured_without_each_row(encoder):
    rows, asked = toy_rows(8), [row["text"] for row in toy_rows(3, seed=5)]
    model = instant(encoder, rows, readout="nearest", use_label_names=False)
    keys, labels = unit_vectors(model.encode([row["text"] for row in rows])), [row["label"] for row in rows]
    nearest = (unit_vectors(model.encode(asked)) @ keys.T).argmax(1)
    assert [(found.label, found.neighbors[0].id) for found in model.explain(asked)] == [(labels[n], n) for n in nearest]
    others = (keys @ keys.T - 9 * np.eye(len(rows))).argmax(1)
    right = np.mean([labels[other] == label for other, label in zip(others, labels, strict=True)])
    assert model.estimate["accuracy"] == pytest.approx(right) == reestimate(model)["accuracy"]


@pytest.mark.parametrize("rows", [toy_rows(8), tagged_rows()], ids=["one label", "tags"])
def test_it_trains_takes_edits_and_serves_every_route(encoder, tmp_path, rows):
    model = instant(encoder, rows, readout="nearest", quality=None, max_steps=2, report=tmp_path / "report.html")
    model.add_examples("piano song", "music")
    model.describe_classes({"calm": "no more"})
    assert model.predict("piano song")[0].label == "music" and suggest(model, ["drum band"])
    assert evaluate_model(model, rows)["rows"] == len(rows)
    model.save_pretrained(tmp_path / "torch")
    model.export(tmp_path / "onnx")
    for folder in ("torch", "onnx"):
        np.testing.assert_allclose(scores(load(tmp_path / folder)), scores(model), atol=1e-4)
    piped = pipeline("text-classification", model=str(tmp_path / "torch"))("soup today", top_k=None)
    expected = model.predict("soup today")[0].scores
    assert {item["label"]: item["score"] for item in piped} == pytest.approx(expected, abs=1e-5)
