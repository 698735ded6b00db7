"""Encoders of any family, and the vectors of sentence-transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize, Pooling, Transformer

from hf_retrieval_cls import UsageError, fit, load
from hf_retrieval_cls.inference.options import DEFAULT_ENCODER
from tests.support import LABELS, new_model, scores, toy_rows

TEXTS = ["soup today", "the team was good it was a goal", "no rain", "tea"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
OTHER_FAMILIES = {
    "deberta-v2": SIZES | {"relative_attention": True},
    "albert": SIZES | {"embedding_size": 8},
    "electra": SIZES | {"embedding_size": 8},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2},
    "qwen3": SIZES | {"num_key_value_heads": 2, "head_dim": 8},
}


def sentence_folder(encoder, folder, mode, *more, include_prompt=True, **options):
    modules = [Transformer(encoder), Pooling(16, mode, include_prompt=include_prompt), *more]
    theirs = SentenceTransformer(modules=modules, device="cpu", **options)
    theirs.save(str(folder), create_model_card=False)
    return theirs


def assert_same_vectors(name, theirs, **flags):
    np.testing.assert_allclose(new_model(name, head=None, **flags).encode(TEXTS), theirs.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_any_encoder_embeds_trains_and_reloads(encoders, tmp_path, family):
    tokenizer, name = transformers.AutoTokenizer.from_pretrained(encoders("bert")), str(tmp_path / "encoder")
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), pad_token_id=0, **OTHER_FAMILIES[family]
    )
    network = (
        transformers.T5EncoderModel(config) if family == "t5" else transformers.AutoModel.from_config(config)
    ).eval()
    network.save_pretrained(name), tokenizer.save_pretrained(name)
    expected = network(torch.tensor([tokenizer("no rain")["input_ids"]]))[0].mean(1)[0].detach()
    np.testing.assert_allclose(new_model(name, head=None).encode(TEXTS)[2], expected, atol=1e-5)
    model = fit(toy_rows(), encoder=name, max_steps=2, lora=family == "deberta-v2", output_dir=tmp_path / "m")
    torch.testing.assert_close(scores(load(tmp_path / "m")), scores(model))
    with pytest.raises(UsageError, match="serves only to embed"):
        new_model(name, fusion="reranker")


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("mode", [*Pooling.POOLING_MODES, ("max", "cls")])
def test_each_pooling_with_and_without_dense(encoders, tmp_path, mode, dense):
    more = [Dense(32 if isinstance(mode, tuple) else 16, 10), Normalize()] if dense else []
    assert_same_vectors(tmp_path, sentence_folder(encoders("bert"), tmp_path, mode, *more))


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_the_default_prompt(encoders, tmp_path, family, include_prompt):
    prompts = {"prompts": {"ask": "some {tea}: "}, "default_prompt_name": "ask"}
    assert_same_vectors(
        tmp_path, sentence_folder(encoders(family), tmp_path, "mean", include_prompt=include_prompt, **prompts)
    )


def test_a_prefix(encoders):
    plain, prefixed = new_model(encoders("roberta")), new_model(encoders("roberta"), prefix="my tea: ")
    np.testing.assert_allclose(prefixed.encode(TEXTS), plain.encode([f"my tea: {text}" for text in TEXTS]), atol=1e-5)
    with pytest.raises(UsageError, match="End it with a space"):
        new_model(encoders("bert"), prefix="tea")


@pytest.mark.parametrize("lora", [False, True])
def test_dense_layers_train_and_are_saved(encoders, tmp_path, lora):
    layer = Dense(16, 10, activation_function=torch.nn.GELU(), use_residual=True)
    assert_same_vectors(tmp_path / "e", sentence_folder(encoders("bert"), tmp_path / "e", "mean", layer))
    model = fit(toy_rows(), encoder=tmp_path / "e", max_steps=2, lora=lora, output_dir=tmp_path / "m")
    torch.testing.assert_close(scores(load(tmp_path / "m")), scores(model))


def test_the_older_flags_of_pooling(encoders, tmp_path):
    theirs = sentence_folder(encoders("bert"), tmp_path, ("max", "mean"))
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": False}
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(flags))
    assert_same_vectors(tmp_path, theirs)


def test_what_cannot_be_honoured_is_refused(encoders, tmp_path):
    sentence_folder(encoders("bert"), tmp_path, "mean", LayerNorm(16))
    with pytest.raises(UsageError, match="LayerNorm"):
        new_model(tmp_path)
    assert new_model(tmp_path, pooling="mean").labels == LABELS


def test_offline_an_unknown_pooling_is_not_taken_for_the_mean(tmp_path, monkeypatch):
    from hf_retrieval_cls.encoders.sentence_folders import read_sentence_folder

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match="Cannot tell offline"):
        read_sentence_folder("me/encoder", None, is_bare=True)


@pytest.mark.download
@pytest.mark.parametrize("name", [DEFAULT_ENCODER, "intfloat/e5-small-v2"])
def test_real_encoders(name):
    assert_same_vectors(name, SentenceTransformer(name, device="cpu"))
