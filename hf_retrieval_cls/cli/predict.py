"""`retrieval-cls predict`."""

import argparse
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

from ..data.columns import Columns
from ..data.examples import Row, open_rows
from ..data.options import ReadOptions
from ..model.errors import logger
from .flags import add_command, add_reading, given
from .models import load_model
from .output import check_output, write_rows

_CHUNK = 2048


def register(commands: argparse.Action) -> None:
    parser = add_command(commands, "predict", "classify texts: one JSON line per row", run)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA", help="a data file, a .txt file with one text per line, or a folder")
    parser.add_argument("--explain", action="store_true", help="add the neighbors, and those of the runner-up")
    parser.add_argument("--output", metavar="F", help="a .jsonl, .json, .csv, .tsv or .xlsx file instead of stdout")
    parser.add_argument("--batch-size", type=int, default=32, metavar="N")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.data)
    table, columns, rows = open_rows(args.data, ReadOptions(**given(args)), labelled=False, split="test")

    from tqdm.auto import tqdm

    from ..training.processes import divided, is_main_process, join_processes

    model = load_model(args.model, join_processes().device)
    if columns.pair is None and any(model._state().text_pairs):
        logger.warning("The model was trained on pairs, and %s has no pair column. See --pair-column.", table.name)
    names = _field_names(columns, args.explain)
    counts: Counter[str] = Counter()

    def classify(share: Sequence[Row]) -> list[dict[str, Any]]:
        filled = [row for row in share if row.text]
        method = model.explain if args.explain else model.predict
        found = iter(
            method([row.text for row in filled], [row.text_pair for row in filled], batch_size=args.batch_size)
        )
        return [_record(row, next(found) if row.text else None, names) for row in share]

    def records() -> Iterator[dict[str, Any]]:
        with tqdm(desc="Predicting", unit="row", disable=None if is_main_process() else True, leave=False) as bar:
            while chunk := list(islice(rows, _CHUNK)):
                for row, record in zip(chunk, (r for share in divided(classify, chunk) for r in share), strict=True):
                    _count(counts, record, table.place(row.number))
                    yield record
                bar.update(len(chunk))

    if is_main_process():
        write_rows(records(), names, args.output, args.stdout)
    else:
        deque(records(), maxlen=0)
    logger.info(
        "%d rows: %d truncated to %d tokens, %d unfamiliar, %d abstained on, %d blank.",
        *(counts["rows"], counts["truncated"], model.config.max_length),
        *(counts[name] for name in ("unfamiliar", "abstained", "blank")),
    )


def _field_names(columns: Columns, explain: bool) -> list[str]:
    names = ["id", "text"] if columns.id else ["text"]
    if columns.pair:
        names.append("text_pair")
    names += ["label", "score", "best_label", "unfamiliar", "truncated"]
    if explain:
        names += ["neighbors", "runner_up", "runner_up_neighbors"]
    return names


def _record(row: Row, prediction: object, names: list[str]) -> dict[str, Any]:
    record = {name: getattr(row if name in ("id", "text", "text_pair") else prediction, name, None) for name in names}
    for name in ("neighbors", "runner_up_neighbors"):
        if neighbors := record.get(name):
            record[name] = [
                {key: value for key, value in asdict(neighbor).items() if key != "text_pair" or value}
                for neighbor in neighbors
            ]
    return record


def _count(counts: Counter[str], record: dict[str, Any], place: str) -> None:
    blank = not record["text"]
    counts.update(
        rows=1,
        blank=blank,
        abstained=record["label"] is None and not blank,
        truncated=bool(record["truncated"]),
        unfamiliar=bool(record["unfamiliar"]),
    )
    if blank and counts["blank"] <= 20:
        logger.warning("%s has a blank text, so its label is null.", place)
