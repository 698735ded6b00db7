import copy
import json
import random
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel

from hf_retrieval_cls import UsageError, build_corpus, fit
from hf_retrieval_cls.papers import indexing
from hf_retrieval_cls.papers import indexing as corpus_writer
from hf_retrieval_cls.papers.corpus import signatures
from tests.support import WORDS, new_model, scores, toy_rows

_GENERATOR = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(_GENERATOR.sample(WORDS, 4)) for _ in range(700)))[:600]


@pytest.fixture(scope="module")
def indexed(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexed")
    build_corpus(TEXTS, folder, encoder=encoder, exact_rows=256, progress=False)
    return folder


def fitted(encoder, corpus, **options):
    return fit(toy_rows(), encoder=encoder, fusion="reranker", fusion_k=4, corpus=corpus, max_steps=1, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("corpus*")}


def test_a_killed_build_resumes_to_the_same_bytes(encoder, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(indexing, "_CHUNK", 100)
    source = tmp_path / "texts.txt"
    source.write_text("\n".join([*TEXTS[:150], "", *TEXTS[150:350]]))
    assert build_corpus(source, tmp_path / "whole", encoder=encoder)["rows"] == 350
    assert "left out 1 blank" in caplog.text

    write = corpus_writer.CorpusWriter._write_json

    def die_before_recording_the_third_chunk(self, name, value):
        if value["rows"] == 300:
            raise KeyboardInterrupt
        write(self, name, value)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(corpus_writer.CorpusWriter, "_write_json", die_before_recording_the_third_chunk)
        build_corpus(source, tmp_path / "cut", encoder=encoder)
    with pytest.raises(UsageError, match="build or finish"):
        fitted(encoder, tmp_path / "cut")
    with pytest.raises(UsageError, match="other texts"):
        build_corpus(TEXTS[::-1], tmp_path / "cut", encoder=encoder)
    build_corpus(source, tmp_path / "cut", encoder=encoder)
    assert "resuming after 200 texts" in caplog.text
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


def test_the_index_finds_what_exact_search_finds_and_never_the_text_itself(encoder, indexed):
    model = new_model(encoder, fusion="reranker")
    model.set_corpus(indexed)
    searcher, vectors = model.corpus.searcher(), model.query_encoder(TEXTS)
    assert searcher.index is not None and isinstance(searcher.arrays["codes"], np.memmap)
    found = searcher.nearest(vectors[:50].numpy(), 8, signatures(TEXTS[:50])[:, None])
    exact = torch.cdist(vectors[:50], vectors).fill_diagonal_(torch.inf).topk(8, largest=False).indices.tolist()
    assert all(row not in found[row] for row in range(50))
    assert np.mean([len(set(a) & set(b)) / 8 for a, b in zip(found.tolist(), exact, strict=True)]) > 0.95
    torch.testing.assert_close(torch.from_numpy(searcher.vectors(np.arange(600))), vectors, atol=0.02, rtol=0)


def test_a_copy_of_the_corpus_shares_its_index_also_after_a_search(encoder, indexed):
    model = new_model(encoder, fusion="reranker")
    model.set_corpus(indexed)
    index = model.corpus.searcher().index
    assert copy.deepcopy(model.corpus).searcher().index is index


def test_an_indexed_corpus_travels_with_the_model(encoder, indexed, tmp_path):
    corpus = shutil.copytree(indexed, tmp_path / "corpus")
    model = fitted(encoder, corpus, output_dir=tmp_path / "model")
    expected = scores(model)
    build_corpus([*TEXTS, "one more"], corpus, encoder=encoder, exact_rows=256)  # grows the files that were linked
    shutil.rmtree(corpus)
    AutoModel.from_pretrained(tmp_path / "model").save_pretrained(tmp_path / "again", include_texts=False)
    assert not (tmp_path / "again" / "corpus-texts.bin").exists()
    for name in ("model", "again"):
        assert torch.equal(scores(AutoModel.from_pretrained(tmp_path / name)), expected)


@pytest.mark.parametrize("name", ["corpus-codes.bin", "corpus-index.faiss", "corpus-texts.bin"])
@pytest.mark.parametrize(("damage", "message"), [(None, "is missing"), (slice(0, 99), "is cut off")])
def test_a_missing_or_cut_file_is_named(encoder, indexed, tmp_path, name, damage, message):
    corpus = shutil.copytree(indexed, tmp_path / "corpus")
    fitted(encoder, corpus, output_dir=tmp_path / "model")
    for path in (corpus / name, tmp_path / "model" / name):
        data = path.read_bytes()
        path.unlink()
        if damage:
            path.write_bytes(data[damage])
    with pytest.raises(UsageError, match=f"{name} {message}"):
        fitted(encoder, corpus)
    with pytest.raises(UsageError, match=f"{name} {message}"):
        AutoModel.from_pretrained(tmp_path / "model")


def test_another_encoder_s_corpus(encoders, indexed):
    other = encoders("bert", width=24)
    with pytest.raises(UsageError, match="built by another encoder"):
        fitted(other, indexed, query_encoder=other)
    with pytest.raises(UsageError, match="started with another encoder"):
        build_corpus(TEXTS, indexed, encoder=other)
    # Left to itself, the model takes the corpus's encoder for its queries, and projects to its own width.
    assert fitted(other, indexed).fusion.widen.weight.shape == (24, 16)


def test_a_newer_corpus_is_refused(encoder, indexed, tmp_path):
    manifest = shutil.copytree(indexed, tmp_path / "corpus") / "corpus.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(UsageError, match=r"format version 99.*Upgrade"):
        fitted(encoder, tmp_path / "corpus")
