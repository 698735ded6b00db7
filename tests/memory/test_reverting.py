"""Taking back one edit among many."""

import random
import re
import weakref
from contextvars import copy_context

import pytest

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.memory.history import EDITOR
from hf_retrieval_cls.memory.timeline import Timeline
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
        (lambda c: c.merge_classes(["food", "sport"], "fun"), lambda c: c.add_examples("tea", "food")),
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
        ([("merge_classes", "sport", "food"), ("remove_examples", 2), ("revert", 1), ("drop_class", "sport")], 2, 4),
        ([("remove_examples", 2), ("drop_class", "sport"), ("rename_class", "weather", "sport")], 1, 2),
    ],
)
def test_no_example_ends_up_in_another_class_than_was_meant(edits, refused, named):
    classifier = new_classifier()
    for method, *arguments in edits:
        getattr(classifier, method)(*arguments)
    with pytest.raises(UsageError, match=f"since edit {named} "):
        classifier.revert(refused)


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
@pytest.mark.parametrize("merges_first", [False, True])
@pytest.mark.parametrize("name", [0, 2])
@pytest.mark.parametrize("method", ["remove_examples", "relabel"])
def test_an_example_s_edit_and_a_merge_go_in_either_order(method, name, merges_first, order):
    classifier = new_classifier()
    start = labels_of(classifier)
    edits = [(method, name, *(["weather"] if method == "relabel" else [])), ("merge_classes", "sport", "food")]
    for edit, *arguments in edits[:: -1 if merges_first else 1]:
        getattr(classifier, edit)(*arguments)
    classifier.add_examples("sun", "weather")
    for entry_id in order:
        classifier.revert(entry_id)
    assert labels_of(classifier) == start | {"sun": "weather"}


@pytest.mark.parametrize("has_later_edit", [False, True])
def test_a_new_class_goes_with_the_last_of_its_examples(has_later_edit):
    classifier = new_classifier()
    classifier.add_examples("piano", "music")
    classifier.add_examples("drum", "music")
    if has_later_edit:
        classifier.relabel(0, "sport")
    classifier.revert(1), classifier.revert(2)
    assert classifier.labels == ["food", "sport", "weather"]


def test_an_undo_names_both_people_and_can_be_taken_back():
    classifier = new_classifier()
    classifier.relabel(1, "weather")
    copy_context().run(lambda: (EDITOR.set("Ana"), classifier.relabel(0, "sport")))
    undone = copy_context().run(lambda: (EDITOR.set("Ben"), classifier.undo())[1])
    assert (undone["id"], undone["by"], labels_of(classifier)["soup"]) == (2, "Ana", "food")
    assert classifier.history()[-1].items() >= {"id": 3, "reverted": 2, "by": "Ben", "made_by": "Ana"}.items()
    assert classifier.undo()["id"] == 1
    classifier.revert(3)
    assert [labels_of(classifier)[text] for text in ("soup", "bread")] == ["sport", "food"]
    assert classifier.undo()["id"] == 2
    with pytest.raises(UsageError, match="no edit to undo"):
        classifier.undo()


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


class Recorder:
    """Passes edits on to a classifier, and notes each under the id of its entry, with the ids that it gave out."""

    def __init__(self, classifier):
        self.classifier = classifier
        self.calls = {}

    def __getattr__(self, name):
        if name in ("labels", "examples"):
            return getattr(self.classifier, name)

        def call(*arguments, **options):
            ids = getattr(self.classifier, name)(*arguments, **options)
            self.calls[last_id(self.classifier)] = (name, arguments, options | ({"ids": ids} if ids else {}))

        return call


def state(classifier):
    """What a user can see, but for the order of the classes and the examples."""
    (prediction,) = classifier.predict("a bowl of soup in the rain")
    scores = {label: round(score, 6) for label, score in prediction.scores.items()}
    return {row["id"]: (row["text"], row["label"]) for row in classifier.examples()}, scores, classifier.threshold


def replayed(calls):
    """Make these edits on a new classifier. That shares no code with reverting."""
    classifier = new_classifier()
    try:
        for name, arguments, options in calls:
            getattr(classifier, name)(*arguments, **options)
        return state(classifier)
    except UsageError:
        return None


def subjects(entry):
    """What two edits cannot both decide: an example, the shape of a class, or the threshold."""
    if entry["action"] == "threshold":
        return {"threshold"}
    if "ids" in entry:
        return {("example", name) for name in entry["ids"]}
    names = [entry.get(field) for field in ("old", "new", "into", "label")] + entry.get("labels", [])
    return {("class", name) for name in names if name}


@pytest.mark.parametrize("seed", range(300))
def test_random_edits_go_in_any_order_unless_two_truly_conflict(seed):
    classifier, generator = new_classifier(), random.Random(seed)
    first = contents(classifier.store.memory), classifier.predict("soup")
    recorder = Recorder(classifier)
    for step in range(generator.randint(2, 8)):
        random_edit(recorder, generator, step)
    calls = recorder.calls
    entries = {entry["id"]: entry for entry in classifier.history()}
    while calls:
        entry_id = generator.choice(list(calls))
        others = [call for other, call in calls.items() if other != entry_id]
        before = state(classifier)
        # An edit that could as well have been the last is independent of the later ones.
        is_independent = replayed([*others, calls[entry_id]]) == replayed(calls.values()) == before
        try:
            classifier.revert(entry_id)
        except UsageError as error:
            later = error.entry
            assert entry_id < later["id"] and later["id"] in calls and state(classifier) == before
            is_shared = subjects(entries[entry_id]) & subjects(later) or was_answered(classifier, entry_id, later["id"])
            assert is_shared or not is_independent
        else:
            del calls[entry_id]
            if is_independent and (expected := replayed(others)):
                assert state(classifier)[0] == expected[0] and state(classifier)[2] == expected[2]
    assert (contents(classifier.store.memory), classifier.predict("soup")) == first


def was_answered(classifier, earlier_id, later_id):
    """Say whether the later edit labelled a text that the earlier one had removed."""
    timeline = Timeline(*classifier.store.snapshot())
    earlier, later = (timeline.changes(timeline.history[entry_id - 1]) for entry_id in (earlier_id, later_id))
    removed = {change.before.text for change in earlier if not change.after}
    return any(change.after.text in removed for change in later if change.after)


@pytest.mark.parametrize("seed", range(100))
def test_whatever_was_reverted_and_restored_undoing_all_gives_the_first_scores(tmp_path, seed):
    classifier, generator = new_classifier(), random.Random(seed)
    first = state(classifier)
    for step in range(40):
        before = state(classifier)
        if not step or generator.random() < 0.4:
            random_edit(classifier, generator, step)
            continue
        try:
            classifier.revert(generator.choice(classifier.history()[-10:])["id"])
        except UsageError as error:
            assert re.search("taken back|at least two classes|has no class", str(error))
            assert state(classifier) == before
            continue
        ids = [example.id for example in classifier.store.memory.examples]
        assert len(set(ids)) == len(ids) and len(set(classifier.labels)) == len(classifier.labels)
        assert {row["label"] for row in classifier.examples()} <= set(classifier.labels)
        if generator.random() < 0.3:
            classifier.revert(last_id(classifier))
            assert state(classifier) == before
    through_files(classifier, tmp_path)
    with pytest.raises(UsageError, match="no edit to undo"):
        while True:
            classifier.undo()
    assert state(classifier) == first


def test_descriptions_conflict_only_with_those_of_their_class_and_with_its_merge():
    classifier = new_classifier()
    classifier.merge_classes("sport", "food")
    for described in ({"food": "tea"}, {"food": "cake"}, {"weather": "wind"}):
        classifier.describe_classes(described)
    classifier.revert(3)
    with pytest.raises(UsageError, match="since edit 2 "):
        classifier.revert(1)


def test_a_renaming_to_the_same_name_leaves_undo_working():
    classifier = new_classifier()
    classifier.rename_class("food", "meals"), classifier.rename_class("meals", "meals")
    with pytest.raises(UsageError, match="since edit 2 "):
        classifier.revert(1)
    classifier.undo(), classifier.undo()
    assert classifier.labels == ["food", "sport", "weather"]


def test_a_machine_s_label_does_not_come_back_beside_itself():
    classifier = new_classifier()
    classifier.add_examples("tea", "food", source="machine"), classifier.undo()
    classifier.add_examples("tea", "food", source="machine")
    with pytest.raises(UsageError, match=r"since edit 3 .* stands in the way"):
        classifier.revert(2)


def test_a_timeline_is_freed_without_the_garbage_collector():
    classifier = new_classifier()
    classifier.relabel(0, "sport")
    timeline = Timeline(*classifier.store.snapshot())
    assert timeline.changes(timeline.history[0])
    reference = weakref.ref(timeline)
    del timeline
    assert reference() is None
