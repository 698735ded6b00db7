"""`suggest` and `discover`."""

import itertools

import numpy as np
import pytest

from hf_retrieval_cls import UsageError, discover, load, suggest
from hf_retrieval_cls.review import suggestions, suspects, topics
from hf_retrieval_cls.review.suspects import suspects_of
from tests.support import FILLERS, NEW_TOPIC, toy_rows, write_lines

USUAL = [row["text"] for row in toy_rows(30, seed=4)]
NEW = [" ".join(words) for words in itertools.permutations(NEW_TOPIC, 4)]


def test_the_least_decided_come_first_without_copies_examples_or_blanks(exported):
    model = load(exported)
    texts = [*USUAL, *USUAL, "", *(row["text"] for row in toy_rows())]
    found = suggest(model, texts, 500)
    assert all(item["row"] < len(USUAL) and texts[item["row"]] == item["text"] for item in found)
    margins = [one.score - one.scores[one.runner_up] for one in model.predict([item["text"] for item in found])]
    assert len(found) > 10 and max(margins[:10]) < np.median(margins)
    assert found[0]["best_label"] in found[0]["reason"]
    assert suggest(model, texts, 3) == [pytest.approx(item) for item in found[:3]]


def test_the_first_copy_is_picked_however_rounding_orders_them(exported, monkeypatch):
    monkeypatch.setattr(suggestions, "by_doubt", lambda scorer, pool, rows: suggestions.Ranking(rows[::-1], rows, None))
    assert [item["row"] for item in suggest(load(exported), [NEW[0]] * 3)] == [0]


def test_near_copies_are_picked_once(exported):
    alike = [f"{'piano song drum ' * 6}{word}" for word in FILLERS]
    assert sum(item["text"] in alike for item in suggest(load(exported), USUAL + alike, 500)) == 1


def test_a_planted_topic_comes_first_and_goes_once_it_is_a_class(exported):
    model = load(exported)
    first = discover(model, USUAL + NEW)[0]
    assert first["size"] >= 18 and min(first["rows"]) >= len(USUAL) and sorted(first["words"]) == sorted(NEW_TOPIC)
    model.add_examples(NEW[::3], "music")
    assert all(row < 90 for group in discover(model, USUAL + NEW) for row in group["rows"])


def test_a_topic_is_not_named_by_its_phrasing(exported):
    first = discover(load(exported), USUAL + [f"we would like {text} for" for text in NEW])[0]
    assert sorted(first["words"]) == sorted(NEW_TOPIC)


def test_the_search_by_cells_finds_nearly_all_of_the_true_neighbors(monkeypatch):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(40, 16)).repeat(50, 0) + 0.3 * generator.normal(size=(2000, 16))
    units = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    exact = np.argsort(-(units @ units.T), axis=1)[:, 1:6]
    monkeypatch.setattr(topics, "_CANDIDATES", 300)
    monkeypatch.setattr(topics, "_CELL_ROWS", 25)
    found, _ = topics.nearest(units, units, 5, skip_self=True)
    assert np.mean([len(set(one) & set(other)) / 5 for one, other in zip(found, exact, strict=True)]) > 0.98


def test_copies_of_one_text_are_no_topic(exported):
    assert discover(load(exported), [NEW[0]] * 50) == discover(load(exported), [""]) == []


def test_too_many_rows_or_a_bad_count_are_refused(exported):
    with pytest.raises(UsageError, match="over 50,000 rows"):
        discover(load(exported), ["a"] * 50_001)
    with pytest.raises(UsageError, match="n=0"):
        suggest(load(exported), USUAL, 0)


def test_the_commands_give_the_same_with_the_user_s_ids(exported, command, tmp_path):
    data = write_lines(tmp_path / "inbox.jsonl", [{"id": f"T{n}", "text": text} for n, text in enumerate(USUAL + NEW)])
    found = command("suggest", exported, data, "-n", 5).rows
    assert [item["id"] for item in found] == [f"T{item['row']}" for item in suggest(load(exported), USUAL + NEW, 5)]
    assert command("discover", exported, data).rows == discover(load(exported), USUAL + NEW)


@pytest.mark.parametrize("most_exact", [2000, 0])
def test_a_wrong_label_is_the_first_suspect(exported, monkeypatch, most_exact):
    monkeypatch.setattr(suspects, "_MOST_EXACT", most_exact)
    monkeypatch.setattr(suspects, "_SHORTLIST", 2)
    model = load(exported)
    model.add_examples(NEW[:5], ["music"] * 4 + ["food"])
    first = suspects_of(model._parts.store.memory.without_kinds("name"))[0]
    assert (first.row, first.suggested) == (16, ["music"])
