"""Taking back one edit among many."""

import random

import pytest

from hf_retrieval_cls import UsageError
from tests.memory.support import contents, new_classifier, random_edit
from tests.memory.test_history import through_files


def labels_of(classifier):
    return {row["text"]: row["label"] for row in classifier.examples()}


def last_id(classifier):
    return classifier.history()[-1]["id"]


def test_an_earlier_edit_goes_and_the_later_ones_stay():
    classifier = new_classifier()
    start = labels_of(classifier)
    classifier.relabel(0, "sport")
    classifier.remove_examples(2)
    classifier.add_examples("piano", "music")
    classifier.rename_class("sport", "games")
    entry = classifier.revert(2)
    assert entry | {"time": 0} == {"id": 5, "time": 0, "action": "revert", "reverted": 2, "of": "remove", "ids": [2]}
    assert labels_of(classifier) == start | {"soup": "games", "goal": "games", "ball": "games", "piano": "music"}
    for entry_id in (1, 3, 4):
        classifier.revert(entry_id)
    assert list(labels_of(classifier).items()) == list(start.items())
    assert classifier.labels == ["food", "sport", "weather"] and len(classifier.history()) == 8


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda c: c.add_examples("tea", "food"), lambda c: c.relabel(6, "sport")),
        (lambda c: c.relabel(0, "sport"), lambda c: c.remove_examples(0)),
        (lambda c: c.remove_examples(0), lambda c: c.add_examples("soup", "sport")),
        (lambda c: c.remove_examples(0), lambda c: c.add_examples("tea", "sport", ids=0)),
        (lambda c: c.remove_examples(0), lambda c: c.drop_class("food")),
        (lambda c: c.add_examples("drum", "music"), lambda c: c.rename_class("music", "art")),
        (lambda c: c.rename_class("food", "meals"), lambda c: c.add_examples("tea", "food")),
        (lambda c: c.drop_class("food"), lambda c: c.rename_class("sport", "Food")),
        (lambda c: c.merge_classes(["food", "sport"], "fun"), lambda c: c.add_examples("tea", "fun")),
        (lambda c: c.add_examples("drum", "music"), lambda c: c.set_threshold(0.4, label="music")),
        (lambda c: c.set_threshold(0.3), lambda c: c.set_threshold(0.6)),
    ],
)
def test_a_later_edit_that_depends_on_it_is_named_until_that_is_reverted(first, second):
    classifier = new_classifier()
    start = labels_of(classifier), classifier.labels, classifier.threshold
    first(classifier)
    second(classifier)
    classifier.relabel(5, "weather")
    before = contents(classifier.store.memory)
    with pytest.raises(UsageError, match=r"Edit 1 cannot be taken back, since edit 2 \(.* depends on it"):
        classifier.revert(1)
    assert contents(classifier.store.memory) == before
    classifier.revert(2)
    classifier.revert(1)
    assert (labels_of(classifier), classifier.labels, classifier.threshold) == start


@pytest.mark.parametrize(
    ("edits", "refused", "named"),
    [
        ([("drop_class", "food"), ("revert", 1), ("add_examples", "tea", "food")], 2, 3),
        ([("remove_examples", 2), ("merge_classes", "sport", "food"), ("revert", 1)], 2, 3),
        ([("merge_classes", "sport", "food"), ("remove_examples", 2), ("revert", 1)], 2, 3),
        ([("remove_examples", 2), ("drop_class", "sport"), ("rename_class", "weather", "sport")], 1, 2),
    ],
)
def test_no_example_ends_up_in_another_class_than_was_meant(edits, refused, named):
    classifier = new_classifier()
    for method, *arguments in edits:
        getattr(classifier, method)(*arguments)
    with pytest.raises(UsageError, match=f"since edit {named} "):
        classifier.revert(refused)


def test_a_merge_is_split_although_one_of_its_examples_has_been_withdrawn():
    classifier = new_classifier()
    start = labels_of(classifier)
    classifier.add_examples("team", "sport")
    classifier.merge_classes("sport", "food")
    classifier.revert(1), classifier.revert(2)
    assert labels_of(classifier) == start


def test_a_class_that_others_have_kept_does_not_come_back_twice():
    classifier = new_classifier()
    classifier.add_examples("piano", "music")
    classifier.revert(1), classifier.revert(2)
    classifier.add_examples("drum", "music")
    classifier.revert(3), classifier.revert(2)
    assert classifier.labels.count("music") == 1 and labels_of(classifier)["piano"] == "music"


def test_a_removal_whose_text_was_purged_under_another_id_names_the_purge():
    classifier = new_classifier()
    classifier.remove_examples(0)
    classifier.add_examples("soup", "food")
    classifier.remove_examples(6, purge=True)
    with pytest.raises(UsageError, match=r"since edit 3 \(Erased"):
        classifier.revert(1)


def test_a_new_class_stays_where_others_have_filled_it():
    classifier = new_classifier()
    classifier.add_examples("piano", "music")
    classifier.add_examples("drum", "music")
    classifier.revert(1)
    assert "piano" not in labels_of(classifier) and labels_of(classifier)["drum"] == "music"


def test_a_merge_is_split_with_its_head_outputs():
    classifier = new_classifier()
    start = contents(classifier.store.memory)[2]
    classifier.merge_classes("sport", "food")
    classifier.add_examples("tea", "food")
    assert classifier.revert(1)["out_of"] == "food"
    assert contents(classifier.store.memory)[2] == start
    assert [labels_of(classifier)[text] for text in ("goal", "tea")] == ["sport", "food"]


def test_a_class_s_threshold_comes_back():
    classifier = new_classifier()
    classifier.set_threshold(0.4, label="food")
    classifier.set_threshold(0.8, label="food")
    classifier.set_threshold(0.2)
    classifier.revert(2)
    assert (classifier.store.memory.class_thresholds.tolist(), classifier.threshold) == ([0.4, 0, 0], 0.2)


def test_what_cannot_be_reverted_says_why():
    classifier = new_classifier()
    classifier.add_examples("my secret", "food")
    classifier.relabel(0, "sport")
    classifier.revert(2)
    classifier.remove_examples(6, purge=True)
    for entry_id, words in [(1, "since edit 4"), (2, "already, by edit 3"), (4, "for good"), (9, "no edit 9")]:
        with pytest.raises(UsageError, match=words):
            classifier.revert(entry_id)


@pytest.mark.parametrize("seed", range(40))
def test_reverts_among_random_edits_can_be_reverted_and_undone(tmp_path, seed):
    classifier, generator, versions = new_classifier(), random.Random(seed), []
    for step in range(40):
        before = contents(classifier.store.memory)
        if not versions or generator.random() < 0.5:
            random_edit(classifier, generator, step)
            versions.append(before)
            continue
        try:
            classifier.revert(generator.choice(classifier.history()[-8:])["id"])
        except UsageError as error:
            assert "taken back" in str(error) and contents(classifier.store.memory) == before
            continue
        versions.append(before)
        classifier.predict("soup")
        ids = [example.id for example in classifier.store.memory.examples]
        assert len(set(ids)) == len(ids) and len(set(classifier.labels)) == len(classifier.labels)
        if generator.random() < 0.4:
            versions.append(contents(classifier.store.memory))
            classifier.revert(last_id(classifier))
            assert contents(classifier.store.memory) == before
    through_files(classifier, tmp_path)
    while versions:
        classifier.undo()
        assert contents(classifier.store.memory) == versions.pop()


@pytest.mark.parametrize("seed", range(20))
def test_reverting_every_edit_from_the_newest_gives_the_examples_of_the_start(seed):
    classifier, generator = new_classifier(), random.Random(seed)
    start = classifier.examples(), classifier.labels, classifier.threshold
    for step in range(15):
        random_edit(classifier, generator, step)
    for entry in reversed(classifier.history()):
        classifier.revert(entry["id"])
    assert (classifier.examples(), classifier.labels, classifier.threshold) == start
