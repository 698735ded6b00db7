import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer
from sklearn.utils import estimator_checks

from hf_retrieval_cls import RetrievalClassifier
from tests.support import tagged_rows, toy_rows

X, Y = (np.array([row[name] for row in toy_rows(8)]) for name in ("text", "label"))
# scikit-learn's other checks make up numeric features.
CHECKS = [
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_no_attributes_set_in_init",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_parameters_default_constructible",
    "check_get_params_invariance",
    "check_set_params",
    "check_mixin_order",
    "check_estimators_unfitted",
    "check_requires_y_none",
]
# These too, once the numbers are spelled as texts.
CHECKS_ON_NUMBERS = [
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_fit_score_takes_y",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_estimators_pickle",
    "check_pipeline_consistency",
    "check_classifiers_one_label",
    "check_classifiers_regression_target",
    "check_supervised_y_2d",
    "check_supervised_y_no_nan",
    "check_classifiers_multilabel_output_format_predict",
    "check_classifiers_multilabel_representation_invariance",
]


@pytest.fixture
def estimator(encoder):
    return RetrievalClassifier("instant", encoder=encoder, options={"head": "prototype"})


@pytest.mark.parametrize("name", CHECKS)
def test_scikit_learn_s_checks(estimator, name):
    getattr(estimator_checks, name)("RetrievalClassifier", estimator)


@pytest.mark.parametrize("name", CHECKS_ON_NUMBERS)
def test_its_checks_that_make_up_numbers(estimator, monkeypatch, name):
    def spelled(table):
        return [" ".join(f"{number:.2f}" for number in np.ravel(row)[:4]) for row in table], [None] * len(table)

    monkeypatch.setattr("hf_retrieval_cls.estimator._columns", spelled)
    getattr(estimator_checks, name)("RetrievalClassifier", estimator)


@pytest.mark.parametrize("shape", [list, np.array, lambda x: pd.Series(x, index=range(100, 124)), pd.DataFrame])
def test_any_shape_of_texts_gives_the_same(estimator, shape):
    expected = clone(estimator).fit(X, Y).predict_proba(X)
    assert (estimator.fit(shape(X), pd.Series(Y)).predict_proba(shape(X)) == expected).all()
    assert estimator.classes_.tolist() == ["food", "sport", "weather"] and estimator.score(X, Y) > 0.8


@pytest.mark.parametrize("classes", [[10, 9, 2], ["b", "A", "a"], [2.0, 1.0, 0.0], ["x, y", "x", "y"]])
def test_classes_keep_their_own_values_and_order(estimator, classes):
    y = np.repeat(classes, 8)
    estimator.fit(X, y)
    assert estimator.classes_.tolist() == sorted(classes) and (estimator.predict(X) == y).mean() > 0.8


def test_pipelines_searches_and_pickles(estimator):
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    steps = make_pipeline(FunctionTransformer(np.char.lower), estimator)
    assert cross_val_score(steps, np.char.upper(X), Y, cv=2, error_score="raise").mean() > 0.4
    grid = {"options": [{"head": "prototype", "pooling": mode} for mode in ("mean", "max")]}
    search = GridSearchCV(estimator, grid, cv=2, scoring="neg_log_loss", error_score="raise").fit(X, Y)
    assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()


def test_an_indicator_matrix_with_a_tag_that_no_row_has(estimator):
    rows = tagged_rows()
    texts = [row["text"] for row in rows]
    matrix = MultiLabelBinarizer(classes=["food", "music", "sport", "weather"]).fit_transform(
        row["labels"] for row in rows
    )
    predicted = estimator.fit(texts, matrix).predict(texts)
    assert (predicted == matrix).mean() > 0.85 and not estimator.predict_proba(texts)[:, 1].any()


def test_fitting_leaves_the_splits_of_a_shuffle_alone(encoder):
    rows = toy_rows(6)
    texts, y = [row["text"] for row in rows], [row["label"] for row in rows]
    estimator = RetrievalClassifier("instant", encoder=encoder, random_state=np.random.RandomState(0))
    found = cross_validate(
        estimator, texts, y, cv=ShuffleSplit(6, test_size=5), return_indices=True, error_score="raise"
    )
    assert len({tuple(split) for split in found["indices"]["test"]}) == 6
