"""The memory of a copy without texts, from which none can be read back."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import count
from typing import TypeVar

import numpy as np

from ..memory.edits import with_next_revision, with_threshold
from ..memory.memory import Memory
from ..memory.rows import Example, Origin
from ..support import UsageError, logger
from .readouts import Readout

Hash = TypeVar("Hash", bound=Hashable)


def without_texts(readout: Readout, memory: Memory) -> Memory:
    """Leave out the texts, their words, and every hash but those by which a correction knows its own text."""
    copy = _without_hashes(memory)
    return _without_words(readout, memory, copy) if "words" in memory.rows.arrays else copy


def _without_hashes(memory: Memory) -> Memory:
    """Drop the texts. Numbers stand in for their hashes, so that copies of a text are still known to be copies."""
    corrections = [memory.examples[row] for row in memory.corrections]
    fingerprints = memory.rows.fingerprints.tolist()
    fingerprint_for = _stand_ins(fingerprints, {fingerprints[row] for row in memory.corrections}, count(1))
    digests = [example.digest or str(value) for example, value in zip(memory.examples, fingerprints, strict=True)]
    digest_for = _stand_ins(digests, {one.digest for one in corrections}, map("{:024x}".format, count(1)))
    draws = [example.origin.draw.partition("#")[2].partition(" ")[0] for example in memory.examples]
    draw_for = _stand_ins(draws, {""}, map(str, count(1)))

    def masked(example: Example, digest: str, draw: str) -> Example:
        origin = Origin(example.source, example.origin.draw.replace(f"#{draw}", f"#{draw_for[draw]}"))
        # A correction of the first format has no digest, and goes by its fingerprint.
        saved = example.digest if example.correction else digest_for[digest]
        return replace(example, text=None, text_pair=None, read=None, saved_digest=saved, origin=origin)

    def stand_ins(known: Iterable[int]) -> np.ndarray:
        return np.array([fingerprint_for[value] for value in known if value in fingerprint_for], np.int64)

    memory = memory.with_examples(map(masked, memory.examples, digests, draws))
    return replace(
        memory,
        rows=memory.rows.with_arrays(fingerprints=stand_ins(fingerprints)),
        used={use: stand_ins(known.tolist()) for use, known in memory.used.items()},
        purged=frozenset(),
    )


def _stand_ins(hashes: Iterable[Hash], kept: set[Hash | None] | set[Hash], numbers: Iterable[Hash]) -> dict[Hash, Hash]:
    free = (number for number in numbers if number not in kept)
    return {value: value if value in kept else next(free) for value in dict.fromkeys(hashes)}


def _without_words(readout: Readout, original: Memory, memory: Memory) -> Memory:
    """Drop the words view, whose bits spell a text out, and say what that changes."""
    views = memory.kernel.views
    weights = {name: weight for name, weight in views.weights.items() if name != "words"}
    views = replace(views, weights={name: weight / sum(weights.values()) for name, weight in weights.items()})
    arrays = {name: array for name, array in memory.rows.arrays.items() if name != "words"}
    # The new revision marks the old figures as stale, where they cannot be measured again.
    copy = with_threshold(with_next_revision(memory), memory.threshold)
    copy = replace(copy, rows=replace(memory.rows, arrays=arrays), kernel=replace(memory.kernel, views=views))
    try:
        from ..evaluation.remeasuring import measured_copy
    except UsageError:  # this is a saved model's own code, and the package is not installed
        effect = "It was not measured again, which takes hf_retrieval_cls, so its figures are marked as stale."
    else:
        copy, effect = measured_copy(readout, original, copy)
    logger.warning("A copy without texts has no words view, so it scores a little differently. %s", effect)
    return copy
