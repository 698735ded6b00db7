"""A save touches only what an earlier save wrote, and loses nobody's edit."""

import json
import os
import shutil
import stat
import threading
from unittest.mock import Mock

import pytest
import torch
from safetensors import SafetensorError
from transformers import PreTrainedModel

from hf_retrieval_cls import RetrievalTrainer, UsageError, build_corpus, fit, load, lora_config
from hf_retrieval_cls.storage import atomic, writer
from hf_retrieval_cls.support import FORMAT_VERSION
from tests.support import ROOT, WORDS, scores, toy_rows

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
OWN_FILES = {"labels.py": "mine", "corpus-raw.bin": "mine", "README.md": "Mine", "model-2.safetensors": "mine"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != ".save.lock"}


def identities(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("[!.]*")}


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(RetrievalTrainer, "train", lambda *_: pytest.fail("It began to train."))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "memory_labels.py", "memory_examples.jsonl"])
def test_a_file_in_the_way_is_refused_before_training(encoder, model, tmp_path, no_training, name):
    write(tmp_path, {**OWN_FILES, name: '{"mine": true}'})
    before = contents(tmp_path)
    for action in (
        lambda: fit(toy_rows(), encoder=encoder, output_dir=tmp_path),
        lambda: model.save_pretrained(tmp_path),
    ):
        with pytest.raises(UsageError, match=f"holds '{name}', which no save"):
            action()
    assert contents(tmp_path) == before


def test_other_files_stay_through_every_kind_of_save(encoder, model, tmp_path):
    write(tmp_path, OWN_FILES)
    model.tokenizer.save_pretrained(tmp_path)  # the same bytes are not in the way
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    model.save_pretrained(tmp_path, include_texts=False)
    fit(toy_rows(), encoder=encoder, lora=True, max_steps=1, output_dir=tmp_path)
    listed = json.loads((tmp_path / "saved_files.json").read_text())["files"]
    assert {name: text.decode() for name, text in contents(tmp_path).items() if name not in listed} == OWN_FILES


def test_a_model_s_own_encoder_or_base_is_no_place_for_it(encoder, saved, tmp_path, no_training):
    from peft import get_peft_model

    folder = shutil.copytree(encoder, tmp_path / "encoder")
    with pytest.raises(UsageError, match=r"config\.json"):
        fit(toy_rows(), encoder=folder, output_dir=folder)
    base = load(saved)
    get_peft_model(base, lora_config(base))
    with pytest.raises(UsageError, match="holds the base of this adapter"):
        base.save_pretrained(saved)


def test_a_folder_that_cannot_be_written_fails_before_training(encoder, tmp_path, monkeypatch, no_training):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="file is a file"):
        fit(toy_rows(), encoder=encoder, output_dir=tmp_path / "file" / "model")

    def denied(**options):
        raise PermissionError(13, "Permission denied")

    # Permissions would not stop root.
    monkeypatch.setattr("tempfile.TemporaryFile", denied)
    with pytest.raises(UsageError, match=r"Cannot write to .*Permission denied"):
        fit(toy_rows(), encoder=encoder, output_dir=tmp_path / "new" / "model")


def test_someone_else_s_checkpoint_is_not_rotated_away(encoder, tmp_path):
    (tmp_path / "checkpoint-500").mkdir()
    write(tmp_path / "checkpoint-500", {"weights.bin": "mine"})
    with pytest.raises(UsageError, match="checkpoint-500 is no checkpoint of a classifier"):
        fit(toy_rows(), encoder=encoder, output_dir=tmp_path, max_steps=2, save_steps=1, save_total_limit=1)


def test_an_output_is_never_a_model_s_file(command, saved):
    assert "file of a saved model" in command("memory", "export", saved, saved / "config.json", status=2).err


@pytest.mark.parametrize("version", [1, 2])
def test_training_into_an_edited_model_is_refused(encoder, tmp_path, version):
    folder = shutil.copytree(FORMAT_1.with_name(f"format-{version}") / "prototype", tmp_path / "m")
    old = load(folder)
    with pytest.raises(UsageError, match="holds an edited model"):
        fit(toy_rows(), encoder=encoder, max_steps=0, output_dir=folder)
    kept = load(folder)
    assert (kept.examples(), kept.threshold, kept.history()) == (old.examples(), 0.6, old.history())


def test_a_later_version_replaces_a_copy(model, tmp_path):
    for text in ("tea", "cake"):
        model.add_examples(text, "food")
        model.save_pretrained(tmp_path / "work")
        load(tmp_path / "work").save_pretrained(tmp_path / "live", include_texts=False)
    assert len(load(tmp_path / "live").examples()) == len(model.examples())


def test_format_1_is_saved_in_the_newest_format_without_its_old_code(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "prompt", tmp_path / "m")
    write(folder, {"modeling.py": "old", "labels.py": "old", "notes.py": "mine"})
    load(folder).save_pretrained(folder)
    assert json.loads((folder / "config.json").read_text())["format_version"] == FORMAT_VERSION
    assert {"modeling.py", "labels.py", "notes.py"} & set(os.listdir(folder)) == {"notes.py"}
    lines = (folder / "memory_examples.jsonl").read_text(encoding="utf-8").splitlines()
    assert json.loads(lines[-1]) == {"id": "T-2", "text": "👍", "labels": ["music"], "correction": 1}


def test_an_edit_writes_no_weights_and_a_change_of_weights_does(command, saved):
    before = identities(saved)
    command("memory", "add", saved, "--text", "tea", "--label", "food")
    written = {name for name, identity in identities(saved).items() if before.get(name) != identity}
    assert {name for name in written if not name.startswith("memory_")} == {
        "README.md",
        "config.json",
        "saved_files.json",
    }

    model = load(saved)
    model.retriever.residual.data[0, 0] += 1  # which torch's own version counter does not notice
    model.save_pretrained(saved)
    assert torch.equal(scores(load(saved)), scores(model))
    os.truncate(saved / "model.safetensors", 100)
    model.save_pretrained(saved)
    assert torch.equal(scores(load(saved)), scores(model))


def test_new_files_follow_the_umask_and_replaced_ones_keep_their_mode(model, tmp_path):
    def modes():
        return {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("[!.]*")}

    previous = os.umask(0o027)
    try:
        model.save_pretrained(tmp_path)
        assert set(modes().values()) == {0o640}
        for name in ("model.safetensors", "memory_keys.safetensors"):
            (tmp_path / name).chmod(0o604)
        model.add_examples("tea", "food")
        model.retriever.residual.data += 1
        model.save_pretrained(tmp_path)
    finally:
        os.umask(previous)
    assert {name for name, mode in modes().items() if mode != 0o640} == {"model.safetensors", "memory_keys.safetensors"}


@pytest.mark.parametrize("kind", [SafetensorError, Exception])
def test_a_full_disk_under_any_library_is_one_message(command, encoder, tmp_path, monkeypatch, kind):
    def full(*args, **options):
        raise kind("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr(PreTrainedModel, "save_pretrained", full)
    words = ["train", ROOT / "examples" / "tickets.csv", "--encoder", encoder, "--max-steps", 0]
    last_line = command(*words, "--output-dir", tmp_path, status=2).err.splitlines()[-1]
    assert last_line.startswith(f"error: Cannot save to {tmp_path}") and "No space left" in last_line
    assert not contents(tmp_path)


@pytest.mark.parametrize("folder", ["saved", "format 1"])
def test_swapped_vocabulary_ids_are_an_error(saved, tmp_path, folder):
    folder = saved if folder == "saved" else shutil.copytree(FORMAT_1 / "prototype", tmp_path / "m")
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    # Neither of the first two is in the memory of the new model; format 1 can only check words that are.
    first, second = ("piano", "drum") if folder == saved else ("soup", "goal")
    vocabulary[first], vocabulary[second] = vocabulary[second], vocabulary[first]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(UsageError, match="tokenizer files"):
        load(folder)


def test_settings_that_no_key_depends_on_may_be_changed(model, saved):
    config = json.loads((saved / "config.json").read_text())
    (saved / "config.json").write_text(json.dumps(config | {"label_bonus": 3.0, "max_length": 8}))
    assert not torch.equal(scores(load(saved)), scores(model))


def test_line_endings_that_git_changed_are_no_damage(model, saved):
    for path in [*saved.glob("*.json"), *saved.glob("*.jsonl")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert torch.equal(scores(load(saved)), scores(model))


def test_mapped_corpus_files_are_never_replaced(encoder, tmp_path):
    """Windows would refuse to."""
    build_corpus([f"{a} {b}" for a in WORDS[:17] for b in WORDS[:17]], tmp_path, encoder=encoder, exact_rows=256)
    fit(toy_rows(), encoder=encoder, fusion="reranker", corpus=tmp_path, max_steps=0, output_dir=tmp_path / "m")
    model, replaced, replace = load(tmp_path / "m"), [], os.replace
    model.add_examples("tea", "food")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", lambda source, target: (replaced.append(target.name), replace(source, target)))
        model.save_pretrained(tmp_path / "m")
    assert "config.json" in replaced and not any(name.startswith("corpus") for name in replaced)

    # A corpus in the model's own folder stays whole, whatever the model becomes.
    corpus = {name: data for name, data in contents(tmp_path).items() if name.startswith("corpus")}
    model.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path, include_texts=False)
    assert corpus.items() <= contents(tmp_path).items()


def test_a_reader_locks_where_the_lock_file_was_deleted(saved):
    """Windows deletes it on release."""
    (saved / ".save.lock").unlink(missing_ok=True)
    with atomic.locked_for_reading(saved):
        assert atomic.folder_lock(saved).is_locked


def test_a_save_holds_up_no_prediction_and_no_edit(model, tmp_path, monkeypatch):
    write_memory, done = writer.write_memory, []

    def meanwhile(*arguments):
        thread = threading.Thread(target=lambda: done.extend([model.add_examples("tea", "drinks"), model.explain("a")]))
        thread.start()
        thread.join(60)
        write_memory(*arguments)

    monkeypatch.setattr(writer, "write_memory", meanwhile)
    model.save_pretrained(tmp_path, include_texts=False)
    assert done[0] == [12] and done[1].neighbors[0].text and len(load(tmp_path).labels) == 3


def test_a_failed_change_of_corpus_changes_nothing(encoder, monkeypatch):
    model = fit(toy_rows(), encoder=encoder, fusion="reranker", fusion_k=3, max_steps=0)
    before = scores(model)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model.backbone.base_model, "forward", Mock(side_effect=KeyboardInterrupt))
        model.set_corpus(["piano", "drum"])
    assert torch.equal(scores(model), before)
