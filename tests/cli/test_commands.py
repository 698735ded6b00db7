import csv
import io
import json
import re
import time
from contextlib import redirect_stdout

import pytest
from openpyxl import load_workbook
from transformers import AutoModel

from hf_retrieval_cls import read_examples
from hf_retrieval_cls.cli.flags import hyphenated
from hf_retrieval_cls.cli.main import main
from tests.support import ROOT, in_other_processes, instant, run_python, tagged_rows, toy_rows, write_lines


@pytest.fixture
def data(tmp_path):
    return write_lines(tmp_path / "train.jsonl", toy_rows())


def test_train_predict_evaluate(command, encoder, data, tmp_path):
    flags = ["--head", "prompt", "--template", "{mask}: {text}", "--label-words", "food=soup,sport=ball"]
    flags += ["--max-steps", 3, "--learning_rate", 1e-3, "--per-device-train-batch-size", 4, "--no-use-memory-labels"]
    trained = command("train", data, "--encoder", encoder, "--output-dir", tmp_path / "m", *flags)
    assert trained.out == "" and "3/3" in trained.err
    model = AutoModel.from_pretrained(tmp_path / "m")
    assert model.config.label_words == {"food": "soup", "sport": "ball"} and not model.config.use_memory_labels
    assert (
        model._parts.store.memory.report["training"].items()
        >= {"steps": 3, "batch size": 4, "learning rate": 1e-3}.items()
    )

    rows, expected = (
        command("predict", tmp_path / "m", data, "--explain").rows,
        model.explain([r["text"] for r in toy_rows()]),
    )
    assert [(row["label"], row["score"], row["neighbors"][0]["id"]) for row in rows] == [
        (prediction.label, prediction.score, prediction.neighbors[0].id) for prediction in expected
    ]
    (result,) = command("evaluate", tmp_path / "m", data, "--json").rows
    assert result["accuracy"] == sum(a["label"] == b["label"] for a, b in zip(rows, toy_rows(), strict=True)) / 12
    assert 0 <= result["macro_f1"] <= 1 and 0 <= result["ece"] <= 1
    assert "say nothing about new text" in command("evaluate", tmp_path / "m", data).out


def test_train_py_runs_under_accelerate(encoder, data, tmp_path):
    words = [data, "--encoder", encoder, "--output_dir", tmp_path / "m", "--max_steps", 1]
    run_python("-m", "accelerate.commands.launch", "--num_processes", 1, ROOT / "train.py", *words)
    assert len(AutoModel.from_pretrained(tmp_path / "m").examples()) == 12


def test_help_and_early_errors_load_no_torch(tmp_path):
    for words in (["--help"], ["train", "--help"], ["train", "missing.csv", "--output-dir", tmp_path]):
        result = run_python("-X", "importtime", "-m", "hf_retrieval_cls", *words, check=False)
        assert result.returncode == (0 if "--help" in words else 2)
        assert "hf_retrieval_cls.cli.main" in result.stderr and " torch" not in result.stderr


def help_of(capsys, *words):
    """Return the help's text, and the flags that it lists."""
    with pytest.raises(SystemExit) as stop:
        main(words)
    assert stop.value.code == 0
    text = capsys.readouterr().out
    return text, set(re.findall(r"^  (?:-n.*?)?(--[\w-]+)", text, re.MULTILINE))


def test_every_help_is_short_and_names_the_way_to_the_rest(capsys):
    def commands_of(*words):
        return re.findall(r"^    ([a-z-]+)", help_of(capsys, *words, "--help")[0], re.MULTILINE)

    commands = [[name] for name in commands_of()] + [["memory", name] for name in commands_of("memory")]
    assert len(commands) > 25
    for words in commands:
        text, shown = help_of(capsys, *words, "--help")
        every = help_of(capsys, *words, "--help-all")[1]
        assert "--help-all" in text.splitlines()[-1]
        assert shown <= every and len(shown - {"--quiet"}) <= 12
        assert shown == every or len(every) > 12


def test_train_shows_the_dozen_of_the_docs_and_the_rest_on_request(capsys):
    section = (ROOT / "docs" / "options.md").read_text(encoding="utf-8").split("\n## ")[1]
    dozen = {f"--{name.replace('_', '-')}" for name in re.findall(r"^\| `(\w+)`", section, re.MULTILINE)}
    assert help_of(capsys, "train", "--help")[1] == dozen | {"--quiet"}
    words = " ".join(help_of(capsys, "train", "--help-all")[0].split())
    assert "--margin FLOAT delta of the hinge and pairwise terms (default: 0.1)" in words
    for flag in ("--help", "--help-all"):
        assert run_python(ROOT / "train.py", flag).stdout.split() == help_of(capsys, "train", flag)[0].split()


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", [], "is empty"),
        ("text,label\n", [], "no row with both"),
        ("text,label\na,x\nb,x\n", [], "at least two classes"),
        ("text,kind\na,x\nb,y\n", [], "no label column. Its columns are 'text', 'kind'"),
        ("id,text,label\n1,a,x\n1,b,y\n", [], "line 3 has the id '1' of line 2"),
        ("text,label\na,x\nb,y\n", ["--fusion", "mask"], "fusion='mask' is not valid"),
        ("text,label\na,x\nb,y\n", ["--learning-rat", "1"], "Did you mean '--learning-rate'"),
        ("text,label\na,x\nb,y\n", ["--max-steps", "many"], "invalid int value"),
        ("text,label\na,x\nb,y\n", ["--max-steps", "-5"], "max_steps=-5"),
        ("text,label\na,x\nb,y\n", ["--label-words", "x"], "LABEL=WORD"),
        ("text,label\na,x\nb,y\n", ["--optim", "adm"], "invalid choice"),
        ("text,label\na,x\nb,y\n", [], "Cannot load the encoder './none'"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, tmp_path, content, flags, message):
    (tmp_path / "data.csv").write_text(content)
    result = command(
        "train", tmp_path / "data.csv", "--encoder", "./none", "--output-dir", tmp_path / "m", *flags, status=2
    )
    assert result.err.count("\n") == 1 and message in result.err and not result.out
    assert not (tmp_path / "m").exists()


def test_predict_gives_one_row_for_each_line(command, saved, tmp_path):
    (tmp_path / "texts.txt").write_text("soup\n\nnull\n" + "goal " * 500 + "\n")
    result = command("predict", saved, tmp_path / "texts.txt")
    assert [(row["text"][:4], row["label"] is None, row["truncated"]) for row in result.rows] == [
        ("soup", False, False),
        ("", True, None),
        ("null", False, False),
        ("goal", False, True),
    ]
    assert "line 2 has a blank text" in result.err and "4 rows: 1 truncated" in result.err


def test_a_failed_predict_leaves_the_old_output(command, saved, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{"text": ["b"]}\n')
    command("predict", saved, write_lines(tmp_path / "good.jsonl", toy_rows()), "--output", tmp_path / "out.csv")
    old = (tmp_path / "out.csv").read_bytes()
    assert "line 2" in command("predict", saved, tmp_path / "bad.jsonl", "--output", tmp_path / "out.csv", status=2).err
    assert (tmp_path / "out.csv").read_bytes() == old


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".json", ".jsonl"])
def test_an_export_holds_no_formula_and_reads_back_the_same(command, saved, tmp_path, suffix):
    texts = ["=1+1", "+49 30", "-x", "@SUM(A1)", "'=quoted", 'a "b",\nc;\td', "null", "\x07bell _x0041_", "é\u2028ü"]
    command("memory", "add", saved, write_lines(tmp_path / "new.jsonl", [{"text": t, "label": "=01"} for t in texts]))
    path = tmp_path / f"memory{suffix}"
    command("memory", "export", saved, path)
    expected = AutoModel.from_pretrained(saved).examples()
    assert [row | {"id": int(row["id"])} for row in read_examples(path)] == expected
    assert [row["text"] for row in expected[12:]] == texts
    if suffix == ".xlsx":
        assert not any(cell.data_type == "f" for row in load_workbook(path).active for cell in row)
    elif suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter="," if suffix == ".csv" else "\t") for cell in row]
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_memory_commands(command, saved):
    assert command("memory", "add", saved, "--text", "a song", "--label", "music", "--id", "T-1").rows == [
        {"id": "T-1"}
    ]
    command("memory", "relabel", saved, "0", "--label", "Music")
    command("memory", "remove", saved, "1", "2")
    assert [row["id"] for row in command("memory", "list", saved, "--label", "music").rows] == [0, "T-1"]
    command("memory", "rename-class", saved, "music", "arts")
    command("memory", "merge-classes", saved, "sport", "weather", "--into", "outdoors")
    command("memory", "drop-class", saved, "food")
    assert command("memory", "classes", saved).rows == [
        {"label": "arts", "examples": 2},
        {"label": "outdoors", "examples": 8},
    ]
    before = (saved / "memory_examples.jsonl").read_bytes()
    assert "no example with id '1'" in command("memory", "remove", saved, "0", "1", status=2).err
    assert (saved / "memory_examples.jsonl").read_bytes() == before


def add_four(folder, name):
    # Each waits for the other, so that they really overlap.
    (folder.parent / f"ready-{name}").touch()
    deadline = time.time() + 120
    while len(list(folder.parent.glob("ready-*"))) < 2 and time.time() < deadline:
        time.sleep(0.01)
    for number in range(4):
        assert main(["memory", "add", str(folder), "--text", f"{name} {number}", "--label", name]) == 0


def test_two_edits_at_once_lose_nothing(saved):
    assert in_other_processes((add_four, saved, "a"), (add_four, saved, "b")) == [0, 0]
    rows = AutoModel.from_pretrained(saved).examples()[12:]
    assert sorted(row["text"] for row in rows) == [f"{name} {number}" for name in "ab" for number in range(4)]
    assert [row["id"] for row in rows] == list(range(12, 20))


def test_a_saved_threshold_makes_predict_abstain(command, saved, tmp_path):
    data = write_lines(tmp_path / "held-out.jsonl", toy_rows(30, seed=9))
    assert (
        "Nothing was saved"
        in command("evaluate", saved, data, "--target-precision", 0.999, "--save-threshold", status=2).err
    )
    (result,) = command("evaluate", saved, data, "--target-precision", 0.3, "--save-threshold", "--json").rows
    assert AutoModel.from_pretrained(saved).threshold == result["target"]["threshold"]
    command("memory", "threshold", saved, 1)
    assert all(row["label"] is None and row["best_label"] for row in command("predict", saved, data).rows)


def test_audit_lists_faults_and_changes_nothing(command, encoder, tmp_path):
    rows = [*toy_rows(8), toy_rows(8)[0] | {"label": "sport"}, {"text": "tea and cake", "label": "foods"}]
    path = tmp_path / "data.jsonl"
    before = write_lines(path, rows) and path.read_bytes()
    found = json.loads(command("audit", path, "--encoder", encoder, "--json").out)
    assert [[row["line"] for row in item["rows"]] for item in found["conflicts"]] == [[1, 25]]
    assert found["similar_labels"] == [["food", "foods"]]
    assert found["tiny_classes"] == [{"label": "foods", "examples": 1}]
    assert 25 in [item["line"] for item in found["suspects"]]
    assert "line 25: sport -> " in command("audit", path, "--encoder", encoder).out
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["audit", "predict"])
def test_a_terminal_that_knows_only_ascii(encoder, saved, tmp_path, name):
    data = write_lines(tmp_path / "data.jsonl", [{"text": "café", "label": label} for label in ("thé", "sport")])
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="ascii")) as terminal:
        assert main([name, data, "--encoder", encoder] if name == "audit" else [name, str(saved), data]) == 0
    assert (rb"caf\xe9" if name == "audit" else rb"caf\u00e9") in terminal.buffer.getvalue()


def test_the_column_flags_reach_a_code_book_that_is_the_only_data(encoder, command, tmp_path):
    book = tmp_path / "book.csv"
    book.write_text("code,definition\nPrice,It costs too much\nMoved,It is too far\n", encoding="utf-8")
    columns = ("--label-column", "code", "--text-column", "definition")
    command("train", "--label-descriptions", book, *columns, "--encoder", encoder, "--output-dir", tmp_path / "coder")
    assert [row["label"] for row in command("memory", "classes", tmp_path / "coder").rows] == ["Price", "Moved"]


def test_a_sheet_of_checks_for_tags_says_how_to_give_none(encoder, command, tmp_path):
    instant(encoder, tagged_rows(), output_dir=tmp_path / "tags")
    drawn = command("suggest", tmp_path / "tags", ROOT / "examples" / "inbox.csv", "--random", "-n", 2)
    assert "write `(none)` for no tag" in drawn.err


def test_a_flag_may_have_underscores_and_a_value_keeps_its_own():
    words = ["--output_dir=my_dir", "--no_quoting", "--text", "--a_b fails", "--", "--my_label"]
    assert hyphenated(words) == ["--output-dir=my_dir", "--no-quoting", "--text", "--a_b fails", "--", "--my_label"]


def test_index_passes_its_flags_on(command, encoder, tmp_path):
    data = write_lines(tmp_path / "texts.jsonl", [{"words": text} for text in ("soup", "goal", "rain")])
    flags = ["--encoder", encoder, "--query-layers", 1, "--exact-rows", 10, "--text-column", "words"]
    assert "Saved 3 texts" in command("index", data, "--output-dir", tmp_path / "corpus", *flags).err
