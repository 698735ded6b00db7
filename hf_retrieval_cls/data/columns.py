"""Which column holds the text, the pair, the label and the id."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from ..memory.fields import Fields, column_key, numbered_name
from ..support.errors import UsageError, flag, quote_values, spelling_hint
from ..support.log import logger
from .table import ReadOptions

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


def describes_export(cells: Sequence[str]) -> bool:
    """Say whether a row starts as the lines above an exported table do, with "Title" or "Exported by:"."""
    return column_key(cells[0]) in _DETAILS or cells[0].rstrip().endswith(":")


def _keys(asked: Sequence[str | None]) -> set[str]:
    return {column_key(part) for name in asked if name for part in (name, *re.split(r",|#\d+", name)) if part}


def choose_columns(source: str, names: list[str], options: ReadOptions, *, labelled: bool) -> Columns:
    """Take the columns that the options name, then those that the model was made from, then the usual ones."""
    finder = _Finder(source, names)
    label = finder.listed([options.label_column] if options.label_column else [], "label_column")
    pair = finder.asked(options.pair_column, "pair_column")
    identifier = finder.asked(options.id_column, "id_column")
    text = finder.listed(options.text_column or [], "text_column")
    own = options.fields or Fields(text=())
    is_remembered = not text
    text = text or finder.present(own.text)
    pair = pair or finder.present([own.pair])
    identifier = identifier or finder.present([own.id])
    if labelled and not label and all(map(finder.has, own.label)):
        label = finder.present(own.label)
    has_levels = not options.multi_label and len({column_key(column.name) for column in label}) > 1
    if not text:
        text, pair = _usual_text(finder, pair)
    elif is_remembered and len(finder.names_of(text)) < len(own.text):
        text += _usual_body(finder)
    if is_remembered:
        _warn_of_other_text(finder, own, text)
    pair = pair or finder.usual(_PAIR, "pair_column")
    identifier = identifier or finder.usual(_ID, "id_column")
    if labelled and not label:
        label = (_usual_tags(finder, _TAGS + _LABEL) or _codes(finder)) if options.multi_label else _usual_label(finder)
        _warn_of_other_label(source, own, label)
    label = label if labelled else []
    if has_levels:
        for column in label:  # a level has one column
            finder.only(_named(label, column.name), "label_column")
    only_pair = finder.only(pair, "pair_column")
    only_id = finder.only(identifier, "id_column")
    pair_name, id_name = (next(iter(finder.names_of(role)), None) for role in (pair, identifier))
    fields = Fields(finder.names_of(text), pair_name, finder.names_of(label), id_name)
    return Columns(text, only_pair, label, only_id, finder.free, *_origin_columns(finder), has_levels, fields)


def _warn_of_other_text(finder: "_Finder", own: Fields, text: list[Column]) -> None:
    """Say so where the text is not from the model's own columns, unless the table has no others or is our own sheet."""
    keys = set(map(column_key, finder.names))
    lacking = [name for name in own.text if not _named_or_nth(finder.all, finder.all, name)]
    if lacking and not keys <= {"text", "textpair"} and not keys >= _IN_OUR_SHEETS:
        logger.warning(
            f"{finder.source} lacks {quote_values(lacking)}, which the model was made from, so the text is "
            f"{quote_values(column.name for column in text)}. {flag('text_column')} picks other columns."
        )


def _warn_of_other_label(source: str, own: Fields, label: list[Column]) -> None:
    names = [column.name for column in label]
    if own.label and not {"label", "labels"}.issuperset(map(column_key, names)):
        logger.warning(
            f"{source} lacks some of {quote_values(own.label)}, which the model's labels were from, so they are read "
            f"from {quote_values(names)}. {flag('label_column')} picks another column."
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
