"""A copy without texts has none that can be read back."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import load_file

from hf_retrieval_cls import fit, load, reestimate
from hf_retrieval_cls.memory.inputs import purge_mark, text_digest
from hf_retrieval_cls.papers.corpus import signatures
from tests.support import instant, toy_rows, trained, write_lines
from tests.training.live_models import checks


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())


@pytest.mark.parametrize("kind", ["torch", "adapter", "export"])
def test_it_has_no_words_and_no_hash_but_those_of_corrections(encoder, tmp_path, kind):
    options = {"quality": None, "lora": True, "max_steps": 1} if kind == "adapter" else {}
    model = instant(encoder, toy_rows(8), checks=checks(), **options)
    if kind == "export":
        model.export(tmp_path / "export")
        model = load(tmp_path / "export")
    model.add_examples(["a song", "my secret"], "music")
    model.erase("secret")
    model.save_pretrained(tmp_path / "bare", include_texts=False)

    content = all_bytes(tmp_path / "bare")
    texts = [row["text"] for row in model.examples()]
    fingerprints = model._parts.encoder.segmenter.fingerprints(texts, [None] * len(texts))
    digests = [purge_mark(text_digest(text, None)) for text in [*texts, "my secret"]]
    assert [texts[row] for row, own in enumerate(fingerprints) if own.tobytes() in content] == ["a song"]
    assert [digest for digest in digests if digest.encode() in content] == [digests[-2]]
    assert "words" not in load_file(tmp_path / "bare" / "memory_keys.safetensors")
    assert load(tmp_path / "bare").predict("a song")[0].score == 1
    assert "words" in model._parts.store.memory.rows.arrays


def test_it_is_measured_again_and_says_by_how_much_it_differs(encoder, tmp_path, caplog):
    model = instant(encoder, toy_rows(8), checks=checks(), target_precision=0.4)
    model.save_pretrained(tmp_path, include_texts=False)
    bare = load(tmp_path)
    new, old = re.search(r"checks its accuracy is ([\d.]+%), against ([\d.]+%) with the words", caplog.text).groups()
    assert (new, old) == (f"{bare.estimate['accuracy']:.1%}", f"{model.estimate['accuracy']:.1%}")
    assert not bare.estimate["stale"] and bare.threshold != model.threshold
    assert bare.threshold == pytest.approx(reestimate(load(tmp_path))["target"]["threshold"])


def test_measuring_it_again_gives_the_figure_that_it_came_with(encoder, tmp_path):
    instant(encoder, toy_rows(20)).save_pretrained(tmp_path, include_texts=False)
    bare = load(tmp_path)
    assert bare.estimate["accuracy"] == reestimate(bare)["accuracy"]


def test_figures_that_cannot_be_measured_again_are_stale(encoder, tmp_path, caplog):
    fit(toy_rows(8), encoder=encoder, max_steps=1).save_pretrained(tmp_path, include_texts=False)
    assert load(tmp_path).estimate["stale"] and re.search(r"Of 24 examples.* \d+ get another answer", caplog.text)


def test_a_sheet_relabels_only_the_row_with_its_id(encoder, tmp_path, command):
    rows = [row | {"id": f"T{number}"} for number, row in enumerate(toy_rows())]
    instant(encoder, rows).save_pretrained(tmp_path / "bare", include_texts=False)
    sheet = write_lines(tmp_path / "sheet.jsonl", [{"id": "T0", "text": "", "correction": "sport"}])
    command("memory", "apply", tmp_path / "bare", sheet)
    assert [row["label"] for row in load(tmp_path / "bare").examples()] == [
        "sport",
        *(row["label"] for row in rows[1:]),
    ]


def test_its_corpus_has_no_hashes_either(encoder, tmp_path):
    trained(encoder, tmp_path / "run", steps=0, fusion="reranker").save_pretrained(
        tmp_path / "bare", include_texts=False
    )
    content = all_bytes(tmp_path / "bare")
    assert not any(own.tobytes() in content for own in signatures([row["text"] for row in toy_rows()]))
    assert np.isfinite(load(tmp_path / "bare").predict(toy_rows()[0]["text"])[0].score)
    assert json.loads((tmp_path / "bare" / "memory_config.json").read_text())["purged"] == []
