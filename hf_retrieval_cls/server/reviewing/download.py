"""The inbox as a sheet: its own columns, the model's answers, and the labels that people have given."""

import io
from collections.abc import Iterator
from dataclasses import replace

from ...data.uploads import INHERITED_COLUMN, SAVED_COLUMN, without_positions
from ...data.writing import write_table
from ...inference.scorer import Scorer
from ...review.pool import Pool
from ...review.sheets import PREDICTION_COLUMNS, WiderTable, label_cell, prediction_cells
from ...support import JsonObject
from .answers import Answers
from .inbox import Inbox

_BLOCK = 1024


def sheet_of(inbox: Inbox, pool: Pool, scorer: Scorer, answers: Answers, suffix: str) -> bytes:
    """Write the sheet. Where the inbox is an earlier download, its added columns give way to the new ones."""
    places = range(len(inbox.rows))
    own = list(map(answers.own, places))
    inherited = list(map(answers.inherited, places))
    *predicted, correction = PREDICTION_COLUMNS
    given = {INHERITED_COLUMN: inherited} if any(inherited) else {}
    # Each answer stands twice, so that an upload can tell it from a correction that was typed later.
    given |= {SAVED_COLUMN: own, correction: own}
    table = replace(inbox.table, columns=without_positions(inbox.table.columns, inbox.added_columns))
    cells = inbox.own_cells()
    # Rows of one text get ids, by which they keep their answers however the sheet is sorted or cut.
    ids = [] if inbox.has_id_column else list(map(answers.made_up_id, places))
    named = {"id": ids} if any(ids) else {}
    wider = WiderTable.of(table, [*named, *predicted, *given])

    def records() -> Iterator[JsonObject]:
        for start in places[::_BLOCK]:
            block = places[start : start + _BLOCK]
            for place, found in zip(block, scorer.predictions(pool.encoded.take(block), explain=True), strict=True):
                examples = [column[place] for column in given.values()]
                labels = [example and label_cell(scorer.memory, example.labels) for example in examples]
                guess = prediction_cells(scorer.memory, found)[: len(predicted)]
                added = [*(column[place] for column in named.values()), *guess, *labels]
                yield wider.record(replace(inbox.rows[place], cells=cells[place]), added)

    file = io.BytesIO()
    write_table(records(), dict(zip(wider.keys, wider.headers, strict=True)), suffix, file, inbox.table.separator)
    return file.getvalue()
