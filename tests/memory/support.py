"""A classifier of NumPy alone: letters make the keys, and the nearest examples vote."""

import zlib
from dataclasses import replace

import numpy as np

from hf_retrieval_cls.inference.classifier import Classifier
from hf_retrieval_cls.inference.readouts import Logits, Readout
from hf_retrieval_cls.inference.scorer import Parts
from hf_retrieval_cls.memory.edits import add
from hf_retrieval_cls.memory.history import MemoryStore
from hf_retrieval_cls.memory.memory import Memory
from hf_retrieval_cls.memory.rows import Coverage, Encoded
from hf_retrieval_cls.storage.manifest import Provenance
from hf_retrieval_cls.storage.memory_files import pack

ROWS = {"soup": "food", "bread": "food", "goal": "sport", "ball": "sport", "rain": "weather", "snow": "weather"}


class LetterEncoder:
    def encode(self, texts, text_pairs, batch_size=32, advance=None):
        size = len(texts)
        keys = np.array([[text.count(chr(97 + n)) for n in range(26)] for text in texts], np.float32).reshape(size, 26)
        arrays = {"keys": keys, "fingerprints": np.array([zlib.crc32(text.encode()) for text in texts], np.int64)}
        return Encoded(arrays, (None,) * size, tuple(texts), tuple(text_pairs), (Coverage(),) * size)


class VotingReadout(Readout):
    def logits(self, memory, block):
        votes = 0.01 + block.encoded.keys @ memory.rows.keys.T @ np.eye(len(memory.classes))[memory.targets]
        return Logits.of_one_vote(np.log(votes), np.zeros(len(votes)))


class LetterClassifier(Classifier):
    def __init__(self, memory, readout):
        self.store = MemoryStore(memory)
        self.readout = readout
        self.provenance = Provenance()

    @property
    def _parts(self):
        return Parts(LetterEncoder(), self.readout, self.store, corpus=None)


def new_classifier():
    memory = Memory.empty(["food", "sport", "weather"], 3, {"keys": 26}, {})
    classes = tuple(
        replace(old, name_key=key) for old, key in zip(memory.classes, np.eye(3, 26, dtype=np.float32), strict=True)
    )
    encoded, labels = LetterEncoder().encode(ROWS, [None] * 6), [(label,) for label in ROWS.values()]
    memory = add(replace(memory, classes=classes), encoded, labels, [None] * 6, correction=False)
    return LetterClassifier(memory, VotingReadout(3))


def contents(memory):
    """All but the counters, which an undo leaves as they are."""
    arrays = {name: array.tolist() for name, array in pack(memory)[2].items()}
    classes = [(item.name, item.outputs, item.was_emptied) for item in memory.classes]
    return memory.examples, arrays, classes, memory.threshold, memory.revision


def random_edit(target, generator, step):
    """One valid edit, of a model or a classifier."""
    rows = target.examples()
    labels = target.labels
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
    elif action == "drop" and len(labels) > 2 and any(row.get("label") != old for row in rows):
        target.drop_class(old)
    elif action == "threshold":
        target.set_threshold(generator.choice([None, generator.random()]))
    else:
        texts = [f"tea {step}", generator.choice(["soup today", "no rain"])]
        target.add_examples(texts, [label, other], None, ids=[None, f"T-{step}"])
