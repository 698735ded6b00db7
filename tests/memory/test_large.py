"""A large memory is searched through a short list, and weighs chunks by a sample."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from hf_retrieval_cls.inference import search
from hf_retrieval_cls.inference.readouts import Block, Kernel
from hf_retrieval_cls.inference.scorer import Scorer
from hf_retrieval_cls.memory.edits import assign_ids, chunk_weights, find_rows, remove
from hf_retrieval_cls.memory.memory import KernelSettings
from hf_retrieval_cls.memory.rows import Origin, Rows, Views
from hf_retrieval_cls.support import UsageError
from tests.memory.test_views import WIDTH, drawn, memory_of, unit_keys
from tests.support import instant, scores, tagged_rows, toy_rows


@pytest.fixture
def large(monkeypatch):
    """Makes any memory of over 100 rows a large one."""
    return lambda: monkeypatch.setattr("hf_retrieval_cls.memory.memory.MOST_EXACT_ROWS", 100)


def example_memory(seed, kind="vector", per_class=120):
    encoded, labels = drawn(per_class, seed, (1.0, 1.0, 1.0), classes=12)
    sources = np.random.default_rng(seed).choice(["person", "machine"], len(labels), p=[0.8, 0.2])
    memory = memory_of(encoded, labels, list(map(Origin, sources.tolist())))
    if kind == "no views":
        return replace(memory, kernel=KernelSettings(center=[5.0] * 3 * WIDTH, views=Views()))
    weights = dict.fromkeys(memory.kernel.views.weights, 0.1) | {kind: 0.7}
    return replace(memory, kernel=replace(memory.kernel, views=replace(memory.kernel.views, weights=weights)))


@pytest.mark.parametrize("kind", ["vector", "middle", "no views"])
@pytest.mark.parametrize("seed", range(3))
def test_a_short_list_that_has_the_nearest_rows_gives_the_exact_answer(large, seed, kind):
    memory = example_memory(seed, kind)
    queries, _ = drawn(1, 99, (1.0, 1.0, 1.0), classes=12)
    hidden = np.random.default_rng(seed).random((12, len(memory))) < 0.1
    blocks = (Block(queries), Block(queries, hidden))
    exact = [Kernel(3).logits(memory, block) for block in blocks]
    large()
    for block, expected in zip(blocks, exact, strict=True):
        found = Kernel(3).logits(replace(memory), block)
        assert np.isfinite(found.account.similarities).sum(1).max() < len(memory) / 2
        np.testing.assert_allclose(found.logits, expected.logits, atol=1e-3)
        np.testing.assert_allclose(found.familiarity, expected.familiarity, atol=1e-4)


def test_a_short_list_never_brings_a_hidden_row_back(large):
    large()
    memory, (queries, _) = example_memory(0), drawn(1, 99)
    kept = np.arange(0, len(memory), 40)
    hidden = np.ones((2, len(memory)), bool)
    hidden[:, kept] = False
    found = Kernel(3).logits(memory, Block(queries, hidden))
    assert set(np.isfinite(found.account.similarities).nonzero()[1]) == set(kept)


def test_explanations_are_exact_also_for_a_row_that_was_not_on_the_short_list(large, monkeypatch):
    large()
    monkeypatch.setattr(search, "_SPARE_ROWS", 0)
    encoded, labels = drawn(600, 0, (2.0, 2.0, 2.0))
    memory = memory_of(encoded, labels)
    queries, _ = drawn(2, 99, (2.0, 2.0, 2.0))
    cosines = unit_keys(queries, encoded) @ unit_keys(encoded, encoded).T
    for own, found in zip(cosines, Scorer(Kernel(3), memory).predictions(queries, explain=True), strict=True):
        assert [one.contribution for one in found.runner_up_neighbors] == [0, 0, 0]
        for neighbor in found.neighbors + found.runner_up_neighbors:
            assert neighbor.similarity == pytest.approx(own[neighbor.id], abs=1e-5)
        # The other class scores 0, so this one's score is the logit of the answer, over the sharpness of 10.
        assert found.score == pytest.approx(1 / (1 + np.exp(-10 * found.class_score)), abs=1e-6)


def test_chunks_are_weighed_by_a_sample_of_every_class_that_other_rows_do_not_move(large):
    memory = example_memory(0, "no views")
    telling = drawn(1, 99, (1.0, 1.0, 1.0), classes=12)[0].keys[:1]
    chunks = [np.concatenate([telling, drawn(1, 98)[0].keys])]
    large()
    sample = memory.for_weighing()
    assert list(map(len, sample.members)) == [4] * 12
    (weights,) = chunk_weights(memory, chunks, None)
    assert weights[0] > 0.7
    others = sorted({one.id for one in memory.examples} - {one.id for one in sample.examples})
    np.testing.assert_array_equal(chunk_weights(remove(memory, others[::2]), chunks, None)[0], weights)


@pytest.mark.parametrize("rows", [toy_rows(50), tagged_rows(150)], ids=["labels", "tags"])
@pytest.mark.parametrize("options", [{}, {"quality": None, "max_steps": 2}, {"views": ["vector"]}], ids=str)
def test_a_large_memory_is_fitted_measured_and_diagnosed_as_a_small_one_is(encoder, large, rows, options):
    exact = instant(encoder, rows, **options)
    large()
    model = instant(encoder, rows, **options)
    # Every row fits on the short list here, so only the arithmetic differs.
    assert model._parts.store.memory.is_large
    assert model.estimate["accuracy"] == pytest.approx(exact.estimate["accuracy"], abs=0.02)
    np.testing.assert_allclose(scores(model), scores(exact), atol=0.01)


def test_ids_compare_as_text():
    memory = example_memory(0, per_class=1).with_rows(range(5))
    ids = [7, "8", "07", -1, "a"]
    memory = memory.with_examples(replace(one, id=name) for one, name in zip(memory.examples, ids, strict=True))
    assert find_rows(memory, ["7", 8, "07", "-1", "a"]) == [0, 1, 2, 3, 4]
    for unknown in ("007", 7.0, "-0", None):
        with pytest.raises(UsageError, match="no example with id"):
            find_rows(memory, [unknown])
    with pytest.raises(UsageError, match="is taken"):
        assign_ids(memory, [8])


def test_versions_that_share_their_keys_never_change_each_other():
    generator = np.random.default_rng(0)

    def rows(count):
        keys = generator.normal(size=(count, 3)).astype(np.float32)
        arrays = {"keys": keys, "static_keys": np.zeros((count, 0), np.float32), "fingerprints": np.arange(count)}
        return Rows(arrays, (None,) * count, (None,) * count)

    first = rows(40)
    versions = [(first, first.keys.copy())]
    for _ in range(200):
        old, expected = versions[-1 if generator.random() < 0.8 else generator.integers(len(versions))]
        more = rows(generator.integers(3))
        versions.append((old + more, np.concatenate([expected, more.keys])))
    assert all(type(found.keys) is np.ndarray and np.array_equal(found.keys, keys) for found, keys in versions)
    assert sum(np.shares_memory(old.keys, new.keys) for (old, _), (new, _) in pairwise(versions)) > 100
