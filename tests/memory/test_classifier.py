import json
import random

import numpy as np
import pandas
import pytest

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.memory.labels import label_key
from hf_retrieval_cls.storage.memory_files import pack
from tests.memory.support import new_classifier, random_edit

ODD_VALUES = ["", " ", "Bug \ud83d", "x" * 1001, None, pandas.NA, 1.5, True, b"a", {}, ["a"], "food", "new", 0, 99]


def predict(classifier, texts, pairs=None):
    return classifier.predict(texts, pairs)


@pytest.mark.parametrize("seed", range(10))
def test_an_edit_fails_with_a_usage_error_and_changes_nothing_or_can_be_saved(seed):
    classifier, generator, failed = new_classifier(), random.Random(seed), set()

    def odd():
        return generator.choice([*ODD_VALUES, generator.sample(ODD_VALUES, 2)])

    edits = {
        "add": lambda: classifier.add_examples(
            generator.choice([["a", "b"], odd()]), odd(), ids=generator.choice([None, odd()])
        ),
        "relabel": lambda: classifier.relabel(odd(), odd()),
        "remove": lambda: classifier.remove_examples(odd(), purge=False),
        "purge": lambda: classifier.remove_examples(odd(), purge=True),
        "rename": lambda: classifier.rename_class(odd(), odd()),
        "merge": lambda: classifier.merge_classes(odd(), odd()),
        "drop": lambda: classifier.drop_class(odd()),
        "threshold": lambda: classifier.set_threshold(odd()),
    }
    for step in range(150):
        if step % 10 == 0:
            random_edit(classifier, generator, step)
        before, name = classifier.store.snapshot(), generator.choice(list(edits))
        try:
            edits[name]()
        except UsageError:
            failed.add(name)
            assert classifier.store.snapshot() is before
        else:
            json.dumps([classifier.examples(), classifier.history()], ensure_ascii=False).encode()
            assert json.loads(pack(classifier.store.memory)[0])["classes"]
    assert failed == set(edits)


def test_blank_and_missing_texts_get_no_label():
    texts = ["soup", "", " \n", None, float("nan"), pandas.NA]
    for given in (texts, pandas.Series(texts), np.array(texts, dtype=object)):
        found = predict(new_classifier(), given)
        assert [(p.label, p.blank) for p in found] == [("food", False)] + [(None, True)] * 5
    assert {name for name, value in found[1].to_dict().items() if value is not None} == {"blank", "abstained"}
    with pytest.raises(UsageError, match=r"texts\[0\] is blank"):
        new_classifier().add_examples([pandas.NA], "food")


def test_numpy_values_are_taken_as_plain_ones():
    classifier = new_classifier()
    classifier.relabel(np.int64(0), np.int64(2))
    assert classifier.add_examples(np.array(["tea"]), np.array([2.0]), ids=np.array([40])) == [40]
    classifier.set_threshold(np.float32(0.5))
    classifier.remove_examples(np.int32(1), purge=False)
    classifier.rename_class(np.int64(2), np.str_("two"))
    assert json.loads(json.dumps(classifier.history()))[0] | {"time": 0} == {
        "id": 1,
        "time": 0,
        "action": "relabel",
        "ids": [0],
        "labels": [2],
    }
    assert [row["label"] for row in classifier.examples()].count("two") == 2


@pytest.mark.parametrize(("first", "second", "stored"), [(True, 1, "1"), (0, False, "False")])
def test_a_number_and_a_truth_value_are_two_classes(first, second, stored):
    classifier = new_classifier()
    classifier.add_examples(["tea", "sun"], [first, second])
    assert [repr(p.label) for p in predict(classifier, ["tea", "sun"])] == [repr(first), repr(stored)]
    assert len(predict(classifier, "tea")[0].scores) == 5


def test_a_whole_number_is_one_class_with_or_without_its_decimal():
    classifier = new_classifier()
    classifier.add_examples(["a", "b", "c", "d"], ["1.0", 1, "1", "01"])
    assert classifier.store.memory.labels[3:] == ["1.0", "01"]
    assert label_key("1.10") != label_key("1.1") and label_key("v1.0") != label_key("v1")


def test_a_new_class_that_looks_like_a_slip_is_named(caplog):
    classifier = new_classifier()
    classifier.add_examples(["a", "b"], ["Card arrival", "music"])
    assert [record.levelname for record in caplog.records] == ["INFO", "INFO"]
    classifier.relabel(0, "card arival")
    assert "New class: 'card arival'. Did you mean 'Card arrival'?" in caplog.text


def test_a_text_is_read_as_a_file_would_give_it():
    classifier = new_classifier()
    classifier.add_examples(" cafe\u0301\r\nsoup ", "music")
    assert classifier.examples()[-1]["text"] == "café\nsoup"
    assert [p.score for p in predict(classifier, ["café\nsoup\n", "cafe\u0301\rsoup"])] == [1, 1]


def test_a_prediction_as_a_dict_and_as_one_line():
    classifier = new_classifier()
    (prediction,) = predict(classifier, "soup")
    # "soup" shares 4 letters with itself, 1 with "goal" and 2 with "snow".
    assert repr(prediction) == f"Prediction(label='food', score={4.01 / 7.03:.3f}, runner_up='weather')"
    values = json.loads(json.dumps(prediction.to_dict()))
    assert values["scores"] == prediction.scores and values["neighbors"] == [] and values["abstained"] is False
    classifier.set_threshold(0.9)
    assert repr(predict(classifier, "soup")[0]).startswith("Prediction(label=None, score=0.570, best_label='food'")
