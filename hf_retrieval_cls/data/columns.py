"""Which column holds the text, the pair, the label and the id."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import UsageError, listed, logger, suggestion
from .options import ReadOptions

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
_PAIR = ("textpair", "aspect")
_ID = ("id", "ticketid", "exampleid", "uid", "uuid")
_PAIRED = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"), ("text1", "text2")),
    *(("texta", "textb"), ("question", "sentence")),
)
_KNOWN = {*_TEXT, *_LABEL, *_PAIR, *_ID, *(name for pair in _PAIRED for name in pair)}


@dataclass(frozen=True)
class Columns:
    text: list[str]
    pair: str | None
    label: str | None
    id: str | None


def column_key(name: Any) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", str(name)[:200]).casefold()


def header_score(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many different column names, usual or asked for, a row has."""
    asked = [*(options.text_column or []), options.pair_column, options.label_column, options.id_column]
    known = _KNOWN | {column_key(part) for name in asked if name for part in (name, *name.split(","))}
    return len({column_key(cell) for cell in cells if cell} & known)


def choose_columns(source: str, names: list[str], options: ReadOptions, *, labelled: bool) -> Columns:
    finder = _Finder(source, [name for name in names if name])
    label = finder.asked(options.label_column, "--label-column")
    pair = finder.asked(options.pair_column, "--pair-column")
    identifier = finder.asked(options.id_column, "--id-column")
    text = finder.asked_several(options.text_column or [], "--text-column")
    if not text:
        text, pair = _usual_text(finder, pair)
    pair = pair or finder.usual(_PAIR, "--pair-column")
    identifier = identifier or finder.usual(_ID, "--id-column")
    if labelled:
        label = label or finder.usual(_LABEL, "--label-column") or finder.fail("label", "--label-column")
    return Columns(text, pair, label if labelled else None, identifier)


def _usual_text(finder: "_Finder", pair: str | None) -> tuple[list[str], str | None]:
    present = {column_key(name) for name in finder.free}
    if "text" not in present:
        for first, second in _PAIRED:
            if pair is None and {first, second} <= present:
                return [finder.take(first, "--text-column")], finder.take(second, "--pair-column")
        heading, body = present & {"subject", "title"}, (present & set(_TEXT)) - {"subject", "title", "ticket"}
        if len(heading) == len(body) == 1:
            joined = [finder.take(name, "--text-column") for name in (*heading, *body)]
            logger.warning("%s: the text is %r and %r, joined. --text-column picks others.", finder.source, *joined)
            return joined, pair
    if len(finder.names) == 1 and finder.free and not present & _KNOWN:
        raise UsageError(
            f"{finder.source} has one column, headed {listed(finder.names)}. If that is its name, give it with "
            "--text-column. If it is the first text, add --header-row 0 --text-column 1. If the file has more "
            "columns, give --separator."
        )
    return [finder.usual(_TEXT, "--text-column") or finder.fail("text", "--text-column")], pair


class _Finder:
    """Hands out each column once."""

    def __init__(self, source: str, names: list[str]) -> None:
        self.source, self.names, self.free = source, names, list(names)

    def take(self, name: str, flag: str) -> str:
        matches = [column for column in self.free if column == name]
        matches = matches or [column for column in self.free if column_key(column) == column_key(name)]
        if len(matches) > 1:
            raise UsageError(f"{self.source} has the column {name!r} twice. Rename one, or spell it exactly in {flag}.")
        if not matches:
            raise UsageError(
                f"{self.source} has no unused column {name!r}.{suggestion(name, self.free)} "
                f"Its columns are {listed(self.names, 30)}. Correct {flag}."
            )
        self.free.remove(matches[0])
        return matches[0]

    def asked(self, name: str | None, flag: str) -> str | None:
        return None if name is None else self.take(name, flag)

    def asked_several(self, names: list[str], flag: str) -> list[str]:
        split = [part for name in names for part in ([name] if name in self.names else name.split(","))]
        return [self.take(name, flag) for name in split]

    def usual(self, candidates: tuple[str, ...], flag: str) -> str | None:
        found = [name for name in candidates if any(column_key(column) == name for column in self.free)]
        if len(found) > 1 and found[0] != candidates[0]:
            spelled = [column for column in self.free if column_key(column) in found]
            raise UsageError(f"{self.source}: any of the columns {listed(spelled)} could be meant. Choose with {flag}.")
        return self.take(found[0], flag) if found else None

    def fail(self, role: str, flag: str) -> str:
        keyword = flag.removeprefix("--").replace("-", "_")
        raise UsageError(
            f"{self.source} has no {role} column. Its columns are {listed(self.names, 30)}. Name one with {flag} "
            f"({keyword}= in Python). If those are not the column names, give --header-row (0 for none) or --separator."
        )
