"""Checks: how they are drawn and read, that they alone measure, and that they never train."""

import csv
import random
import re
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest
import torch

from hf_retrieval_cls import UsageError, evaluate_model, fit, load, read_examples, reestimate, suggest
from hf_retrieval_cls.encoding.tokens import fingerprints_of
from hf_retrieval_cls.evaluation import estimate
from hf_retrieval_cls.papers.mixture import Mixture
from tests.memory.support import random_edit
from tests.serving import client_of
from tests.support import LABELS, instant, new_trainer, scores, tagged_rows, toy_rows, write_lines

EXAMPLES = toy_rows(6)
TRAFFIC = [row for row in toy_rows(24, seed=3) if row not in EXAMPLES]
random.Random(0).shuffle(TRAFFIC)
CHECKS = TRAFFIC[:40]
CAVEAT = ("texts like the examples", "usually worse", "--random")


def add_checks(model, rows):
    return model.add_examples([row["text"] for row in rows], [row["label"] for row in rows], source="check")


def fill_in(path, how_many=None):
    """Label a sheet's first rows, as a person would."""
    label_of = {row["text"]: row["label"] for row in TRAFFIC + EXAMPLES}
    rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
    for row in rows[:how_many]:
        row["correction"] = label_of[row["text"]]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return rows


def test_the_estimate_is_what_removing_each_check_gives_and_a_repeated_one_counts_again(encoder):
    checks = [*CHECKS[:-1], CHECKS[-1] | {"label": CHECKS[0]["label"]}, *CHECKS[:5]]  # one that no model gets
    model, right = instant(encoder, EXAMPLES, checks=checks), 0
    for row in checks:
        model.remove_examples([example["id"] for example in model.examples() if example["text"] == row["text"]])
        right += model.predict(row["text"])[0].label == row["label"]
        model.undo()
    found = model.estimate
    assert (found["on"], found["rows"], found["accuracy"]) == ("checks", 45, right / 45) and 0 < right < 45
    assert found["newest_check"] == datetime.now(UTC).date().isoformat()
    assert model._parts.store.memory.calibration.rows == 45


def test_with_enough_checks_no_other_row_is_held_out_and_with_too_few_they_are_examples(encoder, caplog):
    model = fit(EXAMPLES, checks=CHECKS, encoder=encoder, max_steps=1)
    assert len(model._parts.store.memory.used["training"]) == len(EXAMPLES) and "held out" not in caplog.text
    few = fit(EXAMPLES, checks=CHECKS[:3], encoder=encoder, max_steps=1)
    assert few.estimate["on"] == "examples" and "takes 20 checks to measure the traffic, and there are 3" in caplog.text
    with pytest.raises(UsageError, match="needs no folds"):
        fit(EXAMPLES, checks=CHECKS, encoder=encoder, max_steps=1, folds=2)


@pytest.mark.parametrize("seed", range(8))
def test_no_check_is_ever_trained_on(encoder, tmp_path, monkeypatch, seed):
    """Whichever way it arrives, its text is in no batch, and it is no input's neighbor."""
    generator = random.Random(seed)
    checks = generator.sample(TRAFFIC, generator.choice([3, 25]))
    examples = EXAMPLES + generator.sample(checks, 2)
    machine = [row for row in TRAFFIC if row in checks or generator.random() < 0.3] if seed % 2 else None
    options = {"encoder": encoder, "max_steps": 3, "reencode_neighbors": seed > 3, "disable_tqdm": True}
    touched, decide = set(), Mixture.decide_in_training

    def spy(mixture, memory, vectors, inputs, own_rows):
        decision = decide(mixture, memory, vectors, inputs, own_rows)
        touched.update(fingerprints_of(inputs).tolist())
        touched.update(memory.rows.fingerprints[decision.rows[decision.rows >= 0].numpy()].tolist())
        return decision

    monkeypatch.setattr(Mixture, "decide_in_training", spy)
    model = fit(examples, checks=checks, machine_labelled=machine, output_dir=tmp_path / "first", **options)
    again = [lambda: tmp_path / "first", model.examples, lambda: read_examples(model.examples())][seed % 3]()
    retrained = fit(again, **options)
    assert Counter(row["source"] for row in retrained.examples()) == Counter(row["source"] for row in model.examples())
    new_trainer(model, tmp_path / "more", examples).train()

    of_checks = model._parts.encoder.segmenter.fingerprints([row["text"] for row in checks], [None] * len(checks))
    assert len(touched) >= len(EXAMPLES) / 2 and touched.isdisjoint(of_checks.tolist())


def test_a_check_s_label_changes_no_weight(encoder):
    wrong = [row | {"label": LABELS[0]} for row in CHECKS]
    first, second = (fit(EXAMPLES, checks=rows, encoder=encoder, max_steps=2) for rows in (CHECKS, wrong))
    torch.testing.assert_close(first.backbone.state_dict(), second.backbone.state_dict(), rtol=0, atol=0)


def test_a_later_check_with_a_text_that_was_trained_on_enters_no_figure(model, caplog):
    add_checks(model, toy_rows()[:2] + [row for row in CHECKS if row not in toy_rows()][:30])
    assert model.estimate["rows"] == 30 and "2 checks have a text that shaped the encoder" in caplog.text


def test_adding_checks_measures_at_once_and_one_undo_takes_all_of_it_back(encoder, tmp_path):
    model = instant(encoder, EXAMPLES, target_precision=0.2)
    before = scores(model), model.estimate, model.threshold
    add_checks(model, CHECKS)
    assert model.estimate["on"] == "checks" and not (model.estimate["stale"] or model.threshold_is_stale)
    assert model.threshold != before[2] and model.history()[-1]["source"] == "check"
    with pytest.raises(UsageError, match="has 40 of these 40 checks already"):
        add_checks(model, CHECKS[::-1])
    model.save_pretrained(tmp_path)
    again = load(tmp_path)
    again.undo()
    assert torch.equal(scores(again), before[0]) and (again.estimate, again.threshold) == before[1:]


def test_checks_stay_through_edits_an_export_and_a_copy_without_texts(encoder, tmp_path):
    model = instant(encoder, EXAMPLES, checks=CHECKS)
    model.relabel(model.examples()[-1]["id"], "other")
    model.rename_class("food", "meals")
    model.export(tmp_path / "exported")
    model.save_pretrained(tmp_path / "bare", include_texts=False)
    expected = reestimate(model)
    for name, accuracy in (("exported", expected["accuracy"]), ("bare", load(tmp_path / "bare").estimate["accuracy"])):
        found = reestimate(load(tmp_path / name))
        assert (found["on"], found["rows"], found["accuracy"]) == ("checks", 40, accuracy)


def test_checks_stay_on_the_hub(encoder, hub):
    instant(encoder, EXAMPLES, checks=CHECKS).push_to_hub("me/checked")
    assert reestimate(load("me/checked"))["on"] == "checks"


def test_only_the_newest_days_count(encoder, monkeypatch):
    monkeypatch.setattr(estimate, "NEWEST_CHECKS", 20)
    days = ["2026-03-03"] * 15 + ["2025-01-01"] * 15 + ["2026-02-01"] * 10
    dated = [row | {"source": "check", "draw": day} for row, day in zip(CHECKS, days, strict=True)]
    found = instant(encoder, EXAMPLES, checks=dated).estimate
    assert (found["rows"], found["newest_check"]) == (25, "2026-03-03")


def test_a_draw_gives_every_row_the_same_chance_and_shows_no_guess(exported):
    model = load(exported)
    inbox = [toy_rows()[0]["text"], "ok", "ok", "", "ok", "no rain"]  # an example's text, copies and a blank
    draws = [suggest(model, inbox, 2, random=True) for _ in range(1000)]
    drawn = Counter(item["row"] for draw in draws for item in draw)
    assert set(drawn) == {0, 1, 2, 4, 5} and all(310 < times < 490 for times in drawn.values())  # 400, 6 deviations
    assert set(draws[0][0]) == {"row", "text", "source", "draw"} and len({draw[0]["draw"] for draw in draws}) > 990


def test_the_sheet_is_known_for_what_it_is_and_counts_once_however_often_it_is_applied(exported, command, tmp_path):
    inbox, sheet = (
        write_lines(tmp_path / "inbox.jsonl", [{"text": row["text"]} for row in CHECKS * 2]),
        tmp_path / "s.csv",
    )
    command("suggest", exported, inbox, "--random", "-n", 60, "--output", sheet)
    assert list(fill_in(sheet, 25)[0]) == ["row", "text", "correction", "source", "draw"]
    half = command("memory", "apply", exported, sheet)
    assert "35 checks have no label" in half.err and "(25 checks, the newest from" in half.out
    assert "Another 35 were drawn" in half.out and "Another 35" in command("count", exported, inbox).err
    fill_in(sheet)
    assert "35 added, 0 relabelled, 25 already so" in command("memory", "apply", exported, sheet).out
    assert "0 added" in command("memory", "apply", exported, sheet).out
    assert "0 got the file's label in place of another, and 60 had it" in command("memory", "add", exported, sheet).err
    assert load(exported).estimate["skipped_checks"] == 0
    assert load(exported).estimate["rows"] == len(command("memory", "list", exported, "--source", "check").rows) == 60


def test_train_takes_the_sheet_beside_a_file_with_other_columns(encoder, exported, command, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", [{"Ask": row["text"], "Team": row["label"]} for row in EXAMPLES])
    sheet = tmp_path / "sheet.csv"
    command("suggest", exported, write_lines(tmp_path / "inbox.jsonl", CHECKS), "--random", "--output", sheet)
    flags = ["--text-column", "Ask", "--label-column", "Team", "--encoder", encoder, "--quality", "instant"]
    words = ["train", data, "--checks", sheet, "--output-dir", tmp_path / "m", "--report", tmp_path / "r.html", *flags]
    assert "has no labelled row" in command(*words, status=2).err
    fill_in(sheet)
    assert "(40 checks" in command(*words).err and "(40 checks" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"source": "robot", "draw": "2026-03-03 #ab"}, "row 1: the source 'robot' is not valid"),
        ({"source": "check", "draw": "3 March"}, "row 1: the draw '3 March' does not start with a day"),
        ({"source": "machine", "draw": ""}, "row 1 has the source 'machine', so it is no check"),
    ],
)
def test_a_table_that_names_a_wrong_source_is_refused(encoder, row, message):
    with pytest.raises(UsageError, match=message):
        instant(encoder, checks=[CHECKS[0] | row])


def test_a_user_s_own_source_column_is_left_alone_and_a_wrong_source_is_refused(encoder):
    model = instant(encoder, [row | {"source": "check"} for row in EXAMPLES])
    assert "source" not in model.examples()[0]
    assert "source" not in read_examples([row | {"source": "bbc", "draw": "1:1"} for row in EXAMPLES]).column_names
    with pytest.raises(UsageError, match="source='llm' is not valid"):
        model.add_examples("soup", "food", source="llm")


def test_a_sheet_pseudo_labelled_is_noted(exported, command, tmp_path):
    sheet = write_lines(tmp_path / "s.jsonl", [{"text": "rain", "best_label": "food", "correction": "weather"}])
    assert "shows the model's guesses" in command("memory", "apply", exported, sheet, "--source", "check").err


def places_with_figures(encoder, tmp_path, caplog, **options):
    report = tmp_path / "report.html"
    instant(encoder, EXAMPLES, output_dir=tmp_path / "m", report=report, target_precision=0.2, **options)
    with client_of(tmp_path / "m") as client:
        status = client.get("/status").json()["about"]
    return [caplog.text, (tmp_path / "m" / "README.md").read_text(), report.read_text(), status]


def test_without_checks_every_place_says_what_the_figures_are_about(encoder, tmp_path, caplog, command):
    places = places_with_figures(encoder, tmp_path, caplog)
    places.append(command("memory", "estimate", tmp_path / "m").out)
    places.append(command("evaluate", tmp_path / "m", write_lines(tmp_path / "rows.jsonl", CHECKS)).out)
    assert all(words in place for place in places for words in CAVEAT)


def test_with_checks_every_place_gives_the_same_promise(encoder, tmp_path, caplog):
    dated = [row | {"source": "check", "draw": "2026-03-03"} for row in CHECKS]
    promise = (
        r"About \d+% of texts get a label, and at least 20% of those are right \(40 checks, the newest from 3 March"
    )
    for place in places_with_figures(encoder, tmp_path, caplog, checks=dated):
        assert re.search(promise, place) and "usually worse" not in place


def test_a_threshold_by_hand_has_no_promise_until_it_is_measured(encoder):
    model = instant(encoder, EXAMPLES, checks=CHECKS)
    model.set_threshold(
        float(np.median([found.score for found in model.predict([row["text"] for row in TRAFFIC[40:]])]))
    )
    assert "answers" not in model.estimate
    answers = reestimate(model)["answers"]
    assert 0 < answers["coverage"] < 1 and answers["precision_lower_bound"] < answers["precision"]


def test_tags_are_with_new_checks_with_and_without_a_tag(encoder):
    rows = tagged_rows(60)
    found = instant(encoder, rows[:30], checks=rows[30:]).estimate
    assert (found["on"], found["rows"]) == ("checks", 30) and any(not row["labels"] for row in rows[30:])


def test_the_server_takes_checks(exported):
    body = {"texts": [row["text"] for row in CHECKS], "labels": [row["label"] for row in CHECKS], "source": "check"}
    with client_of(exported) as client:
        assert [client.post("/corrections", json=body).json()["added"] for _ in range(2)] == [40, 0]
        assert client.get("/status").json()["estimate"]["rows"] == 40
        assert client.get("/examples").json()["examples"][-1]["source"] == "check"
        assert client.post("/examples", json=body | {"source": "robot"}).status_code == 422


def test_copies_in_a_file_are_no_evidence_for_a_threshold(exported):
    rows = [row for row in CHECKS if row not in toy_rows()][:10]
    assert evaluate_model(load(exported), rows * 9, target_precision=0.01)["target"]["rows"] == 10


def test_a_table_that_comes_again_or_has_grown_adds_only_what_is_new(encoder, command, tmp_path):
    model = instant(encoder, EXAMPLES, checks=CHECKS[:30], output_dir=tmp_path / "m")
    assert instant(encoder, tmp_path / "m", checks=CHECKS).estimate["rows"] == 40
    grown = write_lines(tmp_path / "grown.jsonl", CHECKS[:31])
    assert len(command("memory", "add", tmp_path / "m", grown, "--source", "check").rows) == 1
    add_checks(model, CHECKS[30:33])
    with pytest.raises(UsageError, match="has 3 of these 4"):
        add_checks(model, CHECKS[30:34])
    for _ in range(2):  # a common text is drawn again
        add_checks(model, CHECKS[:1])
    assert model.estimate["rows"] == 35


def test_checks_are_in_no_default_corpus_and_some_row_must_be_left_to_train(encoder):
    model = fit(EXAMPLES, checks=CHECKS, encoder=encoder, fusion="reranker", fusion_k=3, max_steps=1)
    assert model.corpus.manifest()["rows"] == len(EXAMPLES)
    with pytest.raises(UsageError, match="checks never train"):
        fit(CHECKS, checks=CHECKS, encoder=encoder, max_steps=1)


def test_later_checks_are_tested_on_the_pseudo_labels_that_answer(encoder, monkeypatch):
    monkeypatch.setattr("hf_retrieval_cls.training.fit._LEAST_LEAD_FOR_PSEUDO_LABELS", -1.0)
    model = instant(encoder, EXAMPLES, unlabelled=[row["text"] for row in toy_rows(60, seed=6)])
    checks = [row | {"label": "Other"} if row["label"] == "food" else row for row in CHECKS]
    right = 0
    for row, example_id in zip(checks, add_checks(model, checks), strict=True):
        copies = model._parts.store.memory.copies_of(model._parts.encoder.segmenter.fingerprints([row["text"]], [None]))
        model.remove_examples([model._parts.store.memory.examples[own].id for own in np.flatnonzero(copies[0])])
        assert example_id not in {example["id"] for example in model.examples()}
        right += model.predict(row["text"])[0].label == row["label"]
        model.undo()
    assert model.estimate["accuracy"] == right / 40


def test_undoing_a_threshold_drops_what_was_measured_under_it(encoder):
    model = instant(encoder, EXAMPLES, checks=CHECKS)
    model.set_threshold(0.1), model.set_threshold(0.8)
    reestimate(model)
    model.undo()
    assert model.threshold == 0.1 and "answers" not in model.estimate


def test_a_draw_from_texts_that_were_trained_on_and_a_threshold_that_outlives_its_scores_are_noted(
    model, tmp_path, caplog
):
    suggest(model, toy_rows(), 5, random=True)
    assert "has learned from 5 of these 5 texts" in caplog.text
    model.set_threshold(0.5), model.set_threshold(0.9, label="food")
    model.save_pretrained(tmp_path)
    instant(model.config.encoder_name, tmp_path)
    assert "keeps its score, though the scores are new" in caplog.text


@pytest.mark.parametrize("deleted", ["source", "draw", "row"])
def test_a_sheet_that_has_lost_a_column_or_had_a_text_mended_is_the_same_checks(exported, command, tmp_path, deleted):
    inbox = write_lines(tmp_path / "inbox.jsonl", [{"id": f"T{n}", **row} for n, row in enumerate(CHECKS)])
    rows = command("suggest", exported, inbox, "--random").rows
    rows = [row | {"correction": CHECKS[row["row"]]["label"]} for row in rows]
    rows = [{name: value for name, value in row.items() if name != deleted} for row in rows]
    command("memory", "apply", exported, write_lines(tmp_path / "sheet.jsonl", rows))
    rows[0]["text"] += " today"
    assert "0 added" in command("memory", "apply", exported, write_lines(tmp_path / "sheet.jsonl", rows)).out
    assert load(exported).estimate["rows"] == 40


def test_a_ticket_that_is_drawn_again_counts_once_and_was_not_skipped(exported, command, tmp_path):
    inbox = write_lines(tmp_path / "inbox.jsonl", [{"id": f"T{n}", **row} for n, row in enumerate(CHECKS)])
    drawn = set()
    for _ in range(2):
        rows = command("suggest", exported, inbox, "--random", "-n", 25).rows
        drawn |= {row["id"] for row in rows}
        rows = [row | {"correction": CHECKS[row["row"]]["label"]} for row in rows]
        command("memory", "apply", exported, write_lines(tmp_path / "sheet.jsonl", rows))
    found = load(exported).estimate
    assert (found["rows"], found["skipped_checks"]) == (len(drawn), 0)


@pytest.mark.parametrize("seed", range(6))
def test_any_edits_among_checks_and_machine_labels_are_undone_exactly_after_a_save(encoder, tmp_path, seed):
    generator = random.Random(seed)
    model = instant(encoder, EXAMPLES, machine_labelled=TRAFFIC[40:], none_label="Other", target_precision=0.3)
    batches = [CHECKS[20:], CHECKS[:20]]
    states = []
    for step in range(10):
        states.append((model.examples(), model.estimate, model.threshold, scores(model).tolist()))
        action = generator.choice(["checks", "class", "other", "other"])
        if action == "checks" and batches:
            add_checks(model, batches.pop())
        elif action == "class":
            model.set_threshold(generator.random(), label=generator.choice([row["label"] for row in model.examples()]))
        else:
            random_edit(model, generator, step)
    model.save_pretrained(tmp_path)
    model = load(tmp_path)
    for state in reversed(states):
        model.undo()
        assert (model.examples(), model.estimate, model.threshold, scores(model).tolist()) == state
