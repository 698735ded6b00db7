"""A torch folder and an export are read and written under the same rules."""

import copy
import os
import pickle
import shutil

import numpy as np
import pytest
import torch

from hf_retrieval_cls import UsageError, fit, load, read_examples
from hf_retrieval_cls.storage import writer
from tests.support import ROOT, instant, run_python, scores, toy_rows


@pytest.fixture(scope="module")
def router(encoder):
    return instant(encoder)


@pytest.fixture(params=["torch", "export"])
def folder(request, router, exported, tmp_path):
    if request.param == "export":
        return exported
    copy.deepcopy(router).save_pretrained(tmp_path / "torch")
    return tmp_path / "torch"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name[0] != "."}


@pytest.mark.parametrize("fixture", ["format-2/prototype", "format-2/adapter", "format-1/prototype"])
def test_an_export_is_never_saved_over_trained_weights(exported, tmp_path, fixture):
    trained = shutil.copytree(ROOT / "tests" / "fixtures" / fixture, tmp_path / "trained")
    before = contents(trained)
    with pytest.raises(UsageError, match="holds a torch model"):
        load(exported).save_pretrained(trained)
    assert contents(trained) == before


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("memory_examples.jsonl", lambda content: b"".join(content.splitlines(keepends=True)[:5])),
        ("memory_examples.jsonl", lambda content: content + b"\n"),
        ("memory_examples.jsonl", None),
        ("memory_config.json", lambda content: content[:20]),
        ("saved_files.json", None),
        ("config.json", lambda content: content.replace(b'"format_version": ', b'"format_version": 9')),
    ],
)
def test_training_from_a_damaged_folder_gives_the_error_of_load(folder, encoder, name, damage):
    if damage:
        (folder / name).write_bytes(damage((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    with pytest.raises(UsageError) as of_load:
        load(folder)
    with pytest.raises(UsageError) as of_fit:
        fit(folder, encoder=encoder)
    assert str(of_fit.value) == str(of_load.value)


def test_the_examples_outlive_their_encoder(folder):
    next(path for path in (folder / "model.safetensors", folder / "encoder.onnx") if path.exists()).write_bytes(b"cut")
    assert read_examples(folder)["text"] == [row["text"] for row in toy_rows()]


@pytest.mark.parametrize(
    "edit", [lambda model: model.relabel(0, "sport"), lambda model: model.rename_class("food", "a")]
)
def test_edits_are_guarded_even_without_their_history(folder, encoder, edit):
    model = load(folder)
    edit(model)
    model.save_pretrained(folder)
    for path in folder.glob("memory_history.*"):
        path.unlink()
    load(folder).save_pretrained(folder)
    other = instant(encoder)
    with pytest.raises(UsageError, match="lose the edits"):
        (other.export if folder.name == "router" else other.save_pretrained)(folder)
    assert load(folder).examples() == model.examples()


def test_exporting_a_model_again_is_refused_only_where_it_lacks_an_edit(router, tmp_path):
    model = copy.deepcopy(router)
    for label in ("sport", "weather"):
        model.relabel(0, label)
        model.export(tmp_path)
    live = load(tmp_path)
    live.relabel(1, "sport")
    live.save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="lose the edits of the examples 1,"):
        model.export(tmp_path)
    assert load(tmp_path).examples() == live.examples()


def test_a_history_never_goes_unsaid(router, encoder, tmp_path, caplog):
    model = copy.deepcopy(router)
    model.relabel(0, "sport")
    model.save_pretrained(tmp_path)
    assert load(tmp_path, readout="mixture").history() == []
    assert "The history starts anew. Its 1 edits stay in force" in caplog.text
    instant(encoder, tmp_path, output_dir=tmp_path)
    assert "had a history of 1 edits, which starts anew" in caplog.text
    model.save_pretrained(tmp_path / "own")
    caplog.clear()
    model.save_pretrained(tmp_path / "own", include_texts=False)
    assert "no longer has its history" in caplog.text and "may still be in" not in caplog.text


def test_a_model_from_read_only_files_is_saved_as_a_writable_one(folder, tmp_path, monkeypatch):
    for path in folder.iterdir():
        path.chmod(0o444)
    model = load(folder)
    opened = type(folder).open

    def as_another_user(path, mode="r", *arguments, **options):
        """Root may write to anything, so the check that a plain user meets is made here."""
        if "+" in mode and not path.stat().st_mode & 0o200:
            raise PermissionError(13, "Permission denied")
        return opened(path, mode, *arguments, **options)

    def no_link(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(type(folder), "open", as_another_user)
    monkeypatch.setattr(os, "link", no_link)
    model.save_pretrained(tmp_path / "copy")
    assert all(path.stat().st_mode & 0o200 for path in (tmp_path / "copy").iterdir())
    assert torch.equal(scores(load(tmp_path / "copy")), scores(model))


@pytest.mark.parametrize("duplicate", [lambda model: pickle.loads(pickle.dumps(model)), copy.deepcopy])
def test_a_copy_of_an_export_is_whole_without_its_folder(exported, tmp_path, duplicate):
    model = load(exported)
    model.add_examples("piano song", "music")
    other = duplicate(model)
    shutil.rmtree(exported)
    other.save_pretrained(tmp_path / "copy")
    for one in (other, load(tmp_path / "copy")):
        np.testing.assert_array_equal(scores(one), scores(model))
        assert one.undo()["action"] == "add"
    assert "music" in model.labels


def test_a_failed_export_is_one_message(router, tmp_path, monkeypatch, capfd):
    model = copy.deepcopy(router)
    layer = type(model.backbone.base_model.encoder.layer[0])
    forward = layer.forward

    def by_its_values(self, hidden, *arguments, **options):
        return forward(self, hidden if hidden.sum() > 0 else -hidden, *arguments, **options)

    monkeypatch.setattr(layer, "forward", by_its_values)
    capfd.readouterr()
    with pytest.raises(UsageError, match="cannot export an encoder of type 'roberta'") as caught:
        model.export(tmp_path / "out")
    assert "\n" not in str(caught.value) and caught.value.__suppress_context__
    assert capfd.readouterr() == ("", "") and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_before_onnxruntime_loads_unless_the_user_has_said(exported, given, expected):
    code = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
os.environ.update({{"ORT_DISABLE_TELEMETRY": {given!r}}} if {given!r} else {{}})
class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watcher())
from hf_retrieval_cls import load
load(sys.argv[1])
"""
    assert run_python("-c", code, exported).stdout.strip() == expected


def test_both_kinds_have_the_same_documented_methods(router, exported):
    export = load(exported)
    for name in ("predict", "explain", "add_examples", "remove_examples", "undo"):
        assert (
            getattr(type(export), name) is getattr(type(router), name) and "Example:" in getattr(export, name).__doc__
        )


def test_a_save_that_waited_for_the_lock_writes_the_edits_made_meanwhile(folder, monkeypatch):
    model, check = load(folder), writer.check_writable_folder

    def overtaken(place):
        monkeypatch.setattr(writer, "check_writable_folder", check)
        model.add_examples("piano", "music")
        model.save_pretrained(folder)

    monkeypatch.setattr(writer, "check_writable_folder", overtaken)
    model.save_pretrained(folder)
    assert "music" in load(folder).labels


def test_training_again_from_a_model_without_corrections_is_not_refused(folder, encoder, tmp_path):
    model = load(folder)
    model.relabel(0, "sport")
    model.undo()
    model.save_pretrained(folder)
    for _ in range(2):
        instant(encoder, folder, output_dir=tmp_path / "again")
    assert load(tmp_path / "again").examples() == model.examples()


def test_either_kind_is_saved_without_its_texts(folder, tmp_path):
    model = load(folder)
    model.add_examples("my secret", "music")
    model.save_pretrained(tmp_path / "bare", include_texts=False)
    assert not any(b"my secret" in content for content in contents(tmp_path / "bare").values())
    assert load(tmp_path / "bare").predict("my secret")[0].scores["music"] == 1
