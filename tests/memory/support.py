"""A classifier of NumPy alone: letters make the keys, and the nearest examples vote."""

import zlib

import numpy as np

from hf_retrieval_cls.inference.classifier import Classifier
from hf_retrieval_cls.inference.readout import Encoded, Reading
from hf_retrieval_cls.memory.edits import add
from hf_retrieval_cls.memory.history import MemoryStore
from hf_retrieval_cls.memory.memory import Memory
from hf_retrieval_cls.storage.memory_files import pack

ROWS = {"soup": "food", "bread": "food", "goal": "sport", "ball": "sport", "rain": "weather", "snow": "weather"}


class LetterEncoder:
    def encode(self, texts, text_pairs, batch_size=32, advance=None):
        size = len(texts)
        keys = np.array([[text.count(chr(97 + n)) for n in range(26)] for text in texts], np.float32).reshape(size, 26)
        fingerprints = np.array([zlib.crc32(text.encode()) for text in texts], np.int64)
        flags = np.zeros(size, bool), np.ones(size, bool), np.zeros(size)
        return Encoded(
            list(texts), list(text_pairs), [None] * size, keys, np.zeros((size, 0), np.float32), fingerprints, *flags
        )


class VotingReadout:
    reads_labels = True

    def read(self, memory, encoded, *, explain):
        votes = 0.01 + encoded.keys @ memory.rows.keys.T @ np.eye(len(memory.classes))[memory.targets]
        return Reading(votes / votes.sum(1, keepdims=True), np.zeros(len(votes)), None)


def new_classifier():
    encoder, memory = LetterEncoder(), Memory.empty(["food", "sport", "weather"], 3, (26, 0), {})
    memory = memory.with_name_keys(np.eye(3, 26, dtype=np.float32))
    memory = add(memory, encoder.encode(ROWS, [None] * 6), list(ROWS.values()), [None] * 6, correction=False)
    return Classifier(encoder, VotingReadout(), MemoryStore(memory))


def contents(memory):
    """All but the counters, which an undo leaves as they are."""
    arrays = {name: array.tolist() for name, array in pack(memory).arrays.items()}
    classes = [(item.name, item.outputs) for item in memory.classes]
    return memory.examples, arrays, classes, memory.threshold, memory.revision


def random_edit(target, generator, step):
    """One valid edit, of a model or a classifier."""
    rows = target.examples()
    labels = target.labels if hasattr(target, "labels") else target.store.memory.labels
    ids = [row["id"] for row in generator.sample(rows, min(2, max(0, len(rows) - 2)))]
    old, other = generator.sample(labels, 2)
    label = generator.choice([old, f"new{step}"])
    action = generator.choice(["add", "add", "relabel", "remove", "rename", "merge", "drop", "threshold"])
    if action == "relabel" and ids:
        target.relabel(ids, label)
    elif action == "remove" and ids:
        target.remove_examples(ids, purge=False)
    elif action == "rename":
        target.rename_class(old, f"renamed{step}")
    elif action == "merge" and len(labels) > 2:
        target.merge_classes([old, other], label)
    elif action == "drop" and len(labels) > 2 and any(row["label"] != old for row in rows):
        target.drop_class(old)
    elif action == "threshold":
        target.set_threshold(generator.choice([None, generator.random()]))
    else:
        texts = [f"tea {step}", generator.choice(["soup today", "no rain"])]
        target.add_examples(texts, [label, other], None, ids=[None, f"T-{step}"])
