import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModel, pipeline

from hf_retrieval_cls import UsageError, fit, lora_config
from tests.support import (
    FAMILIES,
    TEXTS,
    build_encoder,
    new_model,
    new_trainer,
    scores,
    toy_rows,
)


def close(first, second):
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)


def adapted(encoder, folder, lora=None, **flags):
    model = new_model(encoder, **flags)
    wrapped = get_peft_model(model, lora_config(model, **(lora or {})))
    trainer = new_trainer(wrapped, folder, eval_rows=toy_rows(2, seed=9), learning_rate=2e-2)
    trainer.train()
    return wrapped, trainer


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        *((family, {"head": "prompt", "fusion": "search"}) for family in FAMILIES),
        ("roberta", {"head": "cls", "objective": "static"}),
        ("roberta", {"fusion": "concat"}),
        ("roberta", {"fusion": "reranker", "lora": {"use_dora": True}}),
    ],
)
def test_an_adapter_reloads_and_merges_to_the_same_scores(encoders, tmp_path, family, flags):
    wrapped, trainer = adapted(encoders(family), tmp_path, **flags)
    expected = scores(wrapped)
    learned = [name for name, weight in wrapped.named_parameters() if weight.requires_grad and "backbone" in name]
    assert learned and all("lora_" in name for name in learned)
    assert all(weight.any() for name, weight in wrapped.named_parameters() if "lora_B" in name)

    trainer.save_model()
    assert not (tmp_path / "model.safetensors").exists()
    reloaded = AutoModel.from_pretrained(tmp_path)
    close(scores(reloaded), expected)
    assert reloaded.examples() == wrapped.examples()

    merged = wrapped.merge_and_unload()
    close(scores(merged), expected)
    merged.save_pretrained(tmp_path / "merged")
    close(scores(AutoModel.from_pretrained(tmp_path / "merged")), expected)


def test_an_adapter_can_be_moved_and_edited(encoder, tmp_path, command):
    model = fit(toy_rows(), encoder=encoder, lora=True, max_steps=3, output_dir=tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "moved")
    model.add_examples("a song", "music")
    command("memory", "add", tmp_path / "moved", "--text", "a song", "--label", "music")
    (tmp_path / "moved").rename(tmp_path / "again")
    close(scores(AutoModel.from_pretrained(tmp_path / "again")), scores(model))
    close(scores(PeftModel.from_pretrained(new_model(encoder, head="prompt"), tmp_path / "again")), scores(model))


def test_an_adapter_saved_by_peft_itself(model, saved, tmp_path):
    base = AutoModel.from_pretrained(saved)
    wrapped = get_peft_model(base, lora_config(base))
    new_trainer(wrapped, tmp_path, toy_rows(3, seed=5), learning_rate=2e-2).train()
    wrapped.save_pretrained(tmp_path / "adapter")
    assert len(wrapped.examples()) > 12
    close(scores(PeftModel.from_pretrained(AutoModel.from_pretrained(saved), tmp_path / "adapter")), scores(wrapped))
    close(scores(AutoModel.from_pretrained(tmp_path / "adapter")), scores(wrapped))
    with wrapped.disable_adapter():
        close(scores(wrapped), scores(model))


@pytest.mark.parametrize("head", ["prototype", "prompt", "cls"])
def test_adapters_share_an_encoder_and_keep_their_own_classes(encoder, tmp_path, head):
    music = [{"text": text, "label": "music"} for text in ("piano song", "drum band")] + toy_rows()[:4]
    models = {
        name: fit(rows, encoder=encoder, head=head, lora=True, max_steps=3, output_dir=tmp_path / name)
        for name, rows in {"topics": toy_rows(), "music": music}.items()
    }
    shared = PeftModel.from_pretrained(new_model(encoder, head=head), tmp_path / "topics", adapter_name="topics")
    shared.load_adapter(tmp_path / "music", adapter_name="music")
    for name in ("music", "topics", "music"):
        shared.set_adapter(name, inference_mode=True)
        assert shared.labels == models[name].labels and shared.examples() == models[name].examples()
        close(scores(shared), scores(models[name]))
        found = pipeline("text-classification", model=shared, tokenizer=shared.tokenizer)(TEXTS)
        assert [row["label"] for row in found] == [prediction.best_label for prediction in models[name].predict(TEXTS)]


def test_a_saved_adapter_without_its_own_memory_is_refused(model):
    with pytest.raises(UsageError, match="does not carry 'memory'"):
        get_peft_model(model, LoraConfig(target_modules=["query"], inference_mode=True))


@pytest.mark.parametrize("fusion", ["none", "reranker"])
@pytest.mark.parametrize("family", FAMILIES)
def test_peft_s_plain_config_trains_what_ours_does(encoders, family, fusion):
    def trainable(config_for):
        model = new_model(encoders(family), head="prompt", fusion=fusion)
        wrapped = get_peft_model(model, config_for(model))
        return {name for name, weight in wrapped.named_parameters() if weight.requires_grad}

    assert trainable(lambda _: LoraConfig(task_type="SEQ_CLS")) == trainable(lora_config)


def test_an_adapter_notices_that_its_base_has_changed(tmp_path):
    base = build_encoder(tmp_path / "base", "bert")
    fit(toy_rows(), encoder=base, lora=True, max_steps=1, output_dir=tmp_path / "adapter")
    build_encoder(tmp_path / "base", "bert", seed=1)
    with pytest.raises(UsageError, match="trained on other weights"):
        AutoModel.from_pretrained(tmp_path / "adapter")


@pytest.mark.parametrize(
    "options", [{"bias": "all"}, {"modules_to_save": ["LayerNorm"]}, {"init_lora_weights": "pissa"}]
)
def test_an_adapter_that_changes_more_than_its_factors_opens_again(encoder, tmp_path, options):
    model = get_peft_model(new_model(encoder, head="prompt"), LoraConfig(task_type="SEQ_CLS", **options))
    trainer = new_trainer(model, tmp_path)
    trainer.train()
    trainer.save_model()
    torch.testing.assert_close(scores(AutoModel.from_pretrained(tmp_path)), scores(model))
