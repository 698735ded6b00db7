"""What users can look up about a model: its classes, examples, threshold and estimate."""

import copy
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from ..memory.history import stale_threshold
from ..memory.labels import Label
from ..memory.memory import Memory, example_records
from ..support import JsonObject
from .scorer import Parts

if TYPE_CHECKING:
    from ..memory.report import Estimate


class Inspectable(ABC):
    """A model whose memory can be looked at. Nothing here changes it."""

    @property
    @abstractmethod
    def _parts(self) -> Parts:
        """The encoder, the readout and the store. All of this package uses them, and no program of a user may."""

    @property
    def labels(self) -> list[Label]:
        """The classes, in the order of the logits.

        Example:
            >>> model.labels
            ['Billing', 'Login']
        """
        return self._memory.labels

    @property
    def threshold(self) -> float | None:
        """The score under which `predict` abstains, or withholds a tag.

        Example:
            >>> model.threshold is None
            True
        """
        memory = self._memory
        return memory.least_score if memory.threshold else memory.space.default_threshold(memory.least_score)

    @property
    def threshold_is_stale(self) -> bool:
        """Whether the memory has been edited since the threshold was set. `reestimate` sets it again.

        Example:
            >>> model.set_threshold(0.6)
            >>> model.relabel(0, "Login")
            >>> model.threshold_is_stale
            True
        """
        return stale_threshold(self._memory) is not None

    @property
    def estimate(self) -> "Estimate | None":
        """The accuracy to expect, or None if it was not measured.

        `on` says what it is about: "checks" are the real traffic, which is usually worse than "examples". It has
        `accuracy`, its 95% `accuracy_interval`, `macro_f1`, `ece` (None where these were not the calibrated scores),
        the `rows` and the `method` that it comes from, and whether edits have made it `stale`. For tags, `accuracy`
        is the share of texts with exactly their tags, and `micro_f1` has a `micro_f1_interval`. With checks it also
        has the day of the `newest_check`. docs/checks.md describes its `answers` and `with_machine`.

        Example:
            >>> low, high = model.estimate["accuracy_interval"]
            >>> low <= model.estimate["accuracy"] <= high
            True
        """
        memory = self._memory
        if "estimate" not in memory.report:
            return None
        estimate = copy.deepcopy(memory.report["estimate"])
        if "answers" in memory.report:
            estimate["answers"] = memory.report["answers"].copy()
            if estimate.get("on") != "checks":  # a saved model may have a bound that no checks stand behind
                estimate["answers"]["precision_lower_bound"] = None
        return {"on": "examples", "stale": estimate.pop("revision") != memory.revision, **estimate}

    def examples(self) -> list[JsonObject]:
        """List the memory.

        Returns:
            Rows that `fit` can train on, with `id`, `text`, `label` or `labels`, and any `text_pair`. With checks or
            machine labels, each also has its `source`, and the `draw` that a check is from.

        Example:
            >>> model.examples()[0]
            {'id': 0, 'text': 'I was charged twice', 'label': 'Billing'}
        """
        memory = self._memory
        return example_records(memory, memory.own_examples)

    @property
    def _memory(self) -> Memory:
        return self._parts.store.memory
