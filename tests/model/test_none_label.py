"""The class that means "none of these"."""

import itertools
import random

import pytest
import torch

from hf_retrieval_cls import UsageError, discover, evaluate_model, fit, load, read_examples, suggest
from tests.support import NEW_TOPIC, ROOT, batch_of, instant, scores, tagged_rows, toy_rows, write_lines

OUTSIDE = [{"text": " ".join(words), "label": "Other"} for words in itertools.permutations(NEW_TOPIC, 4)]
INSIDE = toy_rows(12, seed=3)
CHECKS = OUTSIDE[::2] + INSIDE[::2]


@pytest.fixture
def router(encoder):
    return instant(encoder, checks=CHECKS, none_label="other")


def test_where_it_wins_there_is_no_label_and_that_is_the_reason(router, command, tmp_path):
    outside, inside, blank = router.predict([OUTSIDE[1]["text"], INSIDE[0]["text"], ""])
    assert (outside.label, outside.labels, outside.best_label) == (None, [], "Other")
    assert [found.abstain_reason for found in (outside, inside, blank)] == ["none of these", None, "blank"]
    router.add_examples(INSIDE[0]["text"], "Other")
    assert router.predict(INSIDE[0]["text"])[0].abstain_reason == "none of these"

    router.save_pretrained(tmp_path / "m")
    data = write_lines(tmp_path / "texts.jsonl", OUTSIDE[1:2])
    assert command("predict", tmp_path / "m", data).rows[0]["abstain_reason"] == "none of these"
    assert command("predict", tmp_path / "m", data, "--keep-columns").rows[0]["abstain_reason"] == "None of these"
    assert 'Other means "none of these"' in (tmp_path / "m" / "README.md").read_text()


def test_it_may_start_without_examples_and_its_name_describes_nothing(encoder, caplog):
    model = instant(encoder, none_label="piano")
    assert "has no example yet" in caplog.text and model.predict("piano")[0].scores["piano"] == 0
    model.add_examples([row["text"] for row in OUTSIDE[::2]], "Piano")
    assert model.predict(OUTSIDE[7]["text"])[0].abstain_reason == "none of these"


def test_its_offset_comes_from_checks_alone_and_reaches_forward_and_the_export(encoder, router, tmp_path):
    assert instant(encoder, toy_rows() + CHECKS, none_label="Other")._parts.store.memory.calibration.none_offset == 0
    assert router._parts.store.memory.calibration.none_offset != 0
    rows = [OUTSIDE[1], INSIDE[1]]
    expected = scores(router, [row["text"] for row in rows])
    torch.testing.assert_close(router(**batch_of(router, rows)).logits.exp(), expected, atol=1e-5, rtol=0)
    router.export(tmp_path)
    torch.testing.assert_close(scores(load(tmp_path), [row["text"] for row in rows]), expected, atol=1e-4, rtol=0)


def test_it_counts_for_accuracy_and_never_as_a_label_that_was_given(router):
    assert router.estimate["answers"]["coverage"] <= 18 / 30 < router.estimate["accuracy"]
    result = evaluate_model(router, OUTSIDE[1::2], target_precision=0.5)
    assert result["accuracy"] == 1 and result["target"]["threshold"] is None


def test_it_follows_renaming_merging_undoing_and_training_again(router, encoder, tmp_path):
    def none_label(model):
        return model._parts.store.memory.none_label

    router.rename_class("Other", "Junk")
    router.merge_classes(["Junk", "weather"], into="Rest")
    assert none_label(router) == "Rest"
    router.merge_classes(["Rest"], into="food")
    assert none_label(router) is None
    router.undo(), router.undo()
    router.save_pretrained(tmp_path)
    assert none_label(load(tmp_path)) == none_label(fit(tmp_path, encoder=encoder, max_steps=1)) == "Junk"


def test_it_works_under_the_mixture(encoder):
    model = fit(toy_rows(), checks=CHECKS, none_label="Other", encoder=encoder, head="prototype", max_steps=1)
    assert model.config.readout == "mixture" and model.predict(OUTSIDE[1]["text"])[0].abstain_reason == "none of these"


def test_tags_have_no_use_for_it(encoder):
    with pytest.raises(UsageError, match="give such texts no tag"):
        instant(encoder, tagged_rows(), none_label="Other")


def test_suggest_and_discover_stop_offering_what_is_like_it(encoder):
    model = instant(encoder, none_label="Other")
    usual = [row["text"] for row in toy_rows(30, seed=4)]
    inbox = usual + [row["text"] for row in OUTSIDE]

    def offered():
        suggested = [item["row"] for item in suggest(model, inbox, 200)]
        grouped = [row for group in discover(model, inbox) for row in group["rows"]]
        return [sum(row >= len(usual) for row in rows) for rows in (suggested, grouped)]

    assert all(offered())
    model.add_examples([row["text"] for row in OUTSIDE[::8]], "Other")
    assert offered() == [0, 0]


@pytest.mark.download
def test_junk_gets_at_most_twice_its_share_of_the_suggestions_and_less_once_some_is_labelled():
    real = list(read_examples(ROOT / "examples" / "held_out.csv")["text"])
    junk = ["ok", "thanks", "hello?", "lol", "any update?", "+1", "test", "bye", "yes", "will do", "hm", "noted"]
    junk += [f"I am out of the office until {day}." for day in ("Monday", "May", "next week", "3 June")]
    junk += ["Automatic reply: on leave", "Good morning", "Cheers", "See you"]
    inbox = random.Random(0).sample(real + junk, len(real + junk))
    model = fit(ROOT / "examples" / "tickets.csv", encoder="sentence-transformers/all-MiniLM-L6-v2", quality="instant")

    def offered():
        return [item["text"] for item in suggest(model, inbox, 10) if item["text"] in junk]

    first = offered()
    model.add_examples(junk[::4], "Other")
    assert len(offered()) < len(first) <= 4
