"""What `retrain` lets through: its evidence, its added rows, and its options."""

import random
import threading

import numpy as np
import pytest

from hf_retrieval_cls import UsageError, fit, load, reestimate, retrain
from hf_retrieval_cls.memory import history
from hf_retrieval_cls.training import judging, retraining
from tests.support import instant, scores, tagged_rows, toy_rows, write_lines
from tests.training.live_models import checks, editing


def listing(folder):
    return (folder / "saved_files.json").read_bytes()


def week(per_class=10, seed=21):
    known = {row["text"] for row in [*toy_rows(8), *checks()]}
    rows = [row for row in toy_rows(per_class, seed) if row["text"] not in known]
    return random.Random(seed).sample(rows, len(rows))


def shifted(rows):
    return [row | {"label": other["label"]} for row, other in zip(rows, [*rows[1:], rows[0]], strict=True)]


def answering(monkeypatch, is_wrong):
    """Make the live model right on every row, and the candidate on all but those for which `is_wrong`."""
    ask = judging.answered_by_both

    def answered(live, candidate, ids):
        source = {example.id: example.source for example in live.memory.examples}
        rows = ask(live, candidate, ids)
        return [row._replace(old=row.truth, new=["no"] if is_wrong(row, source[row.id]) else row.truth) for row in rows]

    monkeypatch.setattr(judging, "answered_by_both", answered)


def test_a_candidate_that_ties_on_the_checks_and_loses_on_the_examples_is_refused(folder, monkeypatch):
    answering(monkeypatch, lambda row, source: source == "person" and row.id % 4 == 0)
    result = retrain(folder, max_length=16)
    assert (result["outcome"], result["comparison"]["rows"]) == ("worse", len(checks()) + 24)


def test_examples_that_a_candidate_has_learned_can_speak_against_it(folder, monkeypatch):
    answering(monkeypatch, lambda row, source: source == "person")
    result = retrain(folder, max_steps=3, calibrate=False)
    assert result["outcome"] == "worse" and "examples that it has learned" in result["reason"]


def test_a_tie_on_twenty_checks_does_not_carry_a_model_that_is_made_in_another_way(encoder, tmp_path, monkeypatch):
    fit(toy_rows(8), checks=checks()[::2][:20], encoder=encoder, max_steps=1, output_dir=tmp_path)
    answering(monkeypatch, lambda row, _: row.id == 0)
    result = retrain(tmp_path, max_steps=2)
    assert (result["outcome"], result["comparison"]["difference"], result["checks"]) == ("unproven", 0, 20)


def test_one_added_row_does_not_excuse_a_loss_on_twenty_checks(encoder, tmp_path, monkeypatch):
    fit(toy_rows(8), checks=checks()[::2][:20], encoder=encoder, max_steps=3, output_dir=tmp_path)
    answering(monkeypatch, lambda row, _: row.id == 24)
    result = retrain(tmp_path, add=week()[:1])
    assert result["outcome"] == "worse" and result["comparison"]["difference"] == pytest.approx(-1 / 21)


def test_rows_whose_edit_was_taken_back_or_that_a_machine_had_can_be_added(folder, always_passing, caplog):
    rows = week()[:2]
    assert retrain(folder, add=rows[:1])["swapped"]
    with editing(folder) as model:
        model.revert(1)
    assert retrain(folder, add=rows[:1])["swapped"]
    with editing(folder) as model:
        model.remove_examples(model.add_examples(rows[1]["text"], rows[1]["label"], source="machine"))
    assert retrain(folder, add=[*rows, {"text": "tea", "label": "fod"}])["swapped"]
    assert [row["text"] for row in load(folder).examples()[-3:-1]] == [row["text"] for row in rows]
    assert "New class: 'fod'. Did you mean 'food'?" in caplog.text


@pytest.mark.parametrize("kind", ["torch", "adapter", "export"])
def test_with_nothing_to_change_it_changes_nothing(made, command, kind, encoder):
    before = listing(made / kind)
    flags = ["--encoder", encoder] if kind == "export" else []
    for more in ([], ["--target-precision", 0.4], ["--num-neighbors", 3]):
        assert "nothing to change" in command("retrain", made / kind, *flags, *more).out
    assert listing(made / kind) == before


def test_one_change_gives_one_swap(folder, always_passing):
    with editing(folder) as model:
        model.add_examples("a drum", "sport")
    assert [retrain(folder)["outcome"] for _ in range(3)] == ["passed", "unchanged", "unchanged"]
    assert retrain(folder, seed=5)["outcome"] == "unchanged"
    with editing(folder) as model:
        model.undo()
    assert retrain(folder)["swapped"]


def test_shifted_labels_are_kept_out_and_named_and_the_right_ones_are_taken(folder, command, tmp_path):
    rows = week()
    before = listing(folder)
    wrong = write_lines(tmp_path / "wrong.jsonl", shifted(rows))
    (result,) = command("retrain", folder, "--add", wrong, "--json", status=3).rows
    mislabelled = {line for line, pair in enumerate(zip(rows, shifted(rows), strict=True), 1) if pair[0] != pair[1]}
    named = {row["line"] for row in result["suspects"]}
    assert named <= mislabelled and len(named) > 0.8 * len(mislabelled) and listing(folder) == before
    assert f"line {result['suspects'][0]['line']}:" in command("retrain", folder, "--add", wrong, status=3).out

    assert retrain(folder, add=rows, dry_run=True)["passed"] and listing(folder) == before
    assert retrain(folder, add=rows)["swapped"]
    model = load(folder)
    assert [row["text"] for row in model.examples()[-len(rows) :]] == [row["text"] for row in rows]
    assert [model.undo()["action"] for _ in range(2)] == ["retrain", "apply"] and len(model.examples()) == 24 + len(
        checks()
    )


def test_a_slip_late_in_the_file_and_a_column_of_ids_are_kept_out(folder):
    rows = week(30)
    late = retrain(folder, add=rows[:60] + shifted(rows[60:]))
    assert late["outcome"] == "labels" and min(row["line"] for row in late["suspects"]) > 60
    ids = retrain(folder, add=[row | {"label": f"T-{number}"} for number, row in enumerate(rows[:6])])
    assert ids["outcome"] == "labels" and "6 new classes" in ids["reason"]


def test_a_row_without_a_text_is_left_out(folder, caplog):
    assert retrain(folder, add=[*week(), {"text": " ", "label": "food"}])["swapped"] and "without a text" in caplog.text


def test_a_candidate_whose_threshold_labels_far_fewer_texts_is_refused(folder, monkeypatch):
    measure = judging.remeasured

    def with_less_coverage(*arguments):
        memory, target = measure(*arguments)
        return memory.with_report(answers=memory.report["answers"] | {"coverage": 0.5}), target

    monkeypatch.setattr(judging, "remeasured", with_less_coverage)
    result = retrain(folder, add=week())
    assert result["outcome"] == "threshold" and "only 50% of texts" in result["reason"]


def test_a_coverage_from_before_the_last_edits_is_not_held_against_a_candidate(folder):
    with editing(folder) as model:
        model.set_threshold(0.999)
        reestimate(model)
        once = model.estimate["answers"] | {"coverage": 0.9}
        model._parts.store.annotate(lambda memory: memory.with_report(answers=once))
        model.add_examples("some tea", "food")
    result = retrain(folder)
    assert result["passed"] and result["new"]["coverage"] < 0.5


def test_a_person_s_label_for_a_machine_s_row_outlasts_the_machine_s_file(folder, always_passing):
    rows = [{"text": "a drum", "label": "food"}, *week()]
    with editing(folder) as model:
        (name,) = model.add_examples("a drum", "food", source="machine")
        model.relabel(name, "sport")
    assert retrain(folder, add=rows)["swapped"]
    assert [row["label"] for row in load(folder).examples() if row["text"] == "a drum"] == ["sport"]


def test_a_batch_cannot_vouch_for_itself(folder):
    swapped = {"food": "sport", "sport": "food", "weather": "weather"}
    assert not retrain(folder, add=[row | {"label": swapped[row["label"]]} for row in week(60)])["passed"]


def test_a_sheet_of_nothing_but_corrections_is_not_taken_for_a_slipped_one(encoder, tmp_path):
    instant(encoder, toy_rows(8), output_dir=tmp_path)
    rows = [{"text": f"piano {row['text']}", "label": row["label"]} for row in week()]
    wrong = {"food": "sport", "sport": "weather", "weather": "food"}
    result = retrain(tmp_path, add=[row | {"label": wrong[row["label"]]} for row in rows], dry_run=True)
    assert len(result["suspects"]) > len(rows) / 2 and result["outcome"] != "labels"
    assert retrain(tmp_path, add=shifted(rows), dry_run=True)["outcome"] == "labels"


def test_last_week_s_rows_neither_count_twice_nor_undo_later_edits(folder, always_passing):
    rows = [row | {"id": f"T{number}"} for number, row in enumerate(week())]
    assert retrain(folder, add=rows[:10])["swapped"]
    assert retrain(folder, add=rows[:10])["outcome"] == "unchanged"
    with editing(folder) as model:
        model.relabel("T0", "music")
        model.remove_examples("T1")
        model.remove_examples("T2", purge=True)
        model.rename_class("food", "meals")
        before = model.examples()
    assert retrain(folder, add=rows)["swapped"]
    after = load(folder).examples()
    assert after[: len(before)] == before and [row["id"] for row in after[len(before) :]] == [
        row["id"] for row in rows[10:]
    ]
    assert "food" not in load(folder).labels


def test_added_rows_join_the_edits_that_are_made_meanwhile(folder, monkeypatch):
    def slow_fit(*arguments, **options):
        with editing(folder) as model:
            model.add_examples("a drum", "sport")
            model.rename_class("food", "meals")
        return fit(*arguments, **options)

    monkeypatch.setattr(retraining, "fit", slow_fit)
    assert retrain(folder, add=week())["swapped"]
    model = load(folder)
    assert model.labels == ["meals", "sport", "weather"] and len(model.examples()) == 25 + len(checks()) + len(week())


def test_tags_and_a_new_class_can_be_added(encoder, tmp_path):
    instant(encoder, tagged_rows(60)[:40], output_dir=tmp_path)
    assert retrain(tmp_path, add=[*tagged_rows(60)[40:], {"text": "piano song", "labels": ["music"]}])["swapped"]
    assert "music" in load(tmp_path).labels
    with pytest.raises(UsageError, match="no labelled row"):
        retrain(tmp_path, add=[{"text": "tea", "correction": ""}])


def test_memory_add_says_what_it_did_to_the_checks(folder, command, tmp_path):
    accuracy = load(folder).estimate["accuracy"]
    said = command("memory", "add", folder, write_lines(tmp_path / "wrong.jsonl", shifted(week(60)))).err
    after = command("memory", "estimate", folder).out.partition(" (")[0].rpartition(" ")[2]
    assert f"was {accuracy:.1%} before this edit, and is {after} after it" in said


def test_options_are_taken_as_fit_takes_them(folder, always_passing):
    assert retrain(folder, learning_rate=1e-3, num_neighbors=np.int64(4), abstain_unfamiliar=True)["swapped"]
    memory = load(folder)._parts.store.memory
    assert "training" in memory.used and memory.made_with["num_neighbors"] == 4 and memory.abstains_on_unfamiliar

    for off in (False, None):
        with editing(folder) as model:
            model.set_threshold(0.3, abstain_unfamiliar=True)
        assert retrain(folder, quality="instant", abstain_unfamiliar=off)["swapped"]
        memory = load(folder)._parts.store.memory
        assert "training" not in memory.used and (memory.least_score, memory.abstains_on_unfamiliar) == (0.3, False)


def test_none_takes_the_precision_away(folder):
    assert retrain(folder, target_precision=None)["swapped"] and load(folder).threshold is None


@pytest.mark.parametrize("way", ["undo", "revert"])
def test_an_edit_from_another_thread_outlasts_taking_a_retraining_back(folder, monkeypatch, always_passing, way):
    old = load(folder)
    retrain(folder, max_steps=2, learning_rate=1e-2)
    model = load(folder)
    other = threading.Thread(target=model.add_examples, args=("a drum", "sport"))
    open_earlier = type(model).from_pretrained

    def slowly(*arguments):
        other.start()
        other.join(0.5)
        return open_earlier(*arguments)

    monkeypatch.setattr(type(model), "from_pretrained", slowly)
    model.undo() if way == "undo" else model.revert(1)
    other.join()
    old.add_examples("a drum", "sport")
    assert model.examples() == old.examples()
    np.testing.assert_allclose(scores(model), scores(old), atol=1e-3)


def test_a_renaming_that_ages_out_meanwhile_is_no_error(folder, monkeypatch, always_passing):
    def slow_fit(*arguments, **options):
        monkeypatch.setattr(history, "MAX_HELD_EXAMPLES", 1)
        with editing(folder) as model:
            model.remove_examples([0, 1])
        return fit(*arguments, **options)

    with editing(folder) as model:
        model.rename_class("food", "meals")
    monkeypatch.setattr(retraining, "fit", slow_fit)
    assert retrain(folder, num_neighbors=4)["swapped"] and "meals" in load(folder).labels
