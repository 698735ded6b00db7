"""The kernel readout, on keys that are given by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hf_retrieval_cls.inference.readouts import Block, Kernel
from hf_retrieval_cls.inference.scorer import Scorer
from hf_retrieval_cls.memory.edits import add
from hf_retrieval_cls.memory.memory import KernelSettings, Memory
from tests.memory.support import LetterClassifier, LetterEncoder


def memory_of(texts, labels, **settings):
    memory = Memory.empty(sorted(set(labels)), 0, {"keys": 26}, {})
    memory = add(memory, encoded(texts), [(label,) for label in labels], [None] * len(texts), correction=False)
    return replace(memory, kernel=KernelSettings(**settings))


def encoded(texts):
    return LetterEncoder().encode(texts, [None] * len(texts))


def explain(memory, text):
    return LetterClassifier(memory, Kernel(3)).explain(text)


def logits_of(memory, texts):
    return Kernel(3).logits(memory, Block(texts)).logits[0, 0]


def random_rows(count, seed=0):
    generator = np.random.default_rng(seed)
    texts = list(dict.fromkeys("".join(generator.choice(list("abcdefgh"), 12)) for _ in range(count)))
    return texts, [max("abc", key=text.count) for text in texts]


def test_two_examples_by_hand():
    # "a" and "b" are at right angles, so K is [[1, 1/e], [1/e, 1]] and k("a") is (1, 1/e). By Cramer's rule:
    diagonal, off = 1.5, math.exp(-1)
    own, other = np.array([diagonal - off * off, diagonal * off - off]) / (diagonal**2 - off**2)
    found = explain(memory_of(["a", "b"], ["x", "y"], ridge=0.5), "aa")
    assert found.neighbors[0].contribution == pytest.approx(own)
    assert found.runner_up_neighbors[0].contribution == pytest.approx(other)
    assert found.score == pytest.approx(1 / (1 + math.exp(10 * (other - own))))


@pytest.mark.parametrize("balance", [0.0, 0.5])
def test_the_scores_are_those_of_scikit_learn_on_the_nearest(balance):
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.preprocessing import normalize

    texts, labels = random_rows(200)
    memory, query = memory_of(texts, labels, ridge=0.2, balance=balance), encoded(["aaabbcdefghhhhh"]).keys * 1.0
    query[0, :8] += np.linspace(0, 0.1, 8)  # no ties among the nearest
    units = normalize(memory.rows.keys)
    nearest = np.argsort(-units @ query[0])[:64]
    # Between unit vectors, exp(a.b - 1) is the RBF kernel with gamma 1/2.
    ridge = KernelRidge(alpha=0.2, kernel="rbf", gamma=0.5).fit(units[nearest], np.eye(3)[memory.targets[nearest]])
    counts = np.bincount(memory.targets)
    expected = ridge.predict(normalize(query))[0] * (counts.mean() / counts) ** balance
    assert logits_of(memory, encoded(["a"]).with_arrays(keys=query)) / 10 == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_contributions_add_up_to_the_class_s_score(seed):
    memory, (text,) = memory_of(*random_rows(150)), random_rows(1, seed + 1)[0]
    found, logits = explain(memory, text), logits_of(memory, encoded([text]))
    total = sum(neighbor.contribution for neighbor in found.neighbors) + sum(found.unlisted.values())
    assert total == pytest.approx(logits.max() / 10) == found.class_score and found.unlisted["examples"] != 0
    assert {neighbor.label for neighbor in found.neighbors} == {found.label}
    assert sum(neighbor.weight for neighbor in found.neighbors) == pytest.approx(1)
    assert sum(neighbor.weight * neighbor.score for neighbor in found.neighbors) == pytest.approx(found.score)


def test_only_retrieved_examples_have_a_say():
    texts, labels = random_rows(150)
    similarities = encoded(texts).keys[:, 0] / np.linalg.norm(encoded(texts).keys, axis=1)
    before = explain(memory_of(texts, labels), "aaaaaaab").scores
    for row, matters in ((similarities.argmin(), False), (similarities.argmax(), True)):
        changed = [*texts[:row], "xyz", *texts[row + 1 :]]
        assert (explain(memory_of(changed, labels), "aaaaaaab").scores != pytest.approx(before, abs=1e-7)) == matters


def test_leaving_one_out_equals_removing_the_row_and_its_copies():
    texts, labels = random_rows(30)
    texts, labels = [*texts, texts[0]], [*labels, labels[0]]
    ((_, left_out),) = Scorer(Kernel(3), memory_of(texts, labels)).logits(encoded(texts[:1]), leave_out=True)
    smaller = memory_of(texts[1:-1], labels[1:-1])
    assert left_out.logits[0, 0] == pytest.approx(logits_of(smaller, encoded(texts[:1])), abs=1e-4)
    assert left_out.familiarity[0] == pytest.approx(explain(smaller, texts[0]).familiarity, abs=1e-5)
