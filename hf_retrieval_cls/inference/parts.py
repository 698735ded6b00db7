"""The parts that every kind of model has, by which the rest of the package works with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..memory.history import MemoryStore
from ..memory.inputs import text_digest
from ..memory.rows import LabelSource
from ..support.errors import UsageError
from ..tokens.segmenter import Encoder
from .readout import Readout
from .scorer import Scorer

BLIND = "This model's predictions do not read the memory's labels (objective='none' or use_memory_labels=False)"


class CorpusTexts(Protocol):
    """A fusion model's corpus, as an erasure needs it."""

    @property
    def is_indexed(self) -> bool: ...

    def own_texts(self) -> list[str]: ...

    def erase(self, is_doomed: Callable[[str], bool]) -> None: ...


@dataclass(frozen=True)
class Parts:
    """A model as the rest of the package works with it."""

    encoder: Encoder
    readout: Readout
    store: MemoryStore
    corpus: CorpusTexts | None

    def scorer(self) -> Scorer:
        return Scorer(self.readout, self.store.memory)

    def fingerprints(self, texts: Sequence[str], pairs: Sequence[str | None]) -> np.ndarray:
        """Hash each text's tokens. An example keeps its own hash, since an earlier release read mail differently."""
        stored = self.store.memory.fingerprints_by_digest
        fresh = self.encoder.segmenter.fingerprints(texts, pairs).tolist()
        return np.array(list(map(stored.get, map(text_digest, texts, pairs), fresh)), np.int64)

    def check_reads_labels(self) -> None:
        if not self.readout.reads_labels:
            raise UsageError(f"{BLIND}, so relabelling would change nothing. Train again with the defaults.")

    def check_source(self, source: LabelSource) -> None:
        if source == "machine" and self.readout.needs_weights:
            raise UsageError("Machine labels need readout='kernel', which weighs them apart. Load the model with it.")
