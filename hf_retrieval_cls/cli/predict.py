"""`retrieval-cls predict`."""

import argparse
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from ..core.errors import logger
from ..core.formats import JsonObject
from ..data.columns import Columns
from ..data.options import ReadOptions
from ..data.rows import Row, open_rows
from .flags import Commands, add_command, add_reading, given
from .models import load_model
from .output import check_output, write_rows

_CHUNK = 2048


def register(commands: Commands) -> None:
    parser = add_command(commands, "predict", "classify texts: one JSON line per row", run)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA", help="a data file, a .txt file with one text per line, or a folder")
    parser.add_argument("--explain", action="store_true", help="add the neighbors, and those of the runner-up")
    parser.add_argument("--at-least-one", action=argparse.BooleanOptionalAction, help="give every text a tag")
    parser.add_argument("--output", metavar="F", help="a .jsonl, .json, .csv, .tsv or .xlsx file instead of stdout")
    parser.add_argument("--batch-size", type=int, default=32, metavar="N")
    add_reading(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, args.data)
    table, columns, rows = open_rows(args.data, ReadOptions(**given(args)), labelled=False, split="test")

    from tqdm.auto import tqdm

    from ..core.classifier import stale_threshold
    from ..training.processes import is_main_process, join_processes, map_across_processes

    model = load_model(args.model).to(join_processes().device)
    if columns.pair is None and any(model.parts.store.memory.text_pairs):
        logger.warning("The model was trained on pairs, and %s has no pair column. See --pair-column.", table.name)
    if note := stale_threshold(model.parts.store.memory):
        logger.warning("%s", note)
    names = _field_names(columns, args.explain, model.config.multi_label)
    counts: Counter[str] = Counter()

    def classify(share: Sequence[Row]) -> list[JsonObject]:
        method = model.explain if args.explain else model.predict
        found = method(
            [row.text for row in share],
            [row.text_pair for row in share],
            batch_size=args.batch_size,
            at_least_one=args.at_least_one,
        )
        return [_record(row, prediction.to_dict(), names) for row, prediction in zip(share, found, strict=True)]

    def records() -> Iterator[JsonObject]:
        with tqdm(desc="Predicting", unit="row", disable=None if is_main_process() else True, leave=False) as bar:
            while chunk := list(islice(rows, _CHUNK)):
                shares = map_across_processes(classify, chunk)
                for row, record in zip(chunk, chain.from_iterable(shares), strict=True):
                    _count(counts, record, table.place(row.number))
                    yield record
                bar.update(len(chunk))

    if is_main_process():
        write_rows(records(), names, args.output, args.stdout)
    else:
        deque(records(), maxlen=0)
    logger.info(
        "%d rows: %d truncated to %d tokens, %d unfamiliar, %d abstained on, %d blank.",
        *(counts["rows"], counts["truncated"], model.config.layout.text_limit),
        *(counts[name] for name in ("unfamiliar", "abstained", "blank")),
    )


def _field_names(columns: Columns, explain: bool, multi_label: bool) -> list[str]:
    names = ["id", "text"] if columns.id else ["text"]
    if columns.pair:
        names.append("text_pair")
    names += ["labels"] * multi_label + ["label", "score", "best_label", "unfamiliar", "truncated"]
    if explain:
        names += ["neighbors", "runner_up", "runner_up_neighbors", "class_score", "unlisted", "passage"]
        names += ["tag_neighbors"] * multi_label
    return names


def _record(row: Row, prediction: JsonObject, names: list[str]) -> JsonObject:
    values: JsonObject = {**prediction, "id": row.id, "text": row.text, "text_pair": row.text_pair}
    for neighbor in (values["neighbors"] or []) + (values["runner_up_neighbors"] or []):
        if neighbor["text_pair"] is None:
            del neighbor["text_pair"]
    return {name: values[name] for name in names}


def _count(counts: Counter[str], record: JsonObject, place: str) -> None:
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
