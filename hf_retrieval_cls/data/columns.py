"""Where a table's header is, and which of its columns hold the text, the pair, the label and the id.

Both go by the same usual names. `from_grid` finds the header, and `choose_columns` gives the columns their roles.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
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
    *("label", "labels", "class", "category", "intent", "queue"),
    *("target", "topic", "sentiment", "tag", "department"),
)
_TAGS = ("labels", "tags", "categories", "classes", "intents", "topics")
# A subject is joined to a body. The summaries of Jira and ServiceNow count only where there is no subject.
_SUBJECTS = ("subject", "title")
_SUMMARIES = ("summary", "shortdescription")
_BODIES = [name for name in _TEXT if name not in (*_SUBJECTS, "ticket")]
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
TEXT_NAMES = {*_TEXT, *_SUMMARIES}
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

    @property
    def key(self) -> str:
        return column_key(self.name)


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


def _keys(asked: Sequence[str | None]) -> set[str]:
    return {column_key(part) for name in asked if name for part in (name, *re.split(r",|#\d+", name)) if part}


def from_grid(name: str, grid: Iterator[GridRow], options: ReadOptions, unit: str = "line") -> Table:
    """Return the table in a grid, passing over titles and empty rows above its header."""
    ahead, rest = tee(grid)
    filled = ((number, cells) for number, cells in ahead if "".join(cells).strip())
    head = dict(islice(filled, max(HEADER_SEARCH_ROWS, options.header_row or 0)))
    if not head:
        raise UsageError(f"{name} is empty. Give a file with a header and at least one row.")
    header = options.header_row
    if options.main and _has_header_row(head, options, options.main.header_row):
        header = options.main.header_row
    if header is None:
        header = list(head)[_header_position(list(head.values()), options)]
        if header != min(head):
            logger.warning("%s: the header is in %s %d; what is above it was skipped.", name, unit, header)
    if header and header not in head:
        raise UsageError(f"{name}: {unit} {header} is empty or past the end. Correct {flag('header_row')}.")
    numbers = [str(index + 1) for index in range(max(map(len, head.values())))]
    table = Table(name, [cell.strip() for cell in head[header]] if header else numbers, (), unit, header)
    below_header = ((number, cells) for number, cells in rest if number > header)
    table.rows = _data_rows(table, _without_survey_headers(table, below_header))
    return table


def _has_header_row(head: dict[int, Sequence[str]], options: ReadOptions, header_row: int | None) -> bool:
    """Say whether the main data's `header_row` is this file's too. 0 is, unless the file has the usual names."""
    if header_row == 0:
        return not any(names_text(row, ReadOptions()) or header_score(row, ReadOptions()) > 1 for row in head.values())
    scores = {number: header_score(cells, options) for number, cells in head.items()}
    return header_row is not None and scores.get(header_row, 0) >= max(1, *scores.values())


def _header_position(rows: list[Sequence[str]], options: ReadOptions) -> int:
    """Return the position of the row that looks most like a header, unless a row above it may be the header too.

    A row of data can hold column names by chance, and taking it for the header would drop the data above it.
    """
    for position, (cells, below) in enumerate(pairwise(rows)):
        if _is_second_header(cells, below):  # which may be the wider one
            return position
    widths = [sum(1 for cell in cells if cell.strip()) for cells in rows]
    scores = [header_score(cells, options) for cells in rows]
    usual_width = max(multimode(widths))
    first_full = next(position for position, width in enumerate(widths) if width >= usual_width)
    likeliest = next((position for position, score in enumerate(scores) if score >= 2), first_full)

    def may_be_header(position: int) -> bool:
        has_unnamed_first = not rows[position][0].strip()  # as pandas writes it
        has_name = scores[position] > 0 and (widths[position] > 1 or has_unnamed_first)
        return has_name or widths[position] >= widths[likeliest]

    rivals = list(filter(may_be_header, range(likeliest)))
    if any(names_text(rows[position], options) for position in rivals):
        return rivals[0]
    # The lines above an exported table start with such words as "Title" or "Exported by:".
    starts = [rows[position][0].rstrip() for position in rivals]
    are_details = scores[likeliest] > 0 and all(column_key(word) in _DETAILS or word.endswith(":") for word in starts)
    return likeliest if not rivals or are_details or names_text_and_label(rows[likeliest], options) else rivals[0]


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
                f"{table.place(number)} has more cells than the header has names, starting with "
                f"{quote_value(extra[0])}. Put quotes around a text that contains the separator, or name the column."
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
    label = finder.asked("label_column", options.label_column or None)
    pair = finder.asked("pair_column", options.pair_column)
    identifier = finder.asked("id_column", options.id_column)
    named_text = finder.asked("text_column", *options.text_column or [])

    remembered = options.fields or Fields(text=())
    text = named_text or finder.take(*remembered.text)
    pair = pair or finder.take(remembered.pair)
    identifier = identifier or finder.take(remembered.id)
    if labelled and not label and all(map(finder.find, remembered.label)):
        label = finder.take(*remembered.label)
    has_levels = not options.multi_label and len({column.key for column in label}) > 1

    if not text:
        text, pair = _usual_text(finder, pair)
    elif not named_text and len(finder.names_of(text)) < len(remembered.text):
        # One column can stand in for a body which the model knows by another name.
        bodies = [name for name in _BODIES if name != "comment" and finder.find(name)]
        text += finder.take(*bodies) if len(bodies) == 1 else []
    lacking = [name for name in remembered.text if not finder.find(name, finder.all)]
    keys = {column.key for column in finder.all}
    if lacking and not named_text and not keys <= {"text", "textpair"} and not keys >= _IN_OUR_SHEETS:
        logger.warning(
            f"{source} lacks {quote_values(lacking)}, which the model was made from, so the text is "
            f"{quote_values(column.name for column in text)}. {flag('text_column')} picks other columns."
        )
    pair = pair or finder.usual("pair_column", _PAIR)
    identifier = identifier or finder.usual("id_column", _ID)
    if not labelled:
        label = []
    elif not label:
        label = _usual_label(finder, bool(options.multi_label))
        if remembered.label and any(column.key not in ("label", "labels") for column in label):
            logger.warning(
                f"{source} lacks some of {quote_values(remembered.label)}, which the model's labels were from, so they "
                f"are read from {quote_values(one.name for one in label)}. {flag('label_column')} picks another column."
            )

    if has_levels:
        for column in label:  # a level has one column
            finder.only("label_column", _named(label, column.name))
    # Many tables have a source of their own, so that counts only beside more of our columns.
    free = {column.key: column for column in finder.free}
    is_ours = "draw" in free or {"row", "correction"} <= free.keys()
    pair_name, id_name = (next(iter(finder.names_of(role)), None) for role in (pair, identifier))
    return Columns(
        text=text,
        pair=finder.only("pair_column", pair),
        label=label,
        id=finder.only("id_column", identifier),
        others=finder.free,
        source=free.get("source") if is_ours else None,
        draw=free.get("draw"),
        has_levels=has_levels,
        fields=Fields(finder.names_of(text), pair_name, finder.names_of(label), id_name),
    )


def _usual_label(finder: "_Finder", multi_label: bool) -> list[Column]:
    """Find the labels. A table that was not said to have tags may still turn out to have them."""
    if multi_label:
        codes = [column.name for column in finder.free if _CODES.fullmatch(column.key)]
        return _usual_tags(finder, _TAGS + _LABEL) or (finder.take(*codes) if len(codes) > 1 else [])
    found = finder.usual("label_column", _LABEL) or _usual_tags(finder, _TAGS)
    if not found:
        finder.fail("label", f" For tags in several columns, give {flag('multi_label', True)}.")
    handlers = [column for column in finder.free if _HANDLER.fullmatch(column.key)]
    if handlers and found[0].key in ("tag", "tags"):
        finder.ask("label_column", handlers + found)
    return found


def _usual_tags(finder: "_Finder", names: Sequence[str]) -> list[Column]:
    """Find the columns of the first of these names, also where they are numbered, as "Tag 2" or "Labels.1"."""
    for usual in names:
        if found := [column.name for column in finder.free if re.fullmatch(rf"{usual}(\.?\d+)?", column.key)]:
            return finder.take(*dict.fromkeys(found))
    return []


def _usual_text(finder: "_Finder", pair: list[Column]) -> tuple[list[Column], list[Column]]:
    """Find the text: in a column of that name, a pair's two columns, a heading with a body, or any usual column."""
    keys = Counter(column.key for column in finder.free)
    # A repeated column, such as Jira's comments, is the text only where nothing else can be.
    single = {key for key, count in keys.items() if count == 1 and "text" not in keys}
    for first, second in _PAIRED:
        if not pair and "text" not in keys and first in keys and second in keys:
            return finder.take(first), finder.take(second)
    heading = single.intersection(_SUBJECTS) or single.intersection(_SUMMARIES)
    body = single.intersection(_BODIES)
    body = body - {"comment"} or body  # a ticket's comments are other people's answers
    if len(heading) == len(body) == 1:
        text = finder.take(*heading, *body)
        names = " and ".join(repr(column.name) for column in text)
        logger.info("%s: the text is %s, joined. %s picks others.", finder.source, names, flag("text_column"))
        return text, pair
    if len(finder.names) == 1 and finder.free and _KNOWN.isdisjoint(keys):
        raise UsageError(
            f"{finder.source} has one column, headed {quote_values(finder.names)}. If that is its name, give it with "
            f"{flag('text_column')}. If it is the first text, add {flag('header_row', 0)} and "
            f"{flag('text_column', '1')}. If it is a title, give {flag('header_row')}. If the file has more columns, "
            f"give {flag('separator')}."
        )
    usual = [name for name in _TEXT if name in single] or _TEXT
    text = finder.usual("text_column", usual) or finder.usual("text_column", _SUMMARIES) or finder.fail("text")
    finder.only("text_column", text)
    return text, pair


class _Finder:
    """Hands out each column once. An `option` is the one that a message tells the user to correct."""

    def __init__(self, source: str, names: list[str]) -> None:
        self.source = source
        self.names = [name for name in names if name]
        self.all = [Column(name, position) for position, name in enumerate(names) if name]
        self.free = list(self.all)

    def find(self, name: str, among: list[Column] | None = None) -> list[Column]:
        """Return every free column of that name, or with "name#2" the second of all that have it."""
        numbered = numbered_name(name)
        return _named(among or self.free, name) or (_named(self.all, numbered[0])[numbered[1]] if numbered else [])

    def take(self, *names: str | None) -> list[Column]:
        """Take those of these columns that the table has."""
        taken = []
        for name in filter(None, names):
            taken += self.find(name)
            self.free = sorted(set(self.free) - set(taken), key=lambda column: column.position)
        return taken

    def asked(self, option: str, *names: str | None) -> list[Column]:
        """Take the columns that an option names. For the text and the label, commas may part several names."""
        taken = []
        for name in (name for name in names if name is not None):
            is_list = option in ("text_column", "label_column") and not _named(self.all, name)
            for part in name.split(",") if is_list else [name]:
                if not self.find(part):
                    hint = spelling_hint(part, [column.name for column in self.free])
                    raise UsageError(
                        f"{self.source} has no unused column {part!r}.{hint} Its columns are "
                        f"{quote_values(self.names, 30)}. Correct {flag(option)}."
                    )
                taken += self.take(part)
        return taken

    def usual(self, option: str, candidates: Sequence[str]) -> list[Column]:
        found = [name for name in candidates if self.find(name)]
        if len(found) > 1 and found[0] not in (_TEXT[0], _LABEL[0], _PAIR[0], _ID[0]):
            self.ask(option, [column for column in self.free if column.key in found])
        return self.take(*found[:1])

    def ask(self, option: str, columns: list[Column]) -> NoReturn:
        names = quote_values(dict.fromkeys(column.name for column in columns))
        raise UsageError(f"{self.source}: any of the columns {names} could be meant. Choose with {flag(option)}.")

    def only(self, option: str, columns: list[Column]) -> Column | None:
        if len(columns) > 1:
            name = columns[0].name
            raise UsageError(
                f"{self.source} has {len(columns)} columns named {name!r}. "
                f"Choose with {flag(option, name + '#1')} for the first, {name + '#2'!r} for the second."
            )
        return columns[0] if columns else None

    def names_of(self, columns: list[Column]) -> tuple[str, ...]:
        """Return the names by which `take` finds these very columns."""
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
    return exact or [column for column in columns if column.key == column_key(name)]
