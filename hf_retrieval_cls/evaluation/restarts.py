"""Which checks are of the present traffic. Older ones leave the figures, so that they do not dilute the later ones."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from ..memory.draws import COLLECTED_INBOX, draw_day, draw_name, restart_number
from ..memory.memory import Memory
from ..memory.rows import Example
from .drift import FALSE_ALARMS, LEAST_CHECKS, p_values
from .held_out import was_shaped_by


class Restart(NamedTuple):
    """The checks that began anew when the traffic last changed. They replace the earlier ones once they are enough."""

    number: int = 0  # 0 if there has been none
    checks: tuple[Example, ...] = ()
    is_measured: bool = True  # the model's figures have taken in enough of them

    @classmethod
    def latest(cls, memory: Memory) -> Self:
        checks = _checks(memory)
        number = max((restart_number(check.origin) for check in checks), default=0)
        if not number:
            return cls()
        members = tuple(checks[place] for place in _members(checks, number))
        revision = memory.report.get("estimate", {}).get("revision", 0)
        # A check's `correction` is the number of the edit that labelled it.
        measured = [restart_number(check.origin) for check in members if check.correction <= revision]
        return cls(number, members, len(measured) >= LEAST_CHECKS and number in measured)

    def waits_for(self, name: str) -> bool:
        """Say whether it is unfinished, and was last checking the inbox of this name."""
        return not self.is_measured and draw_name(self.checks[-1].origin) == name

    def number_for(self, name: str, digests: Collection[str], is_withdrawn: bool) -> int:
        """Return the restart that a new check of an inbox belongs to, or 0 if it joins the checks in force."""
        if self.waits_for(name):
            return self.number
        if not is_withdrawn:
            return 0
        # Another inbox carries on only if it is the same table grown, or too small for a restart of its own.
        is_same_table = 2 * sum(check.digest in digests for check in self.checks) > len(self.checks)
        carries_on = not self.is_measured and (is_same_table or len(digests) < LEAST_CHECKS)
        return self.number if carries_on else self.number + 1


def checks_lacking(memory: Memory, name: str, digests: Collection[str]) -> int:
    """Count the further checks of an inbox that it takes to replace the figures."""
    restart = Restart.latest(memory)
    if restart.number_for(name, digests, is_withdrawn=True) == restart.number:
        return max(0, LEAST_CHECKS - len(restart.checks))
    earlier = sum(draw_name(check.origin) == name != COLLECTED_INBOX for check in _checks(memory))
    return max(1, LEAST_CHECKS - earlier)


def unseen_checks(memory: Memory) -> np.ndarray:
    """Return the rows of the checks whose texts the encoder did not learn from."""
    rows = np.flatnonzero(memory.sources == "check")
    return rows[~was_shaped_by(memory, memory.rows.fingerprints[rows])]


def of_present_traffic(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """Return those of these checks' rows that are not from before the traffic last changed."""
    return _since_classes_changed(memory, _since_restart(memory, rows))


def _checks(memory: Memory) -> list[Example]:
    return [memory.examples[row] for row in unseen_checks(memory)]


def _members(checks: list[Example], number: int) -> list[int]:
    """Return the places of a restart's checks. An inbox that has come back brings those that it had before."""
    own = {place for place, check in enumerate(checks) if restart_number(check.origin) == number}
    names = {draw_name(checks[place].origin) for place in own} - {COLLECTED_INBOX}
    return [place for place in range(max(own) + 1) if place in own or draw_name(checks[place].origin) in names]


def _since_restart(memory: Memory, rows: np.ndarray) -> np.ndarray:
    checks = [memory.examples[row] for row in rows]
    numbers = np.array([restart_number(check.origin) for check in checks], int)
    for number in sorted(set(numbers.tolist()) - {0}, reverse=True):
        members = _members(checks, number)
        if len(members) >= LEAST_CHECKS:
            # Until the restart had its checks, any other was still of the earlier traffic.
            finish = max(members[LEAST_CHECKS - 1], np.flatnonzero(numbers == number)[0])
            later = np.flatnonzero((numbers == 0) & (np.arange(len(rows)) > finish))
            return rows[np.union1d(members, later)]
    return rows[numbers == 0]


def _since_classes_changed(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """Cut between two draws where people's labels before and after differ most clearly, if that is beyond chance."""
    origins = [memory.examples[row].origin for row in rows]
    order = sorted(range(len(rows)), key=lambda place: draw_day(origins[place]))
    draws = [(draw_day(origins[place]), draw_name(origins[place])) for place in order]
    sizes = Counter(draws)
    answers = {(draw, memory.examples[row].labels) for draw, row in zip(draws, rows[order], strict=True)}
    kinds = Counter(draw for draw, _ in answers)
    # Checks that come a few at a time, or class by class, are a sample only together. They make one draw a day.
    draws = [draw if sizes[draw] >= LEAST_CHECKS // 2 and kinds[draw] > 1 else (draw[0], "") for draw in draws]
    first_places = {draw: place for place, draw in reversed(list(enumerate(draws)))}
    cuts = [place for place in first_places.values() if 0 < place <= len(rows) - LEAST_CHECKS]
    if not cuts:
        return rows

    labels = memory.has_label[rows[order]]
    labels = labels[:, labels.any(0)]
    chances = [
        p_values(labels[:cut].sum(0), cut, labels[cut:].sum(0), len(rows) - cut).min(initial=1.0) for cut in cuts
    ]
    if min(chances) * len(cuts) * max(1, labels.shape[1]) >= FALSE_ALARMS:
        return rows
    return np.sort(rows[order[cuts[int(np.argmin(chances))] :]])
