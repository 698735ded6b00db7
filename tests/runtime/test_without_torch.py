"""An exported folder's `requirements.txt` is all that it needs."""

import json

from tests.serving import only_requirements, running
from tests.support import run_python, toy_rows, write_lines


def test_it_predicts_explains_takes_a_correction_and_serves(exported, tmp_path):
    env, sheet, inbox = only_requirements(exported, tmp_path), tmp_path / "sheet.xlsx", tmp_path / "inbox.csv"
    inbox.write_text("text\npiano song\nno rain\n")

    def command(*words, **options):
        return run_python("-m", "hf_retrieval_cls", *words, env=env, **options)

    assert "tokenizers~=" in (exported / "requirements.txt").read_text()  # its version 1 has another interface
    assert all(run_python("-c", f"import {name}", env=env, check=False).returncode for name in ("torch", "pandas"))
    command("predict", exported, inbox, "--keep-columns", "--output", sheet)
    assert "2 blank" in command("memory", "apply", exported, sheet, "--dry-run").stdout
    assert len(command("suggest", exported, inbox).stdout.splitlines()) == 2
    command("memory", "add", exported, "--text", "piano song", "--label", "music")
    first = json.loads(command("predict", exported, inbox, "--explain").stdout.splitlines()[0])
    assert first["label"] == first["neighbors"][0]["label"] == "music"
    with running(exported, "--inbox", inbox, env=env) as server:
        server.wait_for_inbox()
        assert server.post("/examples", json={"texts": ["drum band"], "labels": ["music"]}).is_success
        assert server.label("drum band") == "music"
        for path in ("/", "/docs", "/suspects", "/inbox/topics", "/inbox/table.xlsx", "/metrics"):
            assert server.get(path).is_success, path
        assert server.post("/estimate", json={}).json()["on"] == "examples"


def test_it_takes_checks_measures_and_counts(exported, tmp_path):
    env, traffic = only_requirements(exported, tmp_path), write_lines(tmp_path / "traffic.jsonl", toy_rows(15, seed=3))

    def command(*words):
        return run_python("-m", "hf_retrieval_cls", *words, env=env)

    assert run_python("-c", "import sklearn", env=env, check=False).returncode
    assert "accuracy" in command("evaluate", exported, traffic).stdout
    assert "(45 checks, the newest" in command("memory", "apply", exported, traffic, "--source", "check").stdout
    assert "at least 20% of those" in command("memory", "threshold", exported, "--target-precision", 0.2).stdout
    assert "corrected by 45 checks" in command("count", exported, traffic, "--report", tmp_path / "counts.html").stderr
