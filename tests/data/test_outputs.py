"""No output destroys work."""

import os
import shutil
import stat

import openpyxl
import pytest

from hf_retrieval_cls import UsageError, count, evaluate_model, fit, load
from hf_retrieval_cls.storage.files import output_file
from tests.support import instant, scores, toy_rows, write_lines


@pytest.fixture
def labelled(tmp_path):
    return write_lines(tmp_path / "labelled.jsonl", toy_rows(10, seed=3))


@pytest.mark.parametrize("role", ["eval_file", "checks", "machine_labelled", "unlabelled", "label_descriptions", None])
def test_fit_s_report_replaces_no_table(labelled, role, tmp_path):
    before = (tmp_path / "labelled.jsonl").read_bytes()
    with pytest.raises(UsageError, match="may hold someone's work"):
        fit(toy_rows(), encoder=tmp_path / "not even loaded", report=labelled, **{role: labelled} if role else {})
    assert (tmp_path / "labelled.jsonl").read_bytes() == before


@pytest.mark.parametrize("function", [evaluate_model, count])
def test_a_report_replaces_an_earlier_report_and_no_table(function, model, labelled, tmp_path):
    for _ in range(2):
        function(model, labelled, report=tmp_path / "report.html")
    for data in (labelled, toy_rows()):
        with pytest.raises(UsageError, match=r"someone's work|is the input"):
            function(model, data, report=labelled)


def fill_in(path):
    if path.suffix == ".xlsx":
        workbook = openpyxl.load_workbook(path)
        workbook.active.cell(2, workbook.active.max_column, "food")
        workbook.save(path)
    else:
        path.write_bytes(path.read_bytes().replace(b'""', b'"food"', 1).replace(b"null", b'"food"', 1) + b"\n")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
@pytest.mark.parametrize("words", ["suggest", "suggest --random", "predict --keep-columns", "predict"])
def test_a_sheet_is_written_again_until_someone_types_in_it(command, exported, labelled, tmp_path, words, suffix):
    sheet = tmp_path / f"sheet.{suffix}"
    name, *flags = words.split()
    for _ in range(2):
        command(name, exported, labelled, *flags, "--output", sheet)
    fill_in(sheet)
    typed = sheet.read_bytes()
    assert "delete it first" in command(name, exported, labelled, *flags, "--output", sheet, status=2).err
    assert sheet.read_bytes() == typed


def test_exported_examples_give_way_only_to_their_like(command, exported, labelled, tmp_path):
    for _ in range(2):
        command("memory", "export", exported, tmp_path / "backup.csv")
    (tmp_path / "link.csv").symlink_to(tmp_path / "backup.csv")
    command("predict", exported, labelled, "--output", tmp_path / "link.csv", status=2)
    command("evaluate", exported, labelled, "--report", tmp_path / "backup.csv", status=2)
    command("memory", "export", exported, labelled, status=2)


def test_a_change_that_keeps_the_time_is_seen_and_so_is_one_made_during_the_run(tmp_path):
    path = tmp_path / "sheet.csv"
    with output_file(path, "results") as file:
        file.write(b"a,\n")
    times = (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    with pytest.raises(UsageError), output_file(path, "results"):
        path.write_bytes(b"a,b")
        os.utime(path, ns=times)
    assert os.listdir(tmp_path) == ["sheet.csv"] and path.read_bytes() == b"a,b"


def test_a_torch_model_does_not_replace_an_export(model, exported, tmp_path):
    with pytest.raises(UsageError, match=r"holds an export.*retrain"):
        fit(toy_rows(), encoder=tmp_path / "not even loaded", output_dir=exported)
    with pytest.raises(UsageError, match="holds an export"):
        model.save_pretrained(exported)
    assert load(exported).predict("tea") and (exported / "encoder.onnx").exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows does not sync folders")
def test_the_folder_is_synced_after_the_last_rename_of_a_save(exported, monkeypatch):
    model = load(exported)
    model.relabel(0, "sport")
    events = []
    fsync, replace = os.fsync, os.replace

    def noting_sync(descriptor):
        status = os.fstat(descriptor)
        events.append("folder" if stat.S_ISDIR(status.st_mode) and status.st_ino == exported.stat().st_ino else "other")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting_sync)
    monkeypatch.setattr(os, "replace", lambda *paths: events.append("rename") or replace(*paths))
    model.save_pretrained(exported)
    assert events[events.index("rename") - 1] == "folder" and events[-2:] == ["rename", "folder"]


@pytest.mark.parametrize("whose", ["model", "encoder"])
def test_copying_over_the_weights_leaves_a_loaded_model_as_it_is(encoder, tmp_path, whose):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    model = instant(folder, output_dir=tmp_path / "model")
    model = load(tmp_path / "model") if whose == "model" else model
    before = scores(model)
    weights = tmp_path / whose / "model.safetensors"
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    assert scores(model).equal(before)
