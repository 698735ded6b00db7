import copy
import random
from datetime import UTC, datetime

import pytest

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.memory import history
from hf_retrieval_cls.storage.memory_files import read_history, read_memory, write_history, write_memory
from tests.memory.support import contents, new_classifier, random_edit


def through_files(classifier, folder):
    memory, entries = classifier.store.snapshot()
    write_memory(folder, memory)
    write_history(folder, entries)
    memory = read_memory(folder.joinpath)
    classifier.store.restore(memory, read_history(folder.joinpath, memory))


@pytest.mark.parametrize("seed", range(20))
def test_each_undo_gives_the_version_before_its_edit(tmp_path, seed):
    classifier, generator, versions = new_classifier(), random.Random(seed), []
    for step in range(40):
        if versions and generator.random() < 0.2:
            classifier.undo()
            assert contents(classifier.store.memory) == versions.pop()
        else:
            versions.append(contents(classifier.store.memory))
            random_edit(classifier, generator, step)
        if step % 10 == 9:
            through_files(classifier, tmp_path)
    while versions:
        classifier.undo()
        assert contents(classifier.store.memory) == versions.pop()
    with pytest.raises(UsageError, match="no edit to undo"):
        classifier.undo()


def test_the_entries():
    classifier, start = new_classifier(), datetime.now(UTC).replace(microsecond=0)
    classifier.add_examples(["piano", "drum"], "music", ids=["a", None])
    classifier.relabel("0", "MUSIC")
    classifier.remove_examples([1], purge=False)
    classifier.rename_class("music", "arts")
    classifier.merge_classes(["sport", "weather"], "outdoors")
    classifier.drop_class("Arts")
    classifier.set_threshold(0.5)
    entries = classifier.history()
    assert all(start <= datetime.fromisoformat(entry.pop("time")) <= datetime.now(UTC) for entry in entries)
    assert [entry.pop("id") for entry in entries] == [1, 2, 3, 4, 5, 6, 7]
    assert entries == [
        {"action": "add", "ids": ["a", 6], "labels": ["music"]},
        {"action": "relabel", "ids": [0], "labels": ["music"]},
        {"action": "remove", "ids": [1], "labels": ["food"]},
        {"action": "rename-class", "old": "music", "new": "arts"},
        {"action": "merge-classes", "labels": ["sport", "weather"], "into": "outdoors"},
        {"action": "drop-class", "label": "arts", "examples": 3},
        {"action": "threshold", "threshold": 0.5},
    ]
    assert "time" in classifier.history()[0]


def test_a_text_that_looks_like_a_record_stays_on_its_line(tmp_path):
    classifier, text = new_classifier(), 'a"}, {"id": 1}\n\u2028\x85'
    classifier.add_examples(text + "b", text + "c", text + "d", ids=text + "e")
    before = contents(classifier.store.memory)
    through_files(classifier, tmp_path)
    assert contents(classifier.store.memory) == before
    assert len((tmp_path / "memory_examples.jsonl").read_text(encoding="utf-8").splitlines()) == 7


def test_an_undone_id_is_not_given_out_again():
    classifier = new_classifier()
    assert classifier.add_examples("tea", "food") == [6]
    classifier.undo()
    assert classifier.add_examples("sun", "weather") == [7]


def test_the_bounds(monkeypatch):
    monkeypatch.setattr(history, "MAX_ENTRIES", 3)
    monkeypatch.setattr(history, "MAX_HELD_EXAMPLES", 2)
    classifier = new_classifier()
    for value in (0.1, 0.2, 0.3, 0.4):
        classifier.set_threshold(value)
    assert [entry["threshold"] for entry in classifier.history()] == [0.2, 0.3, 0.4]
    for ids, kept in [([0], 3), ([1], 3), ([2], 2), ([3, 4, 5], 1)]:
        classifier.remove_examples(ids, purge=False)
        assert len(classifier.history()) == kept


def test_going_back_pushes_out_no_edit_and_never_restores_one(monkeypatch):
    monkeypatch.setattr(history, "MAX_ENTRIES", 3)
    monkeypatch.setattr(history, "MAX_HELD_EXAMPLES", 1)
    classifier = new_classifier()
    start = classifier.examples()
    for texts in (["a"], ["b", "c"], ["d", "e"]):
        classifier.add_examples(texts, "food")
    assert [classifier.undo()["id"] for _ in range(3)] == [3, 2, 1] and classifier.examples() == start
    classifier.set_threshold(0.5)  # which leaves only a revert of the others
    assert [entry["id"] for entry in classifier.history()] == [6, 7] and classifier.undo()["id"] == 7
    with pytest.raises(UsageError, match="no edit to undo"):
        classifier.undo()


@pytest.mark.parametrize("seed", range(20))
def test_a_purged_text_is_in_no_file_and_no_earlier_version(tmp_path, seed):
    classifier, generator, versions = new_classifier(), random.Random(seed), []
    for step in range(15):
        versions.append([row for row in classifier.examples() if row["text"] != "bread"])
        random_edit(classifier, generator, step)
    classifier.remove_examples(1, purge=True)  # whether it is still there or was removed on the way
    through_files(classifier, tmp_path)
    assert not any(b"bread" in path.read_bytes() for path in tmp_path.iterdir())
    assert classifier.undo()["action"] == "purge"
    while versions:
        classifier.undo()
        assert classifier.examples() == versions.pop()


def test_a_purge_takes_removed_copies_of_the_text_and_names_those_that_stay(caplog):
    classifier = new_classifier()
    classifier.add_examples(["soup", "soup"], "food", ids=["gone", "stays"])
    classifier.remove_examples("gone", purge=False)
    classifier.remove_examples(0, purge=True)
    assert not history.removed_examples(classifier.store.snapshot()[1])
    assert "same text under the id 'stays'" in caplog.text
    with pytest.raises(UsageError, match="nor its history has the id '0'"):
        classifier.remove_examples(0, purge=True)


@pytest.mark.parametrize("seed", range(40))
def test_every_version_after_an_erasure_is_the_one_before_it_less_those_texts(seed):
    generator = random.Random(seed)
    classifier = new_classifier()
    for step in range(25):
        random_edit(classifier, generator, step)
    before = copy.deepcopy(classifier)
    phrase = generator.choice(["soup", "rain", "tea 1", "tea"])
    assert classifier.erase(phrase)["found"] and classifier.undo()["action"] == "purge"
    for left in range(25, -1, -1):
        assert classifier.examples() == [row for row in before.examples() if phrase not in row["text"]]
        assert classifier.labels == before.labels
        assert not left or classifier.undo() == before.undo()
