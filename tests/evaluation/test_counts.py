"""`count`, on a model whose mistakes are known."""

import random
from collections import Counter

import numpy as np
import pytest
from scipy.stats import beta

from hf_retrieval_cls import UsageError, count, fit, load
from hf_retrieval_cls.evaluation import counts
from tests.support import TOPICS, instant, tagged_rows, toy_rows, write_lines


def table_of(seed):
    """The toy texts, where most of what looks like sport is labelled food, and one class is rare."""
    generator = random.Random(seed)
    rows = [row for row in toy_rows(100, seed=seed) if row["label"] != "weather" or generator.random() < 0.05]
    return [row | {"label": "food"} if row["label"] == "sport" and generator.random() < 0.7 else row for row in rows]


def checked(model, rows):
    model.add_examples(
        [row["text"] for row in rows], [row.get("labels", row.get("label")) for row in rows], source="check"
    )
    return model


def test_without_checks_it_counts_predictions_and_says_so(exported, caplog):
    model, texts = load(exported), [row["text"] for row in table_of(1)]
    found = count(model, [*texts, ""])
    predicted = Counter(prediction.label for prediction in model.predict(texts))
    assert [(item["label"], item["texts"]) for item in found] == predicted.most_common()
    assert all(item["interval"] is None and item["share"] == item["texts"] / len(texts) for item in found)
    assert "uncorrected" in caplog.text and "1 rows have a blank text" in caplog.text


def test_the_intervals_cover_and_the_counts_beat_the_predictions(exported):
    model, table = load(exported), table_of(1)
    true, covered, errors = Counter(row["label"] for row in table), [], np.zeros(2)
    for seed in range(25):
        found = count(checked(model, random.Random(seed).sample(table, 40)), table)
        model.undo()
        assert sum(item["share"] for item in found) == pytest.approx(1) and found[0]["checks"] == 40
        for item in found:
            low, high = item["interval"]
            assert low <= item["share"] <= high < low + 0.5
            covered.append(low <= true[item["label"]] / len(table) <= high)
            errors += [abs(item[name] - true[item["label"]]) for name in ("texts", "predicted")]
    assert np.mean(covered) >= 0.92 and errors[0] < errors[1]


def test_where_the_scores_say_nothing_the_interval_is_jeffreys():
    residuals = np.zeros((100, 1))
    low, high = counts._bounds_of_mean(residuals, np.zeros(1))[:, 0]
    assert low == 0 and high == pytest.approx(beta.ppf(0.975, 0.5, 100), rel=0.1)


def test_a_table_that_is_checked_whole_is_counted_exactly(exported):
    table = table_of(2)[::5]
    true = Counter(row["label"] for row in table)
    for item in count(checked(load(exported), table), table):
        assert item["interval"] == [true[item["label"]] / len(table)] * 2


def test_only_checks_from_this_table_correct_it(exported):
    common = [{"text": "soup today", "label": "food"}] * 30
    january, february = table_of(1)[::2] + common, table_of(2)[1::2] + common
    model = checked(load(exported), january[::2] + common[:10])
    assert count(model, january)[0]["corrected"] and not count(model, february)[0]["corrected"]
    for row in february[:25]:  # one at a time, as from a form
        checked(model, [row])
    assert count(model, february)[0]["checks"] == 25


def test_it_works_from_descriptions_alone_and_with_tags(encoder):
    table = table_of(1)
    described = fit(label_descriptions={label: " ".join(words) for label, words in TOPICS.items()}, encoder=encoder)
    assert not count(described, table)[0]["corrected"] and count(checked(described, table[::5]), table)[0]["corrected"]

    rows = tagged_rows(200)
    for item in count(checked(instant(encoder, rows[:40]), rows[40:100]), rows[40:]):
        low, high = item["interval"]
        assert low <= np.mean([item["label"] in row["labels"] for row in rows[40:]]) <= high


def test_the_command_writes_a_sheet_and_an_inert_chart(exported, command, tmp_path):
    attack, table = "<script>alert(1)</script>", table_of(1)
    data, page = write_lines(tmp_path / "table.jsonl", table), tmp_path / "counts.html"
    command("memory", "apply", exported, write_lines(tmp_path / "checks.jsonl", table[::5]), "--source", "check")
    command("memory", "rename-class", exported, "food", attack)
    first = command("count", exported, data, "--report", page).rows[0]
    assert first["label"] == attack and first["interval"] == [first["low"], first["high"]]
    assert "<script" not in page.read_text() and page.read_text().count("<rect") == 3
    assert "is the input file" in command("count", exported, data, "--report", data, status=2).err
    with pytest.raises(UsageError, match="no text to count"):
        count(load(exported), [""])
