"""Encoders of any family, and the vectors of sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize, Pooling, Transformer

from hf_retrieval_cls import UsageError, fit, load
from hf_retrieval_cls.encoding.pretrained import read_sentence_folder
from hf_retrieval_cls.options import DEFAULT_ENCODER
from tests.support import LABELS, new_model, scores, toy_rows

TEXTS = ["soup today", "the team was good it was a goal", "no rain", "tea"]
TRANSFORMER_FILE = "sentence_bert_config.json"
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


def change_settings(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def assert_refused(folder, file, setting, value):
    with pytest.raises(UsageError) as refusal:
        new_model(folder, head=None)
    for part in (file, f"{setting}={value!r}", "give `pooling`"):
        assert part in str(refusal.value)


def assert_same_vectors(name, theirs, **flags):
    np.testing.assert_allclose(new_model(name, head=None, **flags).encode(TEXTS), theirs.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_any_encoder_embeds_trains_and_reloads(encoders, tmp_path, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders("bert"))
    name = str(tmp_path / "encoder")
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), pad_token_id=0, **OTHER_FAMILIES[family]
    )
    network = (
        transformers.T5EncoderModel(config) if family == "t5" else transformers.AutoModel.from_config(config)
    ).eval()
    network.save_pretrained(name)
    tokenizer.save_pretrained(name)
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


@pytest.mark.parametrize(
    ("mode", "dense", "truncate_dim", "width"),
    [
        ("mean", False, 6, 6),
        ("mean", False, 99, 16),
        (("max", "mean"), False, 20, 20),
        ("mean", True, 6, 6),
        ("mean", True, 12, 10),
    ],
)
def test_truncate_dim_is_followed(encoders, tmp_path, mode, dense, truncate_dim, width):
    more = [Dense(16, 10), Normalize()] if dense else []
    sentence_folder(encoders("bert"), tmp_path, mode, *more, truncate_dim=truncate_dim)
    assert_same_vectors(tmp_path, SentenceTransformer(str(tmp_path), device="cpu"))
    assert new_model(tmp_path, head=None).config.hidden_size == width


@pytest.mark.parametrize("lora", [False, True])
def test_a_truncated_encoder_trains_and_is_saved(encoders, tmp_path, lora):
    sentence_folder(encoders("bert"), tmp_path / "e", "mean", Normalize(), truncate_dim=6)
    model = fit(toy_rows(), encoder=tmp_path / "e", max_steps=2, lora=lora, output_dir=tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.encode(TEXTS).shape == (len(TEXTS), 6)
    torch.testing.assert_close(scores(loaded), scores(model))


def test_a_truncated_encoder_is_exported(encoders, tmp_path):
    sentence_folder(encoders("bert"), tmp_path / "e", "mean", Normalize(), truncate_dim=6)
    model = fit(toy_rows(), encoder=tmp_path / "e", max_steps=0)
    assert model.export(tmp_path / "exported")["largest_difference"] < 1e-4


@pytest.mark.parametrize(
    ("file", "setting", "value"),
    [
        (TRANSFORMER_FILE, "config_kwargs", {"num_hidden_layers": 1}),
        (TRANSFORMER_FILE, "config_args", {"num_hidden_layers": 1}),
        (TRANSFORMER_FILE, "model_kwargs", {"dtype": "bfloat16"}),
        (TRANSFORMER_FILE, "model_args", {"dtype": "bfloat16"}),
        (TRANSFORMER_FILE, "processor_kwargs", {"model_max_length": 4}),
        (TRANSFORMER_FILE, "tokenizer_args", {"model_max_length": 4}),
        (TRANSFORMER_FILE, "processing_kwargs", {"text": {"add_special_tokens": False}}),
        (TRANSFORMER_FILE, "tokenizer_name_or_path", "another"),
        (TRANSFORMER_FILE, "transformer_task", "fill-mask"),
        (TRANSFORMER_FILE, "module_output_name", "sentence_embedding"),
        (TRANSFORMER_FILE, "modality_config", {"text": {"method": "forward", "method_output_name": "pooler_output"}}),
        (TRANSFORMER_FILE, "setting_of_a_later_release", False),
        ("2_Dense/config.json", "module_input_name", "token_embeddings"),
        ("2_Dense/config.json", "module_output_name", "scores"),
        ("3_Normalize/config.json", "module_input_name", "token_embeddings"),
        ("3_Normalize/config.json", "module_output_name", "unit_embedding"),
        ("config_sentence_transformers.json", "model_type", "SparseEncoder"),
        ("config_sentence_transformers.json", "truncate_dim", -2),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(encoders, tmp_path, file, setting, value):
    sentence_folder(encoders("bert"), tmp_path, "mean", Dense(16, 10), Normalize())
    change_settings(tmp_path / file, **{setting: value})
    assert_refused(tmp_path, file, setting, value)
    assert new_model(tmp_path, pooling="mean").labels == LABELS


def test_settings_that_leave_the_vectors_alone_are_accepted(encoders, tmp_path):
    sentence_folder(encoders("bert"), tmp_path, "mean")
    change_settings(
        tmp_path / TRANSFORMER_FILE,
        model_args={"trust_remote_code": True},
        config_kwargs={},
        tokenizer_name_or_path=None,
        unpad_inputs=False,
        query_length=3,
        document_length=3,
    )
    assert_same_vectors(tmp_path, SentenceTransformer(str(tmp_path), device="cpu"))


def test_the_older_names_of_the_transformer_s_file(encoders, tmp_path):
    sentence_folder(encoders("bert"), tmp_path, "mean")
    older = (tmp_path / TRANSFORMER_FILE).rename(tmp_path / "sentence_xlnet_config.json")
    change_settings(older, max_seq_length=24)
    assert new_model(tmp_path, head=None).config.max_length == 24
    change_settings(older, config_args={"num_hidden_layers": 1})
    assert_refused(tmp_path, older.name, "config_args", {"num_hidden_layers": 1})


@pytest.mark.parametrize(("setting", "value"), [("type", "own_code.Transformer"), ("path", "0_Transformer")])
def test_a_transformer_from_elsewhere_is_refused(encoders, tmp_path, setting, value):
    sentence_folder(encoders("bert"), tmp_path, "mean")
    modules = json.loads((tmp_path / "modules.json").read_text())
    modules[0][setting] = value
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    assert_refused(tmp_path, "modules.json", setting, value)


def test_a_transformer_that_pools_by_itself_is_refused(encoders, tmp_path):
    pooler = {"text": {"method": "forward", "method_output_name": "pooler_output"}}
    module = Transformer(encoders("bert"), modality_config=pooler, module_output_name="sentence_embedding")
    SentenceTransformer(modules=[module], device="cpu").save(str(tmp_path), create_model_card=False)
    assert_refused(tmp_path, TRANSFORMER_FILE, "module_output_name", "sentence_embedding")


def test_a_cross_encoder_is_a_plain_encoder(encoders, tmp_path):
    CrossEncoder(encoders("bert"), device="cpu").save(str(tmp_path), create_model_card=False)
    assert read_sentence_folder(str(tmp_path), {}, is_bare=False) is None


def test_offline_normalize_needs_no_file_in_the_cache(encoders, tmp_path, monkeypatch):
    revision = "0" * 40
    snapshot = tmp_path / "models--me--encoder" / "snapshots" / revision
    sentence_folder(encoders("bert"), snapshot, "mean", Normalize())
    shutil.rmtree(snapshot / "2_Normalize")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    assert read_sentence_folder("me/encoder", {"revision": revision}, is_bare=True).steps == [{"type": "Normalize"}]


def test_offline_an_unknown_pooling_is_not_taken_for_the_mean(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match="Cannot tell offline"):
        read_sentence_folder("me/encoder", {}, is_bare=True)


@pytest.mark.download
@pytest.mark.parametrize("name", [DEFAULT_ENCODER, "intfloat/e5-small-v2"])
def test_real_encoders(name):
    assert_same_vectors(name, SentenceTransformer(name, device="cpu"))
