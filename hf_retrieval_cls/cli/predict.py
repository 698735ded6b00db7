"""`retrieval-cls predict`."""

import argparse
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

from ..data.columns import Columns, choose_columns
from ..data.sources import PARQUET, Row, open_several, rows_of
from ..data.table import Table
from ..data.writing import check_output, write_rows
from ..encoding.processes import is_launched, is_main_process, join_processes, map_across_processes
from ..evaluation.estimate import HOW_TO_FIND_OUT
from ..evaluation.traffic import Encode, Traffic, describe_withdrawal
from ..inference.classifier import checked_batch_size
from ..inference.frames import result_columns
from ..inference.prediction import Prediction
from ..loading import Model
from ..memory.history import stale_threshold
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..review.sheets import PREDICTION_COLUMNS, WiderTable, prediction_cells
from ..storage.version import Version
from ..support import JsonObject, UsageError, logger, muted, progress_bar, quote_values
from .flags import Commands, add_command, add_output, add_reading
from .models import load_model, reading_for

_CHUNK = 2048
Classify = Callable[[Sequence[Row]], tuple[Encoded, list[Prediction]]]
Answers = Iterator[tuple[Row, Prediction]]


def register_predict(commands: Commands) -> None:
    parser = add_command(commands, "predict", "classify texts: one JSON line per row", _predict)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help="a data file, a .txt file with one text per line, a folder, or Parquet files",
    )
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--explain", action="store_true", help="add the neighbors, and those of the runner-up")
    shape.add_argument("--keep-columns", action="store_true", help="write your own table back, as a sheet to review")
    parser.add_argument("--at-least-one", action=argparse.BooleanOptionalAction, help="give every text a tag")
    add_output(parser, ".parquet, .jsonl, .json, .csv, .tsv or .xlsx")
    parser.add_argument("--batch-size", type=int, default=32, metavar="N", help="texts in a pass (default: 32)")
    add_reading(parser)


def _predict(args: argparse.Namespace) -> None:
    check_output(args.output, *args.data, also=PARQUET)
    is_parquet = Path(args.output or "").suffix.lower() in PARQUET
    if is_parquet:
        _check_parquet_output(args)
    options = reading_for(args)
    open_data = partial(open_several, args.data, options, labelled=False, split="test")
    table = open_data()
    columns = choose_columns(table.name, table.columns, options, labelled=False)

    model = load_model(args.model, on_device=True)
    memory = model._parts.store.memory
    counts = Counter(rows=0)
    if columns.pair is None and any(memory.text_pairs):
        logger.warning("The model was trained on pairs, and %s has no pair column. See --pair-column.", table.name)
    if note := stale_threshold(memory):
        logger.warning("%s", note)

    parts = model._parts
    scorer = parts.scorer()
    explain = args.explain or (args.keep_columns and not is_parquet)
    batch_size = checked_batch_size(args.batch_size)

    def classify(share: Sequence[Row]) -> tuple[Encoded, list[Prediction]]:
        encoded = parts.encoder.encode([row.text for row in share], [row.text_pair for row in share], batch_size)
        return encoded, scorer.predictions(encoded, explain=explain, at_least_one=args.at_least_one)

    traffic = Traffic(scorer, parts.encoder.segmenter)
    answers = _answers(table, rows_of(table, columns), classify, counts, traffic)
    if not is_main_process():
        deque(answers, maxlen=0)
    elif is_parquet:
        _write_parquet(args.output, model, table, open_data, answers)
    elif args.keep_columns:
        wider = WiderTable.of(table, PREDICTION_COLUMNS)
        records = (wider.record(row, prediction_cells(memory, found)) for row, found in answers)
        write_rows(records, wider.keys, args.output, args.stdout, wider.headers)
    else:
        names = _field_names(columns, args.explain, memory)
        write_rows((_record(row, found, names) for row, found in answers), names, args.output, args.stdout)
    logger.info(
        f"{counts['rows']} rows: {counts['truncated']} truncated, {counts['unfamiliar']} unfamiliar, "
        f"{counts['abstained']} abstained on, {counts['blank']} blank."
    )
    # Under --at-least-one these answers are not those that the checks were given.
    if args.at_least_one is None and is_main_process():
        _log_standing(traffic, parts.encoder.encode, table.name)


def _log_standing(traffic: Traffic, encode: Encode, name: str) -> None:
    try:
        standing = traffic.standing(encode)
    except UsageError as error:  # the predictions have been written, and must not count as failed
        logger.warning("%s", error)
        return
    if standing and standing["is_withdrawn"]:
        logger.warning("%s %s", describe_withdrawal(standing, name), HOW_TO_FIND_OUT)
    elif standing:
        logger.info(f"{standing['routed']:.0%} of the texts get a label.")


def _check_parquet_output(args: argparse.Namespace) -> None:
    if args.explain:
        raise UsageError("A Parquet output has no neighbors. Leave --explain out, or write .jsonl.")
    output = Path(args.output)
    for name in args.data:
        folder = Path(name).expanduser().resolve()
        if any(
            parent.resolve() == folder for parent in (*output.resolve().parents, *Path(os.path.abspath(output)).parents)
        ):
            raise UsageError(
                f"The output {args.output!r} is inside {name!r}, and would be read as input next time. Put it outside."
            )


def _write_parquet(path: str, model: Model, table: Table, reopen: Callable[[], Table], answers: Answers) -> None:
    import pyarrow

    from ..data.parquet_output import inferred_schema, write_parquet

    memory = model._parts.store.memory
    version = pyarrow.scalar(str(Version.of(model)), pyarrow.large_string())

    def columns_of(predictions: Sequence[Prediction]) -> pyarrow.Table:
        results = result_columns(memory, predictions)
        return results.append_column("model_version", pyarrow.repeat(version, len(predictions)))

    added = columns_of([]).column_names
    names = WiderTable.of(table, added).keys
    if renamed := [name for name in names[len(table.columns) :] if name not in added]:
        logger.warning(
            "%s has columns with the names of ours. They stay, and ours are %s.", table.name, quote_values(renamed)
        )
    with muted():  # the reading that is answered gives the same warnings
        schema = inferred_schema(reopen()) if table.schema is None else table.schema
    write_parquet(path, answers, schema, columns_of, names)


def _answers(table: Table, rows: Iterator[Row], classify: Classify, counts: Counter[str], traffic: Traffic) -> Answers:
    with progress_bar("Predicting", None, is_main_process()) as advance:
        while chunk := list(islice(rows, _CHUNK)):
            if is_launched():
                join_processes()
            shares = map_across_processes(classify, chunk) if is_launched() else [classify(chunk)]
            for encoded, answered in shares:
                traffic.add(encoded, answered)
            predictions = chain.from_iterable(answered for _, answered in shares)
            for row, found in zip(chunk, predictions, strict=True):
                counts["rows"] += 1
                counts["blank"] += found.blank
                if not found.blank:
                    counts["abstained"] += found.abstained
                    counts["truncated"] += found.truncated
                    counts["unfamiliar"] += found.unfamiliar
                elif counts["blank"] <= 20:
                    logger.warning("%s has a blank text, so its label is null.", table.place(row.number))
                yield row, found
            if advance:
                advance(len(chunk))


def _field_names(columns: Columns, explain: bool, memory: Memory) -> list[str]:
    space = memory.space
    names = columns.text_fields
    names += [*dict.fromkeys([space.field, "label"]), "score", "best_label", "unfamiliar", "truncated", "read"]
    if memory.parents.names:
        names += ["parent", "parent_scores"]
    if memory.none_label is not None:
        names.append("abstain_reason")
    if explain:
        names += ["neighbors", "runner_up", "runner_up_neighbors", "class_score", "unlisted", "passage"]
        if memory.multi_label:
            names.append("tag_neighbors")
    return names


def _record(row: Row, prediction: Prediction, names: list[str]) -> JsonObject:
    values: JsonObject = {**prediction.to_dict(), "id": row.id, "text": row.text, "text_pair": row.text_pair}
    for neighbor in (values["neighbors"] or []) + (values["runner_up_neighbors"] or []):
        if neighbor["text_pair"] is None:
            del neighbor["text_pair"]
    return {name: values[name] for name in names}
