"""The parts that every kind of model has, by which the rest of the package works with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..memory.history import MemoryStore
from ..memory.rows import LabelSource
from ..support.errors import UsageError, quote_values
from ..support.log import logger
from ..tokens.segmenter import Encoder
from .readout import Readout
from .scorer import Scorer

BLIND = "This model's predictions do not read the memory's labels (objective='none' or use_memory_labels=False)"


@dataclass(frozen=True)
class Parts:
    """A model as the rest of the package works with it."""

    encoder: Encoder
    readout: Readout
    store: MemoryStore
    has_corpus: bool

    def scorer(self) -> Scorer:
        return Scorer(self.readout, self.store.memory)

    def check_reads_labels(self) -> None:
        if not self.readout.reads_labels:
            raise UsageError(f"{BLIND}, so relabelling would change nothing. Train again with the defaults.")

    def check_source(self, source: LabelSource) -> None:
        if source == "machine" and self.readout.needs_weights:
            raise UsageError("Machine labels need readout='kernel', which weighs them apart. Load the model with it.")

    def purge(self, ids: Sequence[object]) -> list[str]:
        """Erase examples for good. Log, and return, a note on each place that may still hold their texts."""
        notes = []
        if copies := self.store.purge(ids):
            notes.append(f"The memory has the same text under the id {quote_values(other.id for other in copies)} too.")
        if self.has_corpus:
            notes.append("The corpus may hold the same texts. `set_corpus` replaces it.")
        for note in notes:
            logger.warning("%s", note)
        return notes
