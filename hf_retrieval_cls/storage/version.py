"""The name of a model's version, as the server and a Parquet output give it."""

import zlib
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple, Self

from ..memory.memory import Memory
from ..support import json_text

if TYPE_CHECKING:
    from ..loading import Model


class Version(NamedTuple):
    """Names a model as it is at one moment. To a client it is one string."""

    origin: str  # the model's line
    last_entry_id: int
    figures: str  # a checksum of the calibration and the threshold, which measuring changes without an entry

    @classmethod
    def of(cls, model: "Model", memory: Memory | None = None) -> Self:
        """Name the model as it is now, or else with this version of its memory."""
        memory = model._parts.store.memory if memory is None else memory
        estimate = memory.report.get("estimate", {})
        figures = [asdict(memory.calibration), memory.least_score, estimate.get("revision"), "answers" in memory.report]
        checksum = f"{zlib.crc32(json_text(figures).encode()):08x}"
        return cls(model.provenance.origin[:8], memory.last_entry_id, checksum)

    def __str__(self) -> str:
        return ".".join(map(str, self))
