import asyncio
import inspect
import re
import shutil
from dataclasses import replace
from importlib import import_module
from itertools import chain

import pytest
from scipy.stats import kendalltau

from hf_retrieval_cls import fit
from scripts import harness
from scripts.accuracy.rivals import lead_over_setfit
from scripts.harness import Benchmark, run_benchmarks
from scripts.papers import plans, run
from scripts.papers.experiment import train_tau_prime
from scripts.papers.report import differences, interval, lead, scores
from scripts.records import RESULTS, ROOT, read_records
from scripts.server import crowd, served
from scripts.tasks import TASKS
from tests.support import batch_of, toy_rows, trained, write_lines

MODULES = [
    import_module(f"scripts.{topic}.{path.stem}")
    for topic in ("accuracy", "trust", "speed")
    for path in sorted((ROOT / "scripts" / topic).glob("[!_]*.py"))
]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_benchmark_s_tables_are_those_of_its_records(module, tmp_path, monkeypatch, capsys):
    page = harness.PAGE.read_text(encoding="utf-8")
    monkeypatch.setattr(harness, "PAGE", shutil.copy(harness.PAGE, tmp_path / "page.md"))
    monkeypatch.setattr("sys.argv", ["b", "--report-only"])
    run_benchmarks(None, module.BENCHMARKS)
    assert "runs are left" not in capsys.readouterr().out
    assert harness.PAGE.read_text(encoding="utf-8") == page


def test_each_case_fits_the_function_that_measures_it():
    for benchmark in chain.from_iterable(module.BENCHMARKS for module in MODULES):
        for case in benchmark.cases:
            inspect.signature(benchmark.measure).bind(None, **case)


def test_each_benchmark_has_its_command_its_table_and_its_records():
    page = harness.PAGE.read_text(encoding="utf-8")
    commands = {
        benchmark.name: f"{module.__name__} {benchmark.name}" if place else module.__name__
        for module in MODULES
        for place, benchmark in enumerate(module.BENCHMARKS)
    }
    assert set(re.findall(r"`python -m (.*?)`", page)) == set(commands.values())
    assert set(re.findall(r"<!-- /(.*) -->", page)) == set(commands)
    assert {path.stem for path in RESULTS.glob("*.jsonl") if not path.stem.startswith("papers-")} == set(commands)


@pytest.mark.parametrize(("words", "recorded"), [([], ["a", "b"]), (["b"], ["b"]), (["--report-only"], [])])
def test_a_command_runs_the_benchmark_that_it_names_or_else_all(tmp_path, monkeypatch, words, recorded):
    monkeypatch.setattr("sys.argv", ["b", *words, f"--results-dir={tmp_path}"])
    run_benchmarks(None, [Benchmark(name, [{"seed": 1}], lambda data_dir, seed: {}, str) for name in ("a", "b")])
    assert sorted(path.stem for path in tmp_path.glob("*.jsonl")) == recorded


def test_a_served_export_answers_a_crowd(encoder, tmp_path):
    fit(toy_rows(), encoder=encoder, quality="instant").export(tmp_path)
    with served(tmp_path, threads=1) as port:
        found = asyncio.run(crowd(port, ["Where is my card?"] * 4, 2))
    assert found["clients"] == 2 and found["p50"] <= found["p99"]


def test_the_budgets_cover_the_papers():
    paper = list(plans.paper_runs())
    assert {run.task for run in paper} == {name for name, task in TASKS.items() if task.template}
    assert {run.shots for run in paper} == {8, 16, None} and {run.encoder for run in paper} == {plans.LARGE}
    for budget in plans.BUDGETS.values():
        keys = [run.key() for run in budget()]
        assert len(set(keys)) == len(keys)


def test_the_first_paper_s_methods_share_its_prompts_and_one_schedule():
    runs = [run for run in chain(plans.cpu_runs(), plans.large_runs()) if run.method in plans.RETRIEVAL_METHODS]
    names = ("learning_rate", "per_device_train_batch_size", "max_steps", "freeze_layers")
    schedules = {(run.encoder, run.task, *(run.settings[name] for name in names)) for run in runs}
    assert len(schedules) == len({(run.encoder, run.task) for run in runs})
    prompted = [run for run in chain(runs, plans.paper_runs()) if run.task == "snli" and run.method == "EM-L"]
    prompts = {
        (run.settings.get("template"), run.settings.get("label_words", {}).get("entailment")) for run in prompted
    }
    assert prompts == {("{text},{mask}, {text_pair}.", "positive"), (None, None)}


@pytest.mark.parametrize(("budget", "method"), [("cpu", "Ordered mask, random neighbors"), ("paper", "R-L")])
def test_a_run_is_recorded_once(encoder, tmp_path, monkeypatch, budget, method):
    (tmp_path / "mpqa").mkdir()
    for name, seed, size in (("train", 0, 200), ("test", 1, 4)):
        rows = toy_rows(size, seed)[: 2 * size]
        write_lines(
            tmp_path / "mpqa" / f"{name}.jsonl",
            [r | {"label": "positive" if r["label"] == "food" else "negative"} for r in rows],
        )
    planned = next(item for item in plans.BUDGETS[budget]() if item.method == method)
    small = replace(planned, task="mpqa", encoder=encoder, settings=planned.settings | {"max_steps": 2})
    monkeypatch.setitem(plans.BUDGETS, budget, lambda: [small])
    for _ in range(2):
        run.main(["--budget", budget, *(f"--{name}-dir={tmp_path}" for name in ("data", "results", "cache"))])
    (record,) = read_records(tmp_path / f"papers-{budget}.jsonl")
    assert (record["steps"], record["test_rows"]) == (2, 8) and record["commit"]
    assert (record["validation_score"] is None) == (budget == "cpu")


def test_the_lead_over_setfit_is_paired_by_seed():
    found = [("Ours", 13, 0.8), ("Ours", 21, 0.5), ("Ours", 42, 0.9), ("SetFit", 21, 0.6), ("SetFit", 13, 0.7)]
    records = [{"task": "trec", "method": method, "seed": seed, "accuracy": score} for method, seed, score in found]
    assert lead_over_setfit(records, "trec") == pytest.approx([-0.1, 0.1])


def test_only_selects_names_that_hold_a_comma(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["b", f"--results-dir={tmp_path}", "--only", "method=Ours, plain,SetFit"])
    cases = [{"method": method} for method in ("Ours", "Ours, plain", "SetFit")]
    run_benchmarks(None, [Benchmark("b", cases, lambda data_dir, method: {}, str)])
    assert [record["method"] for record in read_records(tmp_path / "b.jsonl")] == ["Ours, plain", "SetFit"]


def test_differences_are_paired():
    found = {"Vanilla": {13: 0.5, 21: 0.8, 42: 0.1}, "Joint": {21: 0.83, 13: 0.51}}
    records = [{"method": m, "task": "t", "seed": s, "score": x} for m, row in found.items() for s, x in row.items()]
    assert differences(records, "Joint", "Vanilla") == pytest.approx([0.03, 0.01])
    # The differences are 1 and 3 points: their standard error is 1, and Student's t with one degree is 12.7.
    assert interval([0.01, 0.03]) == "+2.0 [-10.7, +14.7]"
    for theirs, shown in ((64.0, "(**+14.0**)"), (65.0, "(+15.0)")):
        paper = {"Vanilla": {"t": 50.0}, "Joint": {"t": theirs}}
        assert f"| Joint | 67.0 ± 22.6 ({theirs}) |" in scores(records, ["t"], paper)
        assert lead(records, "Joint", "Vanilla", paper) == f"+2.0 [-10.7, +14.7] {shown}"


def test_tau_prime_on_the_training_rows_leaves_each_row_out(encoder, tmp_path):
    model = trained(encoder, tmp_path, head="cls", objective="joint", use_memory_labels=False)
    outputs = model.train()(**batch_of(model, toy_rows()), output_details=True)
    pairs = zip(outputs.neighbor_weights.tolist(), outputs.gold_log_odds.tolist(), strict=True)
    agreeing = [kendalltau(weights, odds).statistic > 1e-9 for weights, odds in pairs]
    assert 0 < sum(agreeing) < len(agreeing)
    assert train_tau_prime(model) == pytest.approx(sum(agreeing) / len(agreeing))
