"""Keys of several views, the evidence that weighs them, and the kernel over them."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize

from hf_retrieval_cls.encoding.hashing import word_bits
from hf_retrieval_cls.evaluation.held_out import score_held_out, without_copies
from hf_retrieval_cls.inference import readouts as kernel
from hf_retrieval_cls.inference.readouts import Block, Kernel
from hf_retrieval_cls.inference.scorer import Scorer
from hf_retrieval_cls.memory.edits import add
from hf_retrieval_cls.memory.memory import KernelSettings, Memory
from hf_retrieval_cls.memory.rows import Coverage, Encoded, Origin, Views, standardised
from hf_retrieval_cls.training.weighing import log_evidence, weighed, with_weights

WIDTH = 40
VIEWS = Views(
    {"vector": 0.5, "upper": 0.2, "middle": 0.1, "words": 0.2}, dict.fromkeys(("vector", "upper", "middle"), WIDTH)
)


def drawn(per_class, seed, signal=(0.0, 0.0, 0.0), classes=2):
    """Rows whose three dense views tell the classes apart by so much each, around a large common direction."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(range(classes), per_class)
    centers = np.random.default_rng(0).normal(size=(classes, 3 * WIDTH)) * np.repeat(signal, WIDTH)
    keys = (5 + centers[labels] + generator.normal(size=(len(labels), 3 * WIDTH))).astype(np.float32)
    words = word_bits([generator.integers(50, size=8).tolist() for _ in labels])
    size = len(labels)
    arrays = {"keys": keys, "words": words, "fingerprints": generator.integers(2**60, size=size)}
    return Encoded(arrays, (None,) * size, ("text",) * size, (None,) * size, (Coverage(),) * size), labels


def memory_of(encoded, labels, origins=()):
    memory = Memory.empty(sorted(set(labels.tolist())), 0, {"keys": WIDTH}, {})
    settings = KernelSettings(views=standardised(VIEWS, encoded.keys))
    memory = replace(memory, rows=encoded.take([]).as_rows([]), kernel=settings)
    return add(
        memory, encoded, [(label,) for label in labels.tolist()], [None] * len(labels), origins, correction=False
    )


def unit_keys(encoded, fitted_on):
    """The joined keys, spelled out as the docs describe them."""
    parts = []
    for start, name in zip(range(0, 3 * WIDTH, WIDTH), VIEWS.widths, strict=True):
        own, known = (part.keys[:, start : start + WIDTH] for part in (encoded, fitted_on))
        scaled = (own - known.mean(0)) / (known.std(0) + 0.3 * known.std(0).mean())
        parts.append(math.sqrt(VIEWS.weights[name]) * normalize(scaled))
    bits = np.unpackbits(encoded.arrays["words"].view(np.uint8), axis=1)
    return np.hstack([*parts, math.sqrt(VIEWS.weights["words"]) * normalize(bits)])


def logits_of(memory, encoded, hidden=None):
    return Kernel(3).logits(memory, Block(encoded, hidden)).logits[:, 0]


def test_the_words_of_a_text_are_its_tokens_and_their_pairs():
    # Each has three tokens and two pairs. They share the tokens 7 and 8, and the pair (7, 8).
    words = word_bits([[7, 8, 9], [5, 7, 8], [8, 7, 8, 7], []])
    keys = Views({"vector": 0.0, "words": 1.0}, {"vector": 1}).joined(
        {"keys": np.ones((4, 1), np.float32), "words": words}
    )
    assert keys.cosines(keys)[0] == pytest.approx([1, 3 / 5, 3 / math.sqrt(5 * 4), 0])


@pytest.mark.parametrize("retrieved", [None, 20])
def test_the_scores_are_those_of_scikit_learn_on_the_joined_keys(monkeypatch, retrieved):
    if retrieved:
        monkeypatch.setattr(kernel, "_WHOLE_MEMORY", 0)
        monkeypatch.setattr(kernel, "FEW_CLASSES", 0)
        monkeypatch.setattr("hf_retrieval_cls.memory.labels.OneLabel.retrieved", retrieved)
    encoded, labels = drawn(40, 1, (0.3, 0.3, 0.3))
    query, _ = drawn(1, 2)
    keys, asked = unit_keys(encoded, encoded), unit_keys(query, encoded)[0]
    assert np.linalg.norm(keys, axis=1) == pytest.approx(1, abs=1e-5)
    rows = np.argsort(-keys @ asked)[:retrieved]
    # On unit keys, exp(a.b - 1) is the radial kernel with gamma 1/2.
    theirs = KernelRidge(alpha=0.3, kernel="rbf", gamma=0.5).fit(keys[rows], np.eye(2)[labels[rows]]).predict([asked])
    assert logits_of(memory_of(encoded, labels), query)[0] == pytest.approx(10 * theirs[0], abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_hiding_rows_from_the_whole_memory_is_removing_them(seed):
    encoded, labels = drawn(10, seed, (0.3, 0.3, 0.3), classes=3)
    generator = np.random.default_rng(seed)
    origins = [Origin(source) for source in generator.choice(["person", "machine"], 30).tolist()]
    memory = memory_of(encoded, labels, origins)
    queries, _ = drawn(2, 99)
    hidden = generator.random((4, 30)) < 0.2
    for index, found in enumerate(logits_of(memory, queries, hidden)):
        without = memory.with_rows(np.flatnonzero(~hidden[index]))
        assert found == pytest.approx(logits_of(without, queries.take([index]))[0], abs=1e-3)


def test_the_evidence_is_a_normal_likelihood_at_its_best_scale_and_noise():
    encoded, labels = drawn(6, 1, (0.5, 0, 0))
    signs = labels - 0.5

    def likelihood(cosines):
        kernel = np.exp(cosines.astype(float) - 1)
        return max(at_noise(kernel, least - np.linalg.eigvalsh(kernel)[0]) for least in np.geomspace(0.01, 3, 12))

    def at_noise(kernel, noise):
        covariance = kernel + noise * np.eye(12)
        return -minimize_scalar(lambda log: -multivariate_normal.logpdf(signs, cov=math.exp(log) * covariance)).fun

    first, second = (normalize(part - 5.0) for part in (encoded.keys[:, :WIDTH], encoded.keys[:, -WIDTH:]))
    first, second = first @ first.T, second @ second.T
    has_label = np.eye(2, dtype=bool)[labels]
    lead = log_evidence(first, has_label) - log_evidence(second, has_label)
    assert lead > 1 and lead == pytest.approx(likelihood(first) - likelihood(second), abs=1e-3)


@pytest.mark.parametrize(("signal", "kept"), [((1, 0, 0), {"vector"}), ((0, 1, 0), {"vector", "upper"})])
def test_the_view_that_tells_the_classes_apart_gets_the_weight_and_idle_layers_go(signal, kept):
    memory = memory_of(*drawn(20, 3, signal, classes=5))
    weights, _ = weighed(memory)
    assert set(weights) == kept | {"words"} and sum(weights.values()) == pytest.approx(1)
    assert weights[list(VIEWS.widths)[signal.index(1)]] > 0.8 and weights["words"] > 0.045
    assert len(with_weights(memory.kernel.views, weights).means) == WIDTH * len(kept)


def test_keys_that_set_every_text_apart_and_are_always_right_beat_clumps_that_are_not():
    labels = np.repeat(range(4), 15)
    apart = np.where(labels[:, None] == labels, 0.1, 0.0) + 0.9 * np.eye(60)
    clumps = np.where(np.arange(60) % 5 == 0, (labels + 1) % 4, labels)  # a fifth lies in another class's clump
    has_label = np.eye(4, dtype=bool)[labels]
    assert log_evidence(apart, has_label) > log_evidence((clumps[:, None] == clumps) * 1.0, has_label)


def test_an_estimate_from_five_shots_is_not_dragged_down_by_the_centring():
    signal = (0.15, 0.15, 0.15)
    evened, plain, true = [], [], []
    for seed in range(40):
        encoded, labels = drawn(5, seed + 1, signal)
        memory = memory_of(encoded, labels)
        held = score_held_out(Scorer(Kernel(3), memory), encoded, labels, np.arange(10))
        evened.append(held.outcomes(memory.calibration).correct.mean())
        for row in range(10):
            without = without_copies(memory, encoded.fingerprints[[row]])
            plain.append(logits_of(without, encoded.take([row])).argmax() == labels[row])
        others, gold = drawn(50, seed + 100, signal)
        true.append((logits_of(memory, others).argmax(1) == gold).mean())
    assert np.mean(plain) < np.mean(true) - 0.1 and np.mean(evened) == pytest.approx(np.mean(true), abs=0.05)
