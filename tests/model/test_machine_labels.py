"""A machine's labels teach, give way to people's, and measure nothing."""

import random

import numpy as np
import pytest
import torch

from hf_retrieval_cls import UsageError, evaluate_model, fit, load, reestimate, suggest
from hf_retrieval_cls.training.batching import training_rows
from tests.serving import client_of
from tests.support import LABELS, each_undo, filled, instant, scores, tagged_rows, toy_rows, write_lines

PEOPLE = toy_rows(5)
OTHERS = [row for row in toy_rows(50, seed=3) if row not in PEOPLE]
SWAPPED = [row | {"label": {"food": "sport", "sport": "food"}.get(row["label"], row["label"])} for row in OTHERS[::2]]


def add_machine_labels(model, rows):
    return model.add_examples([row["text"] for row in rows], [row["label"] for row in rows], source="machine")


def accuracy(model, rows):
    found = model.predict([row["text"] for row in rows])
    return np.mean([one.label == row["label"] for one, row in zip(found, rows, strict=True)])


def test_the_scores_are_those_of_the_two_level_kernel(encoder):
    model = instant(encoder, PEOPLE, use_label_names=False, views=["vector"])
    add_machine_labels(model, SWAPPED[::4])
    rows, memory = model.examples(), model._parts.store.memory
    keys = model.encode([*(row["text"] for row in rows), "soup ball"]).astype(float)
    keys = keys - np.array(memory.kernel.center or 0.0)
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    by_person = np.array([row["source"] == "person" for row in rows] + [True])
    kernel = np.exp(keys @ keys.T - 1) + np.outer(by_person, by_person) * np.exp(4 * (keys @ keys.T - 1))
    noise = np.diag(memory.kernel.ridge + 0.5 * ~by_person[:-1])
    weights = np.linalg.solve(kernel[:-1, :-1] + noise, kernel[:-1, -1])
    found = model.explain("soup ball")
    # People gave each class as many examples, and the machine's are shared out evenly, so no class is scaled.
    expected = sum(weight for weight, row in zip(weights, rows, strict=True) if row["label"] == found.label)
    assert found.class_score == pytest.approx(expected, abs=1e-4)


def test_they_teach_and_give_way_where_people_disagree(encoder):
    tested = OTHERS[1::2]
    few = toy_rows(1)
    assert accuracy(instant(encoder, few, machine_labelled=OTHERS[::2]), tested) > accuracy(
        instant(encoder, few), tested
    )
    apart, as_equals = instant(encoder, PEOPLE, machine_labelled=SWAPPED), instant(encoder, PEOPLE + SWAPPED)
    assert accuracy(apart, tested) > accuracy(as_equals, tested) + 0.05


def test_in_training_they_weigh_less_where_people_disagree(encoder, tmp_path):
    model = instant(encoder, PEOPLE, machine_labelled=SWAPPED)
    trainer = filled(model, tmp_path, model.examples())
    rows = [row for row, example in enumerate(model._parts.store.memory.examples) if example.kind == "example"]
    weights = np.array([row["row_weights"] for row in training_rows(model._parts, trainer._plan, rows, False)])
    is_wrong = np.array([row["label"] != "weather" for row in SWAPPED])
    assert (weights[: len(PEOPLE)] == 1).all()
    assert weights[len(PEOPLE) :][is_wrong].mean() < weights[len(PEOPLE) :][~is_wrong].mean()


@pytest.mark.parametrize("seed", range(10))
def test_no_machine_label_changes_what_a_person_s_correction_gives(exported, command, tmp_path, seed):
    generator, corrected = random.Random(seed), {}
    texts = [row["text"] for row in generator.sample(OTHERS, 4) + generator.sample(toy_rows(), 2)]
    for step in range(8):
        rows = [{"text": text, "label": generator.choice(LABELS)} for text in generator.sample(texts, 3)]
        source = generator.choice(["person", "machine", "machine"]) if step else "person"
        if generator.random() < 0.5:
            action = generator.choice(["add", "apply"]) if source == "machine" else "add"
            command("memory", action, exported, write_lines(tmp_path / "rows.jsonl", rows), "--source", source)
        else:
            model = load(exported)
            model.add_examples([row["text"] for row in rows], [row["label"] for row in rows], source=source)
            model.save_pretrained(exported)
        if source == "person":
            corrected |= {row["text"]: row["label"] for row in rows}
        found = load(exported).predict(list(corrected))
        assert [(one.label, one.score) for one in found] == [(label, 1.0) for label in corrected.values()]


def test_they_never_decide_outright_and_have_no_say_on_a_person_s_text(encoder):
    model = instant(encoder, PEOPLE)
    before = scores(model)
    add_machine_labels(model, [row | {"label": "weather"} for row in PEOPLE] * 3)
    assert torch.equal(scores(model), before)
    add_machine_labels(model, [{"text": "soup bread rice", "label": "sport"}])
    assert model.predict("soup bread rice")[0].score < 0.99 and not model._parts.store.memory.corrections


@pytest.mark.parametrize(
    "options", [{}, {"quality": None, "max_steps": 1}, {"quality": None, "max_steps": 1, "folds": 2}]
)
def test_they_enter_no_figure(encoder, options):
    people = toy_rows(10)
    alone, taught = (instant(encoder, people, machine_labelled=rows, **options) for rows in (None, SWAPPED + people))
    assert taught.estimate["rows"] == alone.estimate["rows"] == taught._parts.store.memory.calibration.rows


def test_a_model_of_machine_labels_alone_has_no_estimate_until_it_has_checks(encoder):
    model = fit(machine_labelled=OTHERS[::2], encoder=encoder, max_steps=1)
    assert model.estimate is None
    with pytest.raises(UsageError, match="0 examples"):
        reestimate(model)
    assert (
        fit(machine_labelled=OTHERS[::2], checks=OTHERS[1::4], encoder=encoder, max_steps=1).estimate["on"] == "checks"
    )


def test_they_are_marked_and_a_person_s_word_takes_the_mark_away(encoder, command, tmp_path):
    model = instant(encoder, toy_rows(1), machine_labelled=OTHERS[::2], output_dir=tmp_path / "m")
    assert "machine" in {neighbor.source for neighbor in model.explain("soup bread").neighbors}
    data = write_lines(tmp_path / "rows.jsonl", OTHERS[:1])
    assert "(by a machine)" in command("predict", tmp_path / "m", data, "--keep-columns").out
    assert len(suggest(model, data)) == 1
    with client_of(tmp_path / "m") as client:
        assert (
            client.get("/examples/3").json()["source"] == "machine" and not client.get("/suspects").json()["suspects"]
        )
    assert "0 added, 1 relabelled" in command("memory", "apply", tmp_path / "m", data).out
    assert load(tmp_path / "m").examples()[3]["source"] == "person"
    command("memory", "undo", tmp_path / "m")
    assert load(tmp_path / "m").examples() == model.examples()


def test_a_machine_s_new_answer_replaces_its_old_one(exported, command, tmp_path):
    for label, counts in (("food", "1 added"), ("food", "1 already so"), ("sport", "1 relabelled")):
        data = write_lines(tmp_path / "rows.jsonl", [{"text": "piano", "label": "weather", "llm_label": label}])
        assert counts in command("memory", "apply", exported, data, "--source", "machine").out
    model = load(exported)
    assert [model.examples()[-1][name] for name in ("label", "source")] == ["sport", "machine"]
    assert model.predict("piano")[0].score < 1


@pytest.mark.parametrize("as_column", [True, False])
def test_checks_with_the_machine_s_answers_show_the_calls_saved(encoder, caplog, as_column):
    checks = OTHERS[::3]
    answers = [row["label"] if index % 4 else "weather" for index, row in enumerate(checks)]
    machine_accuracy = np.mean([answer == row["label"] for answer, row in zip(answers, checks, strict=True)])
    name = "llm_label" if as_column else "label"
    answered = [row | {name: answer} for row, answer in zip(checks, answers, strict=True)]
    tables = {"checks": answered} if as_column else {"checks": checks, "machine_labelled": answered}
    found = instant(encoder, PEOPLE, **tables).estimate
    never, *between, always = found["with_machine"]
    assert (never["calls_saved"], never["accuracy"]) == (1, found["accuracy"])
    assert (always["calls_saved"], always["accuracy"], always["rows"]) == (0, machine_accuracy, len(checks))
    assert np.diff([line["calls_saved"] for line in between]).max() <= 0 and "calls saved" in caplog.text


def test_their_spellings_and_ids_give_way_and_a_new_class_is_named(encoder, caplog):
    people = [row | {"id": number} for number, row in enumerate(PEOPLE)]
    machine = [{"id": number, "text": row["text"], "label": row["label"].upper()} for number, row in enumerate(OTHERS)]
    model = instant(encoder, people, machine_labelled=[*machine, {"id": "x", "text": "tea", "label": "fod"}])
    assert (
        sorted(model.labels) == ["fod", *LABELS] and "labels add the classes 'fod'. Did you mean 'food'?" in caplog.text
    )
    assert len({str(row["id"]) for row in model.examples()}) == len(people) + len(machine) + 1


def test_they_work_with_tags_and_the_mixture_refuses_them(encoder, model):
    rows = tagged_rows(80)
    assert fit(rows[:30], machine_labelled=rows[30:], encoder=encoder, max_steps=1).estimate["rows"] <= 30
    with pytest.raises(UsageError, match="need readout='kernel'"):
        add_machine_labels(model, OTHERS)
    with pytest.raises(UsageError, match="need readout='kernel'"):
        instant(encoder, machine_labelled=OTHERS, readout="mixture")


def test_they_are_left_out_of_an_evaluation_file(encoder, caplog):
    marked = [
        row | {"source": "machine" if index % 2 else "person", "draw": None} for index, row in enumerate(OTHERS[:20])
    ]
    model = instant(encoder, PEOPLE, eval_file=marked)
    assert model.estimate["rows"] == evaluate_model(model, marked)["rows"] == 10 and "left out 10 rows" in caplog.text
    with pytest.raises(UsageError, match="only a machine's labels"):
        evaluate_model(model, marked[1::2])


def test_the_same_machine_label_is_one_row_by_every_route(encoder, tmp_path, command):
    same = [{"text": "a drum", "label": "sport"}] * 5
    assert len(instant(encoder, machine_labelled=same).examples()) == 13
    model = instant(encoder, output_dir=tmp_path / "model")
    assert [model.add_examples("a drum", "sport", source="machine") for _ in range(5)] == [[12]] * 5
    assert model.add_examples(["a song", "a drum", "a song"], "sport", source="machine") == [13, 12, 13]
    assert len(model.history()) == 2
    for _ in range(2):
        command("memory", "add", tmp_path / "model", write_lines(tmp_path / "same.jsonl", same), "--source", "machine")
    assert len(load(tmp_path / "model").examples()) == 13


def test_a_machine_s_labels_do_not_push_people_s_edits_out_of_the_history(encoder, monkeypatch):
    monkeypatch.setattr("hf_retrieval_cls.memory.history.MAX_ENTRIES", 3)
    model = instant(encoder)
    first = model.examples()
    model.remove_examples(0)
    model.relabel(1, "sport")
    for number in range(10):
        model.add_examples(f"a drum {number}", "sport", source="machine")
    assert [(entry["id"], len(entry["ids"])) for entry in model.history()] == [
        (1, 1),
        (2, 1),
        (10, 8),
        (11, 1),
        (12, 1),
    ]
    model.revert(1)
    assert len(model.examples()) == 22
    assert list(each_undo(model))
    assert model.examples() == first and not model.estimate["stale"]


def test_many_new_classes_get_a_dozen_notes(exported, command, tmp_path):
    rows = [{"text": f"tea {number}", "label": f"class {number}"} for number in range(100)]
    said = command("memory", "add", exported, write_lines(tmp_path / "new.jsonl", rows), "--source", "machine").err
    assert said.count("New class") == 12 and "And 88 more" in said
