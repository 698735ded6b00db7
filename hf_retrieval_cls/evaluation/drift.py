"""Whether two samples of texts differ by more than chance, and which checks are therefore of the present traffic."""

from collections import Counter

import numpy as np

from ..memory.draws import draw_day, draw_name
from ..memory.memory import Memory
from ..memory.rows import Origin
from ..support import require

LEAST_CHECKS = 20
# Two samples of the same traffic are taken to differ at most this often.
FALSE_ALARMS = 0.05
# A check of traffic that differs from the earlier checks has a draw such as "2026-04-01 after 2026-03-03 #5f0c2a9d".
_AFTER = " after "


def p_values(hits: np.ndarray, size: int, other_hits: np.ndarray, other_size: int) -> np.ndarray:
    """Compare the shares of two samples, column by column, with Fisher's exact test on both sides."""
    hypergeom = require("scipy.stats", "scipy", "Comparing traffic with the checks").hypergeom
    urn = (size + other_size, hits + other_hits, size)
    return 2 * np.minimum(hypergeom.cdf(hits, *urn), hypergeom.sf(hits - 1, *urn))


def draw_after(day: str, older_day: str | None, name: str) -> str:
    """Name a check's draw. With the `older_day` of the newest check, it is of other traffic than those up to then."""
    return f"{day}{_AFTER}{older_day} #{name}" if older_day else f"{day} #{name}"


def unfinished_starts(memory: Memory, name: str) -> tuple[str | None, int]:
    """Return the day that this draw's checks come after, and their number, while they are too few to measure alone."""
    starts = Counter(_fresh_start(example.origin) for example in memory.examples if example.source == "check")
    for start, checks in reversed(starts.items()):
        if start and start[1] == name and checks < LEAST_CHECKS:
            return start[0], checks
    return None, 0


def of_present_traffic(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """Leave out the checks from before the traffic last changed, so that they do not dilute the later ones."""
    return _since_classes_changed(memory, _since_fresh_start(memory, rows))


def _fresh_start(origin: Origin) -> tuple[str, str] | None:
    _, is_marked, rest = origin.draw.partition(_AFTER)
    return (rest[:10], draw_name(origin)) if is_marked else None


def _since_fresh_start(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """Checks that are marked as of other traffic wait until they are enough, and then replace all before them."""
    starts = [_fresh_start(memory.examples[row].origin) for row in rows]
    sizes = Counter(starts)
    finished = [start for start, size in sizes.items() if start and size >= LEAST_CHECKS]
    first = starts.index(finished[-1]) if finished else 0
    counts = np.array([start is None or start in finished for start in starts], bool)
    return rows[first:][counts[first:]]


def _since_classes_changed(memory: Memory, rows: np.ndarray) -> np.ndarray:
    """Cut between two draws where people's labels before and after differ most clearly, if that is beyond chance."""
    origins = [memory.examples[row].origin for row in rows]
    order = sorted(range(len(rows)), key=lambda place: draw_day(origins[place]))
    draws = [(draw_day(origins[place]), draw_name(origins[place])) for place in order]
    sizes = Counter(draws)
    # Checks that come a few at a time make one draw a day.
    draws = [draw if sizes[draw] >= LEAST_CHECKS // 2 else (draw[0], "") for draw in draws]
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
