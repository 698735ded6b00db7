"""Where a table's header is, and which of its columns hold the text, the pair, the label and the id.

Both go by the same usual names. `from_grid` finds the header, and `choose_columns` gives the columns their roles.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, tee, zip_longest
from statistics import multimode
from typing import NamedTuple, NoReturn

from ..memory.inputs import Fields, column_key, numbered_name
from ..support import UsageError, flag, logger, quote_value, quote_values, spelling_hint
from .table import ReadOptions, Table

# The first name of each list wins outright. Between the others there is no telling, so two of them are an error.
_TEXT = (
    *("text", "sentence", "utterance", "message", "body", "content", "description", "review", "comment", "query"),
    *("question", "tweet", "document", "input", "ticket", "subject", "title"),
)
_LABEL = (
    "label",
    "labels",
    "class",
    "category",
    "intent",
    "queue",
    "target",
    "topic",
    "sentiment",
    "tag",
    "department",
)
_TAGS = ("labels", "tags", "categories", "classes", "intents", "topics")
# One of these is joined to a body. The last two, of Jira and ServiceNow, count only where the first two are missing.
_HEADINGS = (("subject", "title"), ("summary", "shortdescription"))
_PAIR = ("textpair", "aspect")
_ID = ("id", "ticketid", "exampleid", "uid", "uuid")
_PAIRED = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"), ("text1", "text2")),
    *(("texta", "textb"), ("question", "sentence")),
)
_IN_OUR_SHEETS = {"row", "text", "correction"}
# A helpdesk's export has both who handles a ticket and its tags, and either may be the class.
_HANDLER = re.compile(r".*(group|team)(id|name)?")
# Survey answers are coded into columns such as "Code 1" and "Code 2".
_CODES = re.compile(r"(code|theme)\.?\d+")
TEXT_NAMES = {*_TEXT, *_HEADINGS[1]}
LABEL_NAMES = {*_LABEL, *_TAGS}
_KNOWN = {*TEXT_NAMES, *_LABEL, "tags", *_PAIR, *_ID, *(name for pair in _PAIRED for name in pair)}
# These also start the lines that describe an export, above its table.
_DETAILS = {"title", "subject", "description", "comment", "query", "document", "ticket", "review", "summary"}
# Qualtrics writes a row of questions and, in a CSV file, one of import ids. Each answer has an id such as R_1a2b.
_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")
_RESPONSE_ID = re.compile(r"R_\w+")
HEADER_SEARCH_ROWS = 30
# A row's number and its cells. An empty line of a file, or an empty row of a sheet, has no cells.
GridRow = tuple[int, Sequence[str]]


class Column(NamedTuple):
    name: str
    position: int


@dataclass(frozen=True)
class Columns:
    text: list[Column]  # joined
    pair: Column | None
    label: list[Column]  # several are one row's tags, or the levels of its label
    id: Column | None
    others: list[Column]
    source: Column | None  # these two are as `suggest --random` and `memory export` write them
    draw: Column | None
    has_levels: bool
    fields: Fields  # the same columns by name, for a model to remember

    @property
    def text_fields(self) -> list[str]:
        """The fields that say, in a file of results, which text a row is about."""
        names = ["id", "text"] if self.id else ["text"]
        return [*names, "text_pair"] if self.pair else names


def header_score(cells: Iterable[str], options: ReadOptions) -> int:
    """Count the different column names that a row has: usual ones, those asked for, and the model's own."""
    fields = options.fields or Fields()
    asked = [*(options.text_column or []), options.pair_column, options.label_column, options.id_column]
    asked += [*fields.text, fields.pair, *fields.label, fields.id]
    return len({column_key(cell) for cell in cells if cell} & (_KNOWN | _keys(asked)))


def names_text(cells: Iterable[str], options: ReadOptions) -> bool:
    """Say whether a row names the text column, by a name that no line about an export would start with."""
    names = _keys(options.text_column or []) or {*_TEXT, *_keys((options.fields or Fields()).text)} - _DETAILS
    return any(column_key(cell) in names for cell in cells if cell)


def names_text_and_label(cells: Iterable[str], options: ReadOptions) -> bool:
    """Say whether a row has both of these columns, by the names that were asked for or by the plainest ones."""
    keys = set(map(column_key, cells))
    texts = _keys(options.text_column or ["text"])
    labels = _keys([options.label_column]) or {"label", "labels"}
    return bool(keys & texts and keys & labels)


def _describes_export(cells: Sequence[str]) -> bool:
    """Say whether a row starts as the lines above an exported table do, with "Title" or "Exported by:"."""
    return column_key(cells[0]) in _DETAILS or cells[0].rstrip().endswith(":")


def _keys(asked: Sequence[str | None]) -> set[str]:
    return {column_key(part) for name in asked if name for part in (name, *re.split(r",|#\d+", name)) if part}


def from_grid(name: str, grid: Iterator[GridRow], options: ReadOptions, unit: str = "line") -> Table:
    """Return the table in a grid, passing over titles and empty rows above its header."""
    ahead, rest = tee(grid)
    filled = ((number, cells) for number, cells in ahead if _count_filled(cells))
    head = list(islice(filled, max(HEADER_SEARCH_ROWS, options.header_row or 0)))
    if not head:
        raise UsageError(f"{name} is empty. Give a file with a header and at least one row.")
    if options.main and _has_header_row(head, options, options.main.header_row):
        options = replace(options, header_row=options.main.header_row)
    if options.header_row == 0:
        header_number = 0
        width = max(len(cells) for _, cells in head)
        columns = [str(index + 1) for index in range(width)]
    else:
        header_number, header = _find_header(name, head, options, unit)
        columns = [cell.strip() for cell in header]
        first_number, _ = head[0]
        if header_number != first_number and options.header_row is None:
            logger.warning("%s: the header is in %s %d; what is above it was skipped.", name, unit, header_number)
    table = Table(name, columns, iter(()), unit, header_number)
    below_header = ((number, cells) for number, cells in rest if number > header_number)
    table.rows = _data_rows(table, _without_survey_headers(table, below_header))
    return table


def _count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _has_header_row(head: list[GridRow], options: ReadOptions, header_row: int | None) -> bool:
    """Say whether the main data's `header_row` is this file's too. 0 is, unless the file has the usual names."""
    if header_row == 0:
        return not any(names_text(cells, ReadOptions()) or header_score(cells, ReadOptions()) > 1 for _, cells in head)
    scores = {number: header_score(cells, options) for number, cells in head}
    return header_row is not None and scores.get(header_row, 0) >= max(1, *scores.values())


def _find_header(name: str, head: list[GridRow], options: ReadOptions, unit: str) -> GridRow:
    if options.header_row is None:
        return head[_header_position([cells for _, cells in head], options)]
    cells_by_number = dict(head)
    if options.header_row not in cells_by_number:
        raise UsageError(f"{name}: {unit} {options.header_row} is empty or past the end. Correct {flag('header_row')}.")
    return options.header_row, cells_by_number[options.header_row]


def _header_position(rows: list[Sequence[str]], options: ReadOptions) -> int:
    """Return the position of the row that looks most like a header, unless a row above it may be the header too.

    A row of data can hold column names by chance, and taking it for the header would drop the data above it.
    """
    for position, (cells, below) in enumerate(pairwise(rows)):
        if _is_second_header(cells, below):  # which may be the wider one
            return position
    widths = [_count_filled(cells) for cells in rows]
    scores = [header_score(cells, options) for cells in rows]
    usual_width = max(multimode(widths))
    first_full = next(position for position, width in enumerate(widths) if width >= usual_width)
    likeliest = next((position for position, score in enumerate(scores) if score >= 2), first_full)

    def may_be_header(position: int) -> bool:
        has_unnamed_first = not rows[position][0].strip()  # as pandas writes it
        has_name = scores[position] > 0 and (widths[position] > 1 or has_unnamed_first)
        return has_name or widths[position] >= widths[likeliest]

    rivals = list(filter(may_be_header, range(likeliest)))
    if not rivals:
        return likeliest
    if any(names_text(rows[position], options) for position in rivals):
        return rivals[0]
    are_details = scores[likeliest] > 0 and all(_describes_export(rows[position]) for position in rivals)
    return likeliest if are_details or names_text_and_label(rows[likeliest], options) else rivals[0]


def _data_rows(table: Table, rows: Iterator[GridRow]) -> Iterator[GridRow]:
    width = max(index for index, column in enumerate(table.columns) if column) + 1
    # Between lines of several cells an empty line is only spacing; an empty row is written with its separators.
    keeps_gaps = width == 1 or table.unit == "row"
    gap = 0  # held back until a row follows, since nobody sees empty rows at the end
    for number, cells in rows:
        is_blank_line = len(cells) == 1 and not cells[0].strip()
        if not cells or (is_blank_line and not keeps_gaps):
            gap += 1
            continue
        if keeps_gaps:
            yield from ((empty, []) for empty in range(number - gap, number))
        gap = 0
        if extra := [cell for cell in cells[width:] if cell.strip()]:
            raise UsageError(
                f"{table.place(number)} has more cells than the header has names, "
                f"starting with {quote_value(extra[0])}. "
                "Put quotes around a text that contains the separator, or name the column."
            )
        if width > 1 and table.header_number and [cell.strip() for cell in cells[:width]] == table.columns[:width]:
            logger.warning("%s repeats the header and was skipped.", table.place(number))
        else:
            yield number, cells


def _without_survey_headers(table: Table, rows: Iterator[GridRow]) -> Iterator[GridRow]:
    """Return the rows below the headers. Each choice of a question has a column, which gets the question's name."""
    first = list(islice(rows, 6))
    filled = [(number, cells) for number, cells in first if any(cells)]
    last_header = 0
    if filled and _is_second_header(table.columns, *(cells for _, cells in filled[:2])):
        last_header, cells = filled[0]
        names: list[str] = []
        for name, choice in zip_longest(table.columns, cells, fillvalue=""):
            names.append(names[-1] if choice.strip() and names and not name else name)
        table.columns = names
    for number, cells in filled[:2]:
        if all(_IMPORT_ID.match(cell) for cell in cells if cell):
            last_header = number
    if last_header:
        logger.info("%s ends a survey's header rows, which were skipped.", table.place(last_header))
    return chain((row for row in first if row[0] > last_header), rows)


def _is_second_header(columns: Sequence[str], cells: Sequence[str], below: Sequence[str] = ()) -> bool:
    """Say whether `cells` are a survey's second header row, given its first and the row below."""
    keys = list(map(column_key, columns))
    row, answer = (dict(zip(keys, map(str.strip, line), strict=False)) for line in (cells, below))
    # Where an answer has its dates and its id, Qualtrics' row of questions has words.
    dates = {row.get("startdate", ""), row.get("enddate", "")}
    if {"StartDate", "EndDate"} <= set(columns) and len(dates) == 2 and all(re.fullmatch(r"\D+", one) for one in dates):
        return True
    for key in ("v1", "responseid"):
        if _RESPONSE_ID.fullmatch(answer.get(key, "")) and row.get(key) and not _RESPONSE_ID.fullmatch(row[key]):
            return True
    # SurveyMonkey's has no id, and names the kind of answer or the choices of a question with several columns.
    if "Open-Ended Response" in row.values():
        return not row.get("respondentid", cells[0].strip())
    return row.get("respondentid") == "" and ("Response" in row.values() or "" in row)


def choose_columns(source: str, names: list[str], options: ReadOptions, *, labelled: bool) -> Columns:
    """Take the columns that the options name, then those that the model was made from, then the usual ones."""
    finder = _Finder(source, names)
    label = finder.listed([options.label_column] if options.label_column else [], "label_column")
    pair = finder.asked(options.pair_column, "pair_column")
    identifier = finder.asked(options.id_column, "id_column")
    text = finder.listed(options.text_column or [], "text_column")
    remembered = options.fields or Fields(text=())
    is_text_named = bool(text)
    text = text or finder.present(remembered.text)
    pair = pair or finder.present([remembered.pair])
    identifier = identifier or finder.present([remembered.id])
    if labelled and not label and all(map(finder.has, remembered.label)):
        label = finder.present(remembered.label)
    has_levels = not options.multi_label and len({column_key(column.name) for column in label}) > 1

    if not text:
        text, pair = _usual_text(finder, pair)
    elif not is_text_named and len(finder.names_of(text)) < len(remembered.text):
        text += _usual_body(finder)
    if not is_text_named:
        _warn_of_other_text(finder, remembered, text)
    pair = pair or finder.usual(_PAIR, "pair_column")
    identifier = identifier or finder.usual(_ID, "id_column")
    if labelled and not label:
        label = (_usual_tags(finder, _TAGS + _LABEL) or _codes(finder)) if options.multi_label else _usual_label(finder)
        _warn_of_other_label(source, remembered, label)
    label = label if labelled else []

    if has_levels:
        for column in label:  # a level has one column
            finder.only(_named(label, column.name), "label_column")
    only_pair = finder.only(pair, "pair_column")
    only_id = finder.only(identifier, "id_column")
    pair_name, id_name = (next(iter(finder.names_of(role)), None) for role in (pair, identifier))
    fields = Fields(finder.names_of(text), pair_name, finder.names_of(label), id_name)
    return Columns(text, only_pair, label, only_id, finder.free, *_origin_columns(finder), has_levels, fields)


def _warn_of_other_text(finder: "_Finder", remembered: Fields, text: list[Column]) -> None:
    """Say so where the text is not from the model's own columns, unless the table has no others or is our own sheet."""
    keys = set(map(column_key, finder.names))
    lacking = [name for name in remembered.text if not _named_or_nth(finder.all, finder.all, name)]
    if lacking and not keys <= {"text", "textpair"} and not keys >= _IN_OUR_SHEETS:
        logger.warning(
            f"{finder.source} lacks {quote_values(lacking)}, which the model was made from, so the text is "
            f"{quote_values(column.name for column in text)}. {flag('text_column')} picks other columns."
        )


def _warn_of_other_label(source: str, remembered: Fields, label: list[Column]) -> None:
    names = [column.name for column in label]
    if remembered.label and not {"label", "labels"}.issuperset(map(column_key, names)):
        logger.warning(
            f"{source} lacks some of {quote_values(remembered.label)}, which the model's labels were from, so they "
            f"are read from {quote_values(names)}. {flag('label_column')} picks another column."
        )


def _origin_columns(finder: "_Finder") -> tuple[Column | None, Column | None]:
    """Find `source` and `draw`. Many tables have a source of their own, so it counts only beside more of ours."""
    by_key = {column_key(column.name): column for column in finder.free}
    is_ours = "draw" in by_key or {"row", "correction"} <= by_key.keys()
    return by_key.get("source") if is_ours else None, by_key.get("draw")


def _usual_label(finder: "_Finder") -> list[Column]:
    """Find the labels in a table that was not said to have tags. It may still turn out to have them."""
    found = finder.usual(_LABEL, "label_column") or _usual_tags(finder, _TAGS)
    if not found:
        finder.fail("label", f" For tags in several columns, give {flag('multi_label', True)}.")
    handlers = [column for column in finder.free if _HANDLER.fullmatch(column_key(column.name))]
    if handlers and column_key(found[0].name) in ("tag", "tags"):
        finder.ask(handlers + found, "label_column")
    return found


def _usual_tags(finder: "_Finder", names: Sequence[str]) -> list[Column]:
    """Find the columns of the first of these names, also where they are numbered, as "Tag 2" or "Labels.1"."""
    keys = {column.name: column_key(column.name) for column in finder.free}
    for usual in names:
        if found := [name for name in keys if re.fullmatch(rf"{usual}(\.?\d+)?", keys[name])]:
            return finder.present(found)
    return []


def _codes(finder: "_Finder") -> list[Column]:
    names = [column.name for column in finder.free if _CODES.fullmatch(column_key(column.name))]
    return finder.present(names) if len(names) > 1 else []


def _usual_text(finder: "_Finder", pair: list[Column]) -> tuple[list[Column], list[Column]]:
    keys = [column_key(column.name) for column in finder.free]
    # A repeated column, such as Jira's comments, is the text only where nothing else can be.
    usual = [name for name in _TEXT if keys.count(name) == 1] if "text" not in keys else []
    if "text" not in keys:
        for first, second in _PAIRED:
            if not pair and first in keys and second in keys:
                return finder.asked(first, "text_column"), finder.asked(second, "pair_column")
        if joined := _heading_and_body(finder, keys, usual):
            return joined, pair
    if len(finder.names) == 1 and finder.free and _KNOWN.isdisjoint(keys):
        raise UsageError(
            f"{finder.source} has one column, headed {quote_values(finder.names)}. If that is its name, give it with "
            f"{flag('text_column')}. If it is the first text, add {flag('header_row', 0)} and "
            f"{flag('text_column', '1')}. If it is a title, give {flag('header_row')}. If the file has more columns, "
            f"give {flag('separator')}."
        )
    text = finder.usual(usual or _TEXT, "text_column") or finder.usual(_HEADINGS[1], "text_column")
    finder.only(text or finder.fail("text"), "text_column")
    return text, pair


def _usual_body(finder: "_Finder") -> list[Column]:
    """Take the one column that can stand in for a body which the model knows by another name."""
    bodies = [name for name in _TEXT if name not in (*_HEADINGS[0], "ticket", "comment") and finder.has(name)]
    return finder.present(bodies) if len(bodies) == 1 else []


def _heading_and_body(finder: "_Finder", keys: list[str], usual: list[str]) -> list[Column]:
    subjects, summaries = ([name for name in names if keys.count(name) == 1] for names in _HEADINGS)
    heading = subjects or summaries
    body = set(usual) - {*_HEADINGS[0], "ticket"}
    body = body - {"comment"} or body  # a ticket's comments are other people's answers
    if not len(heading) == len(body) == 1:
        return []
    joined = finder.present([*heading, *body])
    names = [column.name for column in joined]
    logger.info("%s: the text is %r and %r, joined. %s picks others.", finder.source, *names, flag("text_column"))
    return joined


class _Finder:
    """Hands out each column once. An `option` is the one that a message tells the user to correct."""

    def __init__(self, source: str, names: list[str]) -> None:
        self.source = source
        self.names = [name for name in names if name]
        self.all = [Column(name, position) for position, name in enumerate(names) if name]
        self.free = list(self.all)

    def has(self, name: str) -> bool:
        return bool(_named_or_nth(self.free, self.all, name))

    def asked(self, name: str | None, option: str) -> list[Column]:
        """Take every column of that name, or with "name#2" the second of them."""
        if name is not None and not self.has(name):
            raise UsageError(
                f"{self.source} has no unused column {name!r}.{spelling_hint(name, [free.name for free in self.free])} "
                f"Its columns are {quote_values(self.names, 30)}. Correct {flag(option)}."
            )
        return self.present([name])

    def listed(self, names: Sequence[str], option: str) -> list[Column]:
        """Take the columns of these names, each of which may be several with commas between."""
        parts = [part for name in names for part in ([name] if _named(self.all, name) else name.split(","))]
        return [column for part in parts for column in self.asked(part, option)]

    def present(self, names: Sequence[str | None]) -> list[Column]:
        """Take those of these columns that the table has."""
        taken = []
        for name in filter(None, names):
            taken += _named_or_nth(self.free, self.all, name)
            self.free = sorted(set(self.free) - set(taken), key=lambda column: column.position)
        return taken

    def usual(self, candidates: Sequence[str], option: str) -> list[Column]:
        found = [name for name in candidates if _named(self.free, name)]
        if len(found) > 1 and found[0] not in (_TEXT[0], _LABEL[0], _PAIR[0], _ID[0]):
            self.ask([column for column in self.free if column_key(column.name) in found], option)
        return self.present(found[:1])

    def ask(self, columns: list[Column], option: str) -> NoReturn:
        names = quote_values(dict.fromkeys(column.name for column in columns))
        raise UsageError(f"{self.source}: any of the columns {names} could be meant. Choose with {flag(option)}.")

    def only(self, columns: list[Column], option: str) -> Column | None:
        if len(columns) > 1:
            name = columns[0].name
            raise UsageError(
                f"{self.source} has {len(columns)} columns named {name!r}. "
                f"Choose with {flag(option, name + '#1')} for the first, {name + '#2'!r} for the second."
            )
        return columns[0] if columns else None

    def names_of(self, columns: list[Column]) -> tuple[str, ...]:
        """Return the names by which `present` takes these very columns."""
        names = []
        chosen = set(columns)
        for name in dict.fromkeys(column.name for column in columns):
            alike = _named(self.all, name)
            numbered = [f"{name}#{number}" for number, column in enumerate(alike, 1) if column in chosen]
            names += [name] if len(numbered) == len(alike) else numbered
        return tuple(names)

    def fail(self, role: str, hint: str = "") -> NoReturn:
        raise UsageError(
            f"{self.source} has no {role} column. Its columns are {quote_values(self.names, 30)}. Name one with "
            f"{flag(role + '_column')}. If those are not the column names, give {flag('header_row')} (0 for none) or "
            f"{flag('separator')}.{hint}"
        )


def _named(columns: list[Column], name: str) -> list[Column]:
    exact = [column for column in columns if column.name == name]
    return exact or [column for column in columns if column_key(column.name) == column_key(name)]


def _named_or_nth(free: list[Column], every: list[Column], name: str) -> list[Column]:
    numbered = numbered_name(name)
    return _named(free, name) or (_named(every, numbered[0])[numbered[1]] if numbered else [])
