import numpy as np

from hf_retrieval_cls.memory.edits import add
from hf_retrieval_cls.memory.memory import Memory
from hf_retrieval_cls.review.audit import similar_labels
from hf_retrieval_cls.review.suspects import suspects_of
from tests.memory.support import LetterEncoder


def test_similar_label_names():
    names = ["card_lost", "Lost card", "refund", "refunds", "shipping", "shiping", "tier 1", "tier 2", "in", "on"]
    assert similar_labels(names) == [["card_lost", "Lost card"], ["refund", "refunds"], ["shipping", "shiping"]]


def test_only_the_wrong_labels_have_negative_margins():
    truth = np.arange(600) % 4  # more rows than one block
    keys, labels = np.eye(26)[truth] + 0.05 * np.random.default_rng(0).normal(size=(600, 26)), truth.copy()
    labels[[3, 590]] = (labels[[3, 590]] + 1) % 4
    encoded = LetterEncoder().encode([str(n) for n in range(600)], [None] * 600).with_arrays(keys=keys)
    found = suspects_of(
        add(
            Memory.empty(range(4), 0, {"keys": 26}, {}),
            encoded,
            labels[:, None].tolist(),
            [None] * 600,
            correction=False,
        )
    )
    assert {suspect.row: suspect.suggested for suspect in found} == {3: [3], 590: [2]}
    assert all((truth[one.neighbors] == truth[one.row]).all() and one.row not in one.neighbors for one in found)
