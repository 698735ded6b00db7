"""Labels that come as tags: in repeated columns, as Jira writes them, or in lists, as labelling tools do."""

from collections.abc import Sequence

from ..core.errors import UsageError, listed
from ..core.labels import Label, clean_label, label_key


def only_tag(cells: Sequence[object], place: str, column: str) -> Label | None:
    """The one label in a row's cells of the label column, or None when they are blank."""
    tags = row_tags(cells, place)
    if len(tags) > 1:
        fix = f"give --label-column {column + '#1'!r} for the first" if len(cells) > 1 else "change --label-column"
        raise UsageError(f"{place} has {len(tags)} labels: {listed(tags)}. Keep one label per example, or {fix}.")
    return tags[0] if tags else None


def row_tags(cells: Sequence[object], place: str) -> list[Label]:
    tags: dict[str, Label] = {}
    for cell in cells:
        # Label Studio's JSON-MIN wraps a multiple choice.
        values = cell.get("choices", cell) if isinstance(cell, dict) else cell
        for value in values if isinstance(values, list | tuple | set) else [values]:
            if (tag := clean_label(value, place)) is not None:
                tags.setdefault(label_key(tag), tag)
    return list(tags.values())
