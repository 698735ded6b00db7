"""Texts that are longer than the encoder reads at once."""

import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers import pipeline

from hf_retrieval_cls import audit, fit, load
from hf_retrieval_cls.encoding.chunking import MOST_CHUNKS, chunk_spans
from hf_retrieval_cls.encoding.encoder import TorchEncoder
from hf_retrieval_cls.memory.rows import Chunks
from hf_retrieval_cls.training.batching import excerpt
from tests.support import FAMILIES, FILLERS, TEXTS, TOPICS, instant, new_model, scores, toy_rows

GREETING = " ".join(FILLERS * 3)
SMALL = {"head": "prototype", "readout": "kernel", "max_length": 24}


def ticket(request):
    return f"{GREETING}\n\n{request}\n\nmy good day"


TICKETS = [{"text": ticket(f"{a} {b}"), "label": label} for label, words in TOPICS.items() for a, b in pairwise(words)]


def test_paragraphs_part_a_text_and_wrapped_lines_do_not():
    word, newline = [7], [0]
    assert chunk_spans(word * 5 + newline + word * 5 + newline * 2 + word * 3, {0: 1}, 20) == [(0, 11), (13, 16)]
    assert chunk_spans(word * 50 + newline + word * 3, {0: 1}, 30) == [(0, 25), (25, 50), (51, 54)]


@pytest.mark.parametrize("seed", range(10))
def test_every_word_is_in_one_chunk_that_fits(seed):
    generator = random.Random(seed)
    tokens = [int(generator.random() > seed / 20) for _ in range(800)]
    spans = chunk_spans(tokens, {0: 1}, 100)
    assert len(spans) <= MOST_CHUNKS and all(0 < end - start <= 100 for start, end in spans)
    assert sum(sum(tokens[start:end]) for start, end in spans) == sum(tokens)
    assert all(before[1] <= after[0] for before, after in pairwise(spans))


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ((0.3, 0.3, 0.4), "a" * 200 + "b" * 50),
        ((0.8, 0.1, 0.1), "a" * 200 + "b" * 50),
        ((0.1, 0.8, 0.1), "a" * 200 + "b" * 50 + "\n" + "b" * 50),
        ((0.1, 0.1, 0.8), "a" * 200 + "b" * 50 + "\n" + "c" * 250),
    ],
    ids=["level", "first", "overlapping", "late"],
)
def test_training_reads_the_opening_and_a_chunk_that_stands_out(weights, expected):
    chunks = Chunks(((0, 200), (200, 300), (300, 700)), weights, np.zeros((3, 2)))
    assert excerpt("a" * 200 + "b" * 100 + "c" * 400, chunks, lambda text: text[:250]) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_the_request_decides_and_is_shown_also_through_the_pipeline(encoders, tmp_path, family):
    fit(TICKETS, encoder=encoders(family), max_steps=1, output_dir=tmp_path, **SMALL)
    model, text = load(tmp_path), ticket("ball goal") + " today"
    found = model.explain(text, words=True)
    assert (found.label, found.passage, found.truncated) == ("sport", "ball goal", False)
    assert [word for word, _ in found.words] == ["ball", "goal"]
    piped = pipeline("text-classification", model=str(tmp_path), top_k=None)([text, "rain"], batch_size=2)
    for items, prediction in zip(piped, model.predict([text, "rain"]), strict=True):
        assert {item["label"]: item["score"] for item in items} == pytest.approx(prediction.scores, abs=1e-4)


@pytest.mark.parametrize(("length", "runs"), [(1, 1), (27, 27), (28, 26), (60, 12)])
def test_words_are_left_out_in_as_many_runs_as_fit_800_tokens(encoders, monkeypatch, length, runs):
    # Each word is one token here, and the encoder adds two.
    model = instant(encoders("bert"), head="prototype", pooling="mean", max_length=64)
    monkeypatch.setattr("hf_retrieval_cls.inference.scorer._BASE_WIDTH", model.config.hidden_size)
    words = random.Random(0).choices(FILLERS, k=length)
    embed, encoded = TorchEncoder.embed, []

    def counting(encoder, segments, layers):
        encoded.extend(len(segment.first) for segment in segments)
        return embed(encoder, segments, layers)

    monkeypatch.setattr(TorchEncoder, "embed", counting)
    found = model.explain(" ".join(words), words=True)
    assert len(found.words) == runs and " ".join(run for run, _ in found.words).split() == words
    assert sum(encoded[1:]) == runs * length <= 800
    first, effect = found.words[0]
    (without,) = model.predict(" ".join(words[len(first.split()) :]))
    assert effect == pytest.approx(found.score - without.scores[found.best_label], abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_short_texts_have_the_same_keys_either_way(encoders, family):
    texts = [*TEXTS, "soup\n\nand tea.\r\n no rain"]
    chunked, cut = (new_model(encoders(family), long_texts=way).encode(texts) for way in ("chunk", "truncate"))
    assert (chunked == cut).all()


def test_cut_rows_are_counted_and_those_that_read_alike_named(encoder, caplog):
    model = fit(TICKETS, encoder=encoder, max_steps=0, long_texts="truncate", **SMALL)
    assert "12 of 12 rows are longer" in caplog.text and "cannot tell apart 12 rows" in caplog.text
    assert model.predict(ticket("soup"))[0].truncated
    rows = [{"text": "tea " * 600 + word, "label": word} for word in ("soup", "rain")]
    found = audit(rows + toy_rows(), encoder=encoder)
    assert found["truncated_rows"] == 2 and [[row["line"] for row in rows] for rows in found["indistinguishable"]] == [
        [1, 2]
    ]


def test_long_examples_survive_edits_a_save_and_undo(encoder, tmp_path):
    model, texts = fit(toy_rows() + TICKETS, encoder=encoder, max_steps=0, **SMALL), [ticket("sun rain"), "tea"]
    before = scores(model, texts)
    model.remove_examples([0, 12, 20])
    model.add_examples(ticket("piano song"), "music")
    model.save_pretrained(tmp_path)
    again = load(tmp_path)
    assert torch.equal(scores(again, texts), scores(model, texts))
    assert again.explain(ticket("piano song")).neighbors[0].passage == "piano song"
    again.undo(), again.undo()
    assert torch.equal(scores(again, texts), before)
