import json
import os
import shutil
from itertools import count

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, pipeline

from hf_retrieval_cls import UsageError, load
from tests.support import TEXTS, scores, toy_rows, trained


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_with_the_package_no_remote_code_is_needed(model, saved):
    for auto in (AutoModel, AutoModelForSequenceClassification):
        assert type(auto.from_pretrained(saved)) is type(model)
    results = pipeline("text-classification", model=str(saved))(TEXTS)
    assert [result["label"] for result in results] == [prediction.best_label for prediction in model.predict(TEXTS)]


def test_a_saved_model_holds_no_pickle(encoder, tmp_path):
    from hf_retrieval_cls import fit

    fit(toy_rows(5), encoder=encoder, fusion="search", max_steps=1, output_dir=tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".json", ".py", ".jsonl", ".md", ".safetensors", ".lock"}


def test_shards_replace_a_single_file_and_back(model, saved):
    model.save_pretrained(saved, max_shard_size="20KB")
    assert not (saved / "model.safetensors").exists()
    assert torch.equal(scores(AutoModel.from_pretrained(saved)), scores(model))
    model.save_pretrained(saved)
    assert [path.name for path in saved.glob("model*.safetensors*")] == ["model.safetensors"]


def test_a_kill_at_any_point_of_a_save_leaves_the_old_or_the_new_model(model, saved, tmp_path, monkeypatch):
    old = scores(model)
    model.add_examples(["soup today"], ["music"])
    new, outcomes, snapshots = scores(model), [], count()

    def copying(function):
        def wrapped(*args, **options):
            # What a kill at this instant would leave behind.
            shutil.copytree(saved, tmp_path / f"killed-{next(snapshots)}")
            return function(*args, **options)

        return wrapped

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "fsync"):
            patch.setattr(os, name, copying(getattr(os, name)))
        model.save_pretrained(saved)
    for index in range(next(snapshots)):
        found = scores(AutoModel.from_pretrained(tmp_path / f"killed-{index}"))
        outcomes.append("old" if found.shape == old.shape else "new")
        assert torch.equal(found, old if outcomes[-1] == "old" else new)
    assert outcomes == sorted(outcomes, reverse=True) and set(outcomes) == {"old", "new"}


def test_a_full_disk_leaves_the_old_model_and_no_litter(model, saved, monkeypatch):
    old, names = scores(model), sorted(os.listdir(saved))
    model.add_examples("tea", "music")

    def full(*args, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(model.tokenizer, "save_pretrained", full)
    with pytest.raises(OSError, match="No space"):
        model.save_pretrained(saved)
    assert sorted(os.listdir(saved)) == names
    assert torch.equal(scores(AutoModel.from_pretrained(saved)), old)


def test_saving_over_a_newer_edit_is_refused(saved):
    first, second = AutoModel.from_pretrained(saved), AutoModel.from_pretrained(saved)
    first.add_examples("tea", "food")
    first.save_pretrained(saved)
    second.add_examples("sun", "weather")
    with pytest.raises(UsageError, match="has changed since"):
        second.save_pretrained(saved)
    assert AutoModel.from_pretrained(saved).examples() == first.examples()


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "model.safetensors is missing"),
        (lambda folder: os.truncate(folder / "model.safetensors", 500), "cut off"),
        (lambda folder: flip_last_byte(folder / "model.safetensors"), "damaged"),
        (lambda folder: (folder / "memory_keys.safetensors").unlink(), "memory_keys.safetensors is missing"),
        (lambda folder: flip_last_byte(folder / "memory_examples.jsonl"), "memory_examples.jsonl is damaged"),
        (lambda folder: (folder / "saved_files.json").unlink(), "saved_files.json is missing"),
        (lambda folder: os.truncate(folder / "saved_files.json", 50), "saved_files.json of .* is damaged"),
        (lambda folder: edit_config(folder, template_ids=["text", [7]]), "built with template_ids"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer files"),
        (lambda folder: (folder / "tokenizer_config.json").unlink(), "tokenizer files"),
        (lambda folder: edit_config(folder, format_version=99), "format version 99.*Upgrade"),
        (lambda folder: edit_config(folder, memory_size=3), "should have 3 examples"),
        (lambda folder: edit_config(folder, pooling="first"), "built with pooling='mean'"),
        (lambda folder: edit_config(folder, objective="none"), "unexpected weights"),
        (lambda folder: edit_config(folder, id2label={"0": "a", "1": "b", "2": "c"}), "rename_class"),
    ],
)
def test_a_damaged_folder_is_an_error(saved, damage, message):
    damage(saved)
    with pytest.raises(UsageError, match=message):
        AutoModel.from_pretrained(saved)


def test_an_encoder_is_not_a_classifier(encoder):
    with pytest.raises(UsageError, match="give it to `fit`"):
        load(encoder)


@pytest.mark.parametrize("flags", [{}, {"fusion": "reranker"}, {"objective": "static", "static_metric": "encoder"}])
def test_a_copy_without_texts_predicts_the_same(encoder, tmp_path, flags):
    model = trained(encoder, tmp_path, [*toy_rows(), {"text": "SECRET soup", "label": "food"}], **flags)
    model.add_examples(TEXTS[0], "sport")
    model.save_pretrained(tmp_path / "bare", include_texts=False)
    assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "bare").iterdir())
    bare = AutoModel.from_pretrained(tmp_path / "bare")
    assert torch.equal(scores(bare), scores(model))
    assert bare.explain("tea").neighbors[0].text is None and model.explain("tea").neighbors[0].text


@pytest.mark.parametrize("flags", [{"fusion": "concat"}, {"objective": "static"}])
def test_a_model_that_needs_its_texts_keeps_them(encoder, tmp_path, flags):
    with pytest.raises(UsageError, match="reads its texts to predict"):
        trained(encoder, tmp_path, steps=0, **flags).save_pretrained(tmp_path / "bare", include_texts=False)
    assert not (tmp_path / "bare").exists()


def test_no_kernels_are_fetched_from_the_hub(model, saved):
    for opened in (model, AutoModel.from_pretrained(saved)):
        assert not any(getattr(module, "use_kernels", False) for module in opened.modules())


def test_tied_lexical_scores_go_to_the_earliest_examples(encoder, tmp_path):
    model = trained(encoder, tmp_path, toy_rows(10), steps=0, objective="static")
    assert [neighbor.id for neighbor in model.explain("").neighbors] == [0, 1, 2, 3, 4]
