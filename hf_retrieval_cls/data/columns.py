"""Which column holds the text, the pair, the label and the id."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, NoReturn

from ..support.errors import UsageError, logger, quote_values, spelling_hint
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
_PAIR = ("textpair", "aspect")
_ID = ("id", "ticketid", "exampleid", "uid", "uuid")
_PAIRED = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"), ("text1", "text2")),
    *(("texta", "textb"), ("question", "sentence")),
)
LABEL_NAMES = {*_LABEL, *_TAGS}
_KNOWN = {*_TEXT, *_LABEL, "tags", *_PAIR, *_ID, *(name for pair in _PAIRED for name in pair)}
# These also start the lines that describe an export, above its table.
_DETAILS = {"title", "subject", "description", "comment", "query", "document", "ticket", "review"}


class Column(NamedTuple):
    name: str
    position: int


@dataclass(frozen=True)
class Columns:
    text: list[Column]  # joined
    pair: Column | None
    label: list[Column]  # several are one row's tags
    id: Column | None
    others: list[Column]
    source: Column | None  # these two are as `suggest --random` and `memory export` write them
    draw: Column | None

    @property
    def text_fields(self) -> list[str]:
        """The fields that say, in a file of results, which text a row is about."""
        names = ["id", "text"] if self.id else ["text"]
        return [*names, "text_pair"] if self.pair else names


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", name[:200]).casefold()


def header_score(cells: Iterable[str], options: ReadOptions) -> int:
    """Count the different column names, usual or asked for, that a row has."""
    asked = [*(options.text_column or []), options.pair_column, options.label_column, options.id_column]
    return len({column_key(cell) for cell in cells if cell} & (_KNOWN | _keys(asked)))


def names_text(cells: Iterable[str], options: ReadOptions, *, surely: bool) -> bool:
    """Say whether a row names the text column. `surely` leaves out the names that a title could have."""
    usual = set(_TEXT) - _DETAILS if surely else set(_TEXT)
    return any(column_key(cell) in (_keys(options.text_column or []) or usual) for cell in cells if cell)


def _keys(asked: Sequence[str | None]) -> set[str]:
    return {column_key(part) for name in asked if name for part in (name, *re.split(r",|#\d+", name)) if part}


def choose_columns(source: str, names: list[str], options: ReadOptions, *, labelled: bool) -> Columns:
    finder = _Finder(source, names)
    label_columns = _TagColumns(finder) if options.multi_label else _LabelColumn(finder)
    label = label_columns.asked(options.label_column)
    pair = finder.asked(options.pair_column, "--pair-column")
    identifier = finder.asked(options.id_column, "--id-column")
    parts = [part for name in options.text_column or [] for part in ([name] if name in names else name.split(","))]
    text = [column for part in parts for column in finder.asked(part, "--text-column")]
    if not text:
        text, pair = _usual_text(finder, pair)
    pair = pair or finder.usual(_PAIR, "--pair-column")
    identifier = identifier or finder.usual(_ID, "--id-column")
    if labelled and not label:
        label = label_columns.usual()
    return Columns(
        text,
        finder.only(pair, "--pair-column"),
        label if labelled else [],
        finder.only(identifier, "--id-column"),
        finder.free,
        *_origin_columns(finder),
    )


def _origin_columns(finder: "_Finder") -> tuple[Column | None, Column | None]:
    """Find `source` and `draw`. Many tables have a source of their own, so it counts only beside more of ours."""
    by_key = {column_key(column.name): column for column in finder.free}
    is_ours = "draw" in by_key or {"row", "correction"} <= by_key.keys()
    return by_key.get("source") if is_ours else None, by_key.get("draw")


class _LabelColumn:
    """Finds the labels in a table that was not said to have tags. It may still turn out to have them."""

    def __init__(self, finder: "_Finder") -> None:
        self.finder = finder

    def asked(self, name: str | None) -> list[Column]:
        return self.finder.asked(name, "--label-column")

    def usual(self) -> list[Column]:
        found = self.finder.usual(_LABEL, "--label-column") or _usual_tags(self.finder, _TAGS)
        return found or self.finder.fail("label", "--label-column", " For a column per tag, give --multi-label.")


class _TagColumns(_LabelColumn):
    """Finds the tags, which may be in several columns, or in none but one-hot ones."""

    def asked(self, name: str | None) -> list[Column]:
        names = name.split(",") if name and name not in self.finder.names else [name]
        return [column for part in names for column in self.finder.asked(part, "--label-column")]

    def usual(self) -> list[Column]:
        return _usual_tags(self.finder, _TAGS + _LABEL)


def _usual_tags(finder: "_Finder", names: Sequence[str]) -> list[Column]:
    """Find the columns of the first of these names, also where they are numbered, as "Tag 2" or "Labels.1"."""
    keys = {column.name: column_key(column.name) for column in finder.free}
    for usual in names:
        if found := [name for name in keys if re.fullmatch(rf"{usual}(\.?\d+)?", keys[name])]:
            return [column for name in found for column in finder.asked(name, "--label-column")]
    return []


def _usual_text(finder: "_Finder", pair: list[Column]) -> tuple[list[Column], list[Column]]:
    keys = [column_key(column.name) for column in finder.free]
    # A repeated column, such as Jira's comments, is the text only where nothing else can be.
    usual = [name for name in _TEXT if keys.count(name) == 1] if "text" not in keys else []
    if "text" not in keys:
        for first, second in _PAIRED:
            if not pair and first in keys and second in keys:
                return finder.asked(first, "--text-column"), finder.asked(second, "--pair-column")
        heading = set(usual) & {"subject", "title"}
        body = set(usual) - {"subject", "title", "ticket"}
        if len(heading) == len(body) == 1:
            joined = [column for name in (*heading, *body) for column in finder.asked(name, "--text-column")]
            names = [column.name for column in joined]
            logger.warning("%s: the text is %r and %r, joined. --text-column picks others.", finder.source, *names)
            return joined, pair
    if len(finder.names) == 1 and finder.free and _KNOWN.isdisjoint(keys):
        raise UsageError(
            f"{finder.source} has one column, headed {quote_values(finder.names)}. If that is its name, give it with "
            "--text-column. If it is the first text, add --header-row 0 --text-column 1. If the file has more "
            "columns, give --separator."
        )
    text = finder.usual(usual or _TEXT, "--text-column") or finder.fail("text", "--text-column")
    finder.only(text, "--text-column")
    return text, pair


class _Finder:
    """Hands out each column once."""

    def __init__(self, source: str, names: list[str]) -> None:
        self.source = source
        self.names = [name for name in names if name]
        self.all = [Column(name, position) for position, name in enumerate(names) if name]
        self.free = list(self.all)

    def asked(self, name: str | None, flag: str) -> list[Column]:
        """Take every column of that name, or with "name#2" the second of them."""
        if name is None:
            return []
        matches = _named(self.free, name)
        if not matches and (nth := re.fullmatch(r"(.+)#([1-9]\d{0,5})", name)):
            matches = _named(self.all, nth[1])[int(nth[2]) - 1 : int(nth[2])]
        if not matches:
            raise UsageError(
                f"{self.source} has no unused column {name!r}.{spelling_hint(name, [free.name for free in self.free])} "
                f"Its columns are {quote_values(self.names, 30)}. Correct {flag}."
            )
        self.free = sorted(set(self.free) - set(matches), key=lambda column: column.position)
        return matches

    def usual(self, candidates: Sequence[str], flag: str) -> list[Column]:
        found = [name for name in candidates if _named(self.free, name)]
        if len(found) > 1 and found[0] not in (_TEXT[0], _LABEL[0], _PAIR[0], _ID[0]):
            spelled = dict.fromkeys(column.name for column in self.free if column_key(column.name) in found)
            raise UsageError(
                f"{self.source}: any of the columns {quote_values(spelled)} could be meant. Choose with {flag}."
            )
        return self.asked(found[0], flag) if found else []

    def only(self, columns: list[Column], flag: str) -> Column | None:
        if len(columns) > 1:
            name = columns[0].name
            raise UsageError(
                f"{self.source} has {len(columns)} columns named {name!r}. "
                f"Choose with {flag} {name + '#1'!r} for the first, {name + '#2'!r} for the second."
            )
        return columns[0] if columns else None

    def fail(self, role: str, flag: str, hint: str = "") -> NoReturn:
        keyword = flag.removeprefix("--").replace("-", "_")
        raise UsageError(
            f"{self.source} has no {role} column. Its columns are {quote_values(self.names, 30)}. Name one with {flag} "
            f"({keyword}= in Python). If those are not the column names, give --header-row (0 for none) or --separator."
            + hint
        )


def _named(columns: list[Column], name: str) -> list[Column]:
    exact = [column for column in columns if column.name == name]
    return exact or [column for column in columns if column_key(column.name) == column_key(name)]
