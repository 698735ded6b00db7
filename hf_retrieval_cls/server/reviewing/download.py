"""The inbox as a sheet: its own columns, the model's answers, and the labels that people have given."""

import io
from collections.abc import Iterator
from dataclasses import replace

from ...data.writing import write_table
from ...inference.scorer import Scorer
from ...review.pool import Pool
from ...review.sheets import PREDICTION_COLUMNS, WiderTable, label_cell, prediction_cells
from .answers import Answers
from .inbox import INHERITED_COLUMN, Inbox

_BLOCK = 1024


def sheet_of(inbox: Inbox, pool: Pool, scorer: Scorer, answers: Answers, suffix: str) -> bytes:
    """Write the sheet. Where the inbox is an earlier download, its added columns give way to the new ones."""
    places = range(len(inbox.rows))
    inherited = list(map(answers.inherited, places))
    *predicted, correction = PREDICTION_COLUMNS
    added = [*predicted, *[INHERITED_COLUMN] * any(inherited), correction]
    own_columns = [place for place in range(len(inbox.table.columns)) if place not in inbox.added_columns]
    wider = WiderTable.of(replace(inbox.table, columns=[inbox.table.columns[place] for place in own_columns]), added)

    def records() -> Iterator[dict[str, object]]:
        for start in places[::_BLOCK]:
            block = places[start : start + _BLOCK]
            for place, found in zip(block, scorer.predictions(pool.encoded.take(block), explain=True), strict=True):
                row = inbox.rows[place]
                cells = [row.cells[column] if column < len(row.cells) else None for column in own_columns]
                given = [inherited[place], answers.own(place)] if INHERITED_COLUMN in added else [answers.own(place)]
                labels = [example and label_cell(scorer.memory, example.labels) for example in given]
                yield wider.record(replace(row, cells=cells), [*prediction_cells(scorer.memory, found)[:-1], *labels])

    file = io.BytesIO()
    write_table(records(), dict(zip(wider.keys, wider.headers, strict=True)), suffix, file, inbox.table.separator)
    return file.getvalue()
