"""Tags, in each of the ways that people keep them."""

import csv
import json
import random

import numpy as np
import pandas as pd
import pytest

from hf_retrieval_cls import UsageError, read_examples

NAMES = ["billing", "log in", "shipping"]


def one_cell(spell):
    return lambda rows: [["text", "tags"], *([text, spell(tags)] for text, tags in rows.items())]


def one_hot(yes, no):
    return lambda rows: [
        ["text", *NAMES],
        *([text, *(yes if n in tags else no for n in NAMES)] for text, tags in rows.items()),
    ]


def side_by_side(*names):
    return lambda rows: [["text", *names], *([text, *[*tags, "", "", ""][:3]] for text, tags in rows.items())]


LAYOUTS = {
    **{mark: one_cell(mark.join) for mark in (",", ", ", "|", "; ", "\n")},
    "python": one_cell(str),
    "json": one_cell(json.dumps),
    "numpy": one_cell(lambda tags: str(np.array(tags))),
    "brackets": one_cell(lambda tags: f"[{', '.join(tags)}]"),
    "long": lambda rows: [["text", "label"], *([text, tag] for text, tags in rows.items() for tag in tags or [""])],
    "jira": side_by_side("Labels", "Labels", "Labels"),
    "pandas": side_by_side("Labels", "Labels.1", "Labels.2"),
    "numbered": side_by_side("Tag 1", "Tag 2", "Tag 3"),
    **{f"{yes}/{no}": one_hot(yes, no) for yes, no in (("1", "0"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("x", ""))},
}


def write(path, lines):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(lines)
    return path


def random_rows(seed):
    generator = random.Random(seed)
    rows = {f"text {n}": sorted(generator.sample(NAMES, generator.randint(0, 3))) for n in range(12)}
    return rows | {"all": NAMES, "none": []}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_tags(tmp_path, layout):
    for seed in range(3):
        rows = random_rows(seed)
        found = read_examples(write(tmp_path / "tags.csv", LAYOUTS[layout](rows)), multi_label=True)
        assert dict(zip(found["text"], found["labels"], strict=True)) == rows


@pytest.mark.parametrize("layout", [",", "|", "long"])
def test_text_that_looks_like_tags_gets_a_note(tmp_path, caplog, layout):
    found = read_examples(write(tmp_path / "tags.csv", LAYOUTS[layout](random_rows(0))))
    assert "label" in found.column_names and "multi_label=True" in caplog.text


def test_a_comma_in_a_class_name_gets_none(caplog):
    read_examples([{"text": "a", "label": "Cards, lost"}, {"text": "b", "label": "Cards, new"}])
    assert caplog.text == ""


def test_lists_and_repeated_columns_switch_the_mode_on(tmp_path):
    rows = random_rows(0)
    frame = pd.DataFrame({"text": list(rows), "label": [np.array(tags) for tags in rows.values()]})
    for source in (frame, write(tmp_path / "jira.csv", LAYOUTS["jira"](rows))):
        assert list(read_examples(source)["labels"]) == list(rows.values())
        with pytest.raises(UsageError, match="Keep one label per example"):
            read_examples(source, multi_label=False)


def test_the_rarer_separator_wins():
    rows = [{"text": "a", "tags": "Shipping, abroad|Billing"}, {"text": "b", "tags": "Shipping, abroad"}]
    assert list(read_examples(rows, multi_label=True)["labels"]) == [
        ["Shipping, abroad", "Billing"],
        ["Shipping, abroad"],
    ]


def test_one_hot_columns_beside_others(tmp_path, caplog):
    path = write(tmp_path / "t.csv", [["id", "text", "topic", "urgent", "stars"], [1, "a", 1, 0, 5], [0, "b", 1, 1, 1]])
    assert list(read_examples(path, multi_label=True)["labels"]) == [["topic"], ["topic", "urgent"]]
    assert "'stars' hold more than yes and no" in caplog.text
    with pytest.raises(UsageError, match="give multi_label=True"):
        read_examples(write(path, LAYOUTS["1/0"](random_rows(0))))
