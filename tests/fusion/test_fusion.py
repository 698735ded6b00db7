from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from hf_retrieval_cls.papers.corpus import CorpusRetrieval
from hf_retrieval_cls.papers.fusion import ordered_mask
from tests.support import FAMILIES, TEXTS, new_model, scores, toy_rows, trained

CORPUS = ["soup today", "a good goal", "no rain", "my team", "some more tea", "the sun"]


def segments_of(model, texts, pairs):
    return model._parts.encoder.segmenter.segments(texts, pairs)


def nearest_rows(model, segments):
    return model._parts.encoder.retrieval.nearest_rows(segments)[0]


def embed(model, texts=TEXTS):
    with torch.no_grad():
        return model._parts.encoder.embed(segments_of(model, texts, [None] * len(texts)))


def with_corpus(encoder, **flags):
    model = new_model(encoder, **flags)
    model.set_corpus(CORPUS)
    return model


def test_reranker_formula(encoder):
    fusion = new_model(encoder, fusion="reranker", fusion_k=2, fusion_scale=3.0).fusion
    fusion.rank_logits.data[:] = torch.tensor([3.0, 1.0]).log()
    neighbors = torch.stack([torch.full((16,), 4.0), torch.full((16,), 8.0)])[None]
    torch.testing.assert_close(fusion(neighbors), torch.full((1, 4, 16), 3 * (0.75 * 4 + 0.25 * 8) / 2))


def test_ordered_mask_formula(encoder):
    assert ordered_mask(torch.tensor([0.5, 0.25, 0.25])).tolist() == [1, 0.5, 0.25]
    fusion = new_model(encoder, fusion="ordered-mask", fusion_k=2).fusion
    fusion.cutoff_logits.data[0] = torch.tensor([3.0, 1.0]).log()  # the first dimension alone cuts early
    fused = fusion(torch.stack([torch.full((16,), 4.0), torch.full((16,), 8.0)])[None])
    assert fused[0, 0, :2].tolist() == pytest.approx([(4 + 0.25 * 8) / 2, (4 + 0.5 * 8) / 2])


@pytest.mark.parametrize("training", [True, False])
def test_the_mask_never_rises_with_rank_and_is_random_only_in_training(encoder, training):
    fusion = new_model(encoder, fusion="ordered-mask", fusion_k=64).fusion.train(training)
    fusion.cutoff_logits.data.normal_(std=5)
    mask = fusion.rank_weights()[1]
    assert (mask[..., 0] == 1).all()
    assert (mask.diff(dim=-1) <= 0).all()
    assert (mask >= 0).all()
    assert torch.equal(mask, fusion.rank_weights()[1]) != training


def test_search_mixes_in_training_and_runs_the_winner_alone(encoder):
    flags = {"fusion": "search", "fusion_candidates": ["none", "reranker"], "fusion_k": 1, "fusion_layers": [1]}
    fusion = new_model(encoder, **flags).fusion
    fusion.alpha.tensor = torch.tensor([[3.0, 1.0], [1.0, 4.0]]).log()
    assert fusion.train()(torch.ones(1, 1, 16))[0, :, 0].tolist() == pytest.approx([0.25, 0.8])
    assert fusion.eval()(torch.ones(1, 1, 16))[0, :, 0].tolist() == [0, 1]
    assert fusion.architecture() == {"1.key": "none", "1.value": "reranker"}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("fusion", ["reranker", "ordered-mask"])
def test_zero_neighbors_give_the_plain_encoder(encoders, monkeypatch, family, fusion):
    plain = embed(new_model(encoders(family)))
    model = with_corpus(encoders(family), fusion=fusion, query_encoder=encoders("bert", width=8))
    assert not torch.allclose(embed(model), plain, atol=1e-3)
    monkeypatch.setattr(CorpusRetrieval, "neighbor_vectors", lambda _, segments: torch.zeros(len(TEXTS), 3, 8))
    assert torch.equal(embed(model), plain)


@pytest.mark.parametrize(
    ("family", "projection", "path", "columns"),
    [
        ("roberta", "key", "encoder.layer.1.attention.self.key", slice(0, 16)),
        ("mpnet", "query", "encoder.layer.1.attention.attn.q", slice(0, 16)),
        ("distilbert", "value", "transformer.layer.1.attention.v_lin", slice(0, 16)),
        ("modernbert", "key", "layers.1.attn.Wqkv", slice(16, 32)),
    ],
)
def test_the_vector_lands_on_the_first_position_of_its_projection(encoders, family, projection, path, columns):
    model = with_corpus(encoders(family), fusion="reranker", fusion_layers=[1], fusion_projections=[projection])
    embed(model)
    seen = []
    model.backbone.get_submodule(path).register_forward_hook(lambda m, given, out: seen.append(out - m.forward(*given)))
    embed(model, ["good soup"])
    expected = torch.zeros_like(seen[0])
    expected[0, 0, columns] = (
        model._parts.encoder.retrieval.neighbor_vectors(segments_of(model, ["good soup"], [None]))[0].mean(0) / 3
    )
    torch.testing.assert_close(seen[0], expected, atol=1e-5, rtol=0)


def test_neighbors_are_nearest_first_without_self_matches(encoder):
    model = with_corpus(encoder, fusion="reranker", fusion_k=8)
    vectors = model.query_encoder([*CORPUS, "No  rain!"]).numpy()
    order = [row for row in np.argsort(np.linalg.norm(vectors[:-1] - vectors[-1], axis=1)) if row != 2]
    segments = segments_of(model, ["No  rain!"], [None])
    assert nearest_rows(model, segments)[0].tolist() == [*order, -1, -1, -1]
    found = model._parts.encoder.retrieval.neighbor_vectors(segments)[0]
    np.testing.assert_allclose(found[:5], vectors[order], atol=0.02)
    assert not found[5:].any()


def test_a_pair_averages_its_two_lists(encoder):
    model = with_corpus(encoder, fusion="reranker")
    singles = model._parts.encoder.retrieval.neighbor_vectors(segments_of(model, ["cake", "wind", "ball"], [None] * 3))
    mixed = model._parts.encoder.retrieval.neighbor_vectors(segments_of(model, ["ball", "cake"], [None, "wind"]))
    torch.testing.assert_close(mixed, torch.stack([singles[2], singles[:2].mean(0)]))
    rows = nearest_rows(model, segments_of(model, [CORPUS[0]], [CORPUS[1]]))
    assert not {0, 1} & set(rows.flatten())


def test_concat_drops_the_farthest_first_and_keeps_the_prompt(encoders):
    def tokens(limit):
        flags = {"head": "prompt", "template": "{text} was{mask}", "concat_max_length": limit}
        model = with_corpus(encoders("bert"), fusion="concat", **flags)
        segments = segments_of(model, ["good cake"], [None])
        ids = model.config.layout.assemble(
            *segments, *model._parts.encoder.retrieval.neighbor_tokens(segments, limit)
        ).ids
        nearest = [CORPUS[row] for row in nearest_rows(model, segments)[0]]
        return " ".join(model.tokenizer.convert_ids_to_tokens(ids)), nearest

    full, nearest = tokens(64)
    assert full == f"[CLS] {' [SEP] '.join(nearest)} [SEP] good cake was [MASK] [SEP]"
    assert tokens(len(full.split()) - 1)[0] == f"[CLS] {' [SEP] '.join(nearest[:2])} [SEP] good cake was [MASK] [SEP]"
    assert tokens(9)[0].endswith("good cake was [MASK] [SEP]")
    assert len(tokens(9)[0].split()) <= 9


def test_the_query_encoder_is_cut_frozen_and_free_of_dropout(encoders, tmp_path):
    encoder = encoders("roberta", dropout=0.3)
    before = new_model(encoder, fusion="reranker").query_encoder(CORPUS)
    model = trained(encoder, tmp_path, toy_rows(pairs=True), fusion="reranker").train()
    assert len(model.query_encoder.network.encoder.layer) == 1
    assert torch.equal(model.query_encoder(CORPUS), before)
    assert model.corpus.manifest()["rows"] == len(
        {t for row in toy_rows(pairs=True) for t in (row["text"], row["text_pair"])}
    )


@pytest.mark.parametrize("fusion", ["ordered-mask", "concat"])
def test_threads_do_not_see_each_others_neighbors(encoder, tmp_path, fusion):
    model = trained(encoder, tmp_path, fusion=fusion)
    texts = [[row["text"]] for row in toy_rows(12, seed=3)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda batch: scores(model, batch), texts))
    assert torch.equal(torch.cat(together), torch.cat([scores(model, batch) for batch in texts]))
