"""Rows of which a model does not read enough."""

from dataclasses import dataclass

from ..core.errors import listed
from ..core.labels import label_key
from ..core.segmenter import Segmenter
from ..data.examples import Examples
from ..data.rows import Row

_BLOCK = 1024


@dataclass(frozen=True)
class ReadingFaults:
    truncated: list[bool]
    alike: list[list[Row]]  # different texts with different labels, which come to the same tokens

    def notes(self, examples: Examples, limit: int) -> list[str]:
        notes = []
        if cut := [row.number for row, is_cut in zip(examples.rows, self.truncated, strict=True) if is_cut]:
            notes.append(
                f"{len(cut):,} of {len(examples):,} rows are longer than the model reads ({limit:,} tokens at most), "
                f"and were cut: {examples.unit} {listed(cut)}."
            )
        if self.alike:
            groups = "; ".join(listed((row.number for row in rows), 6) for rows in self.alike[:5])
            notes.append(
                f"The model cannot tell apart {sum(map(len, self.alike)):,} rows that have different labels, since "
                f"they differ only in what it cuts off or has no tokens for: {examples.unit} {groups}."
            )
        return notes


def reading_faults(segmenter: Segmenter, examples: Examples) -> ReadingFaults:
    truncated: list[bool] = []
    groups: dict[int, list[Row]] = {}
    for start in range(0, len(examples), _BLOCK):
        rows = examples.rows[start : start + _BLOCK]
        for row, found in zip(rows, segmenter.read([r.text for r in rows], [r.text_pair for r in rows]), strict=True):
            truncated.append(found.truncated)
            groups.setdefault(found.whole.fingerprint(), []).append(row)
    return ReadingFaults(truncated, list(filter(_differ, groups.values())))


def _differ(rows: list[Row]) -> bool:
    return (
        len({frozenset(row.labels) for row in rows}) > 1
        and len({label_key((row.text, row.text_pair)) for row in rows}) > 1
    )
