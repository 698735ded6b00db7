"""The statistics of measuring, against values that are worked out in another way."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, matthews_corrcoef

from hf_retrieval_cls.evaluation import thresholds
from hf_retrieval_cls.evaluation.held_out import minimize
from hf_retrieval_cls.evaluation.outcomes import LabelOutcomes, TagOutcomes


@pytest.mark.parametrize("right", [0, 1, 7, 12])
def test_the_interval_of_a_share(right):
    expected = list(stats.binomtest(right, 12).proportion_ci())
    assert thresholds.binomial_interval(right, 12) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("target", [0.001, 0.3, 0.9, 0.999])
def test_the_mistakes_that_a_test_allows(target):
    kept = np.arange(1, 3001)
    allowed = thresholds.allowed_mistakes(kept, target, 0.08)
    assert (stats.binom.cdf(allowed, kept, 1 - target) <= 0.08).all()
    assert (stats.binom.cdf(allowed + 1, kept, 1 - target) > 0.08).all()


def test_the_search_follows_a_narrow_valley_and_keeps_its_limits():
    def valley(point):
        return 10 * (point[0] - 2 * point[1]) ** 2 + (point[1] - 0.7) ** 2

    assert minimize(valley, [3, 3]) == pytest.approx([1.4, 0.7], abs=0.02)
    assert minimize(lambda point: point[0], [3]) == pytest.approx([-3], abs=0.01)
    assert minimize(lambda point: (point[0] + 2.7) ** 2, [3]) == pytest.approx([-2.7], abs=0.01)


def test_the_metrics():
    generator = np.random.default_rng(0)
    gold = generator.choice([0, 1, 2, 5], 80)
    predicted = np.where(generator.random(80) < 0.6, gold, generator.integers(4, size=80))
    found = LabelOutcomes(gold, predicted, np.ones(80)).metrics()
    assert found["macro_f1"] == pytest.approx(f1_score(gold, predicted, average="macro"))
    assert found["matthews_correlation"] == pytest.approx(matthews_corrcoef(gold, predicted))


def f1_interval(gold, predicted):
    return TagOutcomes(gold, predicted, predicted.astype(float)).intervals()["micro_f1_interval"]


def test_six_flawless_rows_of_tags_prove_no_more_than_six_of_labels():
    gold = np.eye(3, dtype=bool)[[0, 1, 2, 0, 1, 2]]
    assert f1_interval(gold, gold) == pytest.approx([0.025 ** (1 / 6), 1.0], abs=0.03)


def test_the_interval_of_micro_f1_covers_on_six_rows():
    generator = np.random.default_rng(0)
    gold = generator.random((1800, 5)) < 0.3
    predicted = gold ^ (generator.random(gold.shape) < 0.04)
    true = f1_score(gold, predicted, average="micro")
    intervals = np.array([f1_interval(gold[start::300], predicted[start::300]) for start in range(300)])
    assert ((intervals[:, 0] <= true) & (true <= intervals[:, 1])).mean() >= 0.95
