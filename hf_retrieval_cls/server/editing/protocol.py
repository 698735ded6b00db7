"""The one way in which a route makes an edit. Three optional headers make it safe for a team.

`X-Based-On` is the version that the person saw, so that an edit which conflicts is refused. `Idempotency-Key` names
one attempt, so that sending it twice makes it once. `X-Editor` is the name that the history shows.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar, cast
from urllib.parse import unquote

from fastapi import Depends, Header, Request, Response

from ...loading import Model
from ...memory.history import EDITOR
from ...memory.report import HistoryEntry
from ...memory.timeline import Timeline
from ...storage.desk import Desk
from ...storage.version import Version
from ...support import JsonObject, UsageError, quote_value
from ..served import VERSION_HEADER, ServedModel
from .conflicts import Subject, check_unchanged

Answer = TypeVar("Answer", bound=JsonObject | None)
ACTION_HEADER = "X-Action"
REPEATED_HEADER = "Idempotent-Replayed"
MARK_PREFIX = "mark-"
MOST_NAME_LENGTH = 80
_TEXT_FIELDS = ("text", "text_pair")


def editor_name(
    x_editor: Annotated[str, Header(description="Who makes it, percent-encoded, for the history.")] = "",
) -> str | None:
    name = " ".join(unquote(x_editor).split())
    if len(name) > MOST_NAME_LENGTH or not name.isprintable():
        raise UsageError(f"X-Editor: give a name of up to {MOST_NAME_LENGTH} printable characters.")
    return name or None


Editor = Annotated[str | None, Depends(editor_name)]


@dataclass(frozen=True)
class Attempt:
    """A request to edit, with what its headers say."""

    served: ServedModel
    response: Response
    editor: str | None
    seen: Version | None
    key: str | None

    async def make(
        self, subject: Subject, change: Callable[[Model], Answer], swaps: Callable[[Model], bool] | None = None
    ) -> Answer:
        """Make the change once, unless its subject has changed, and return when it is on disk."""
        desk = self.served.desk
        has_kept_receipt = False

        def once(model: Model) -> JsonObject:
            nonlocal has_kept_receipt
            if self.key and (receipt := _valid_receipt(desk, self.key, model)):
                self.response.headers[REPEATED_HEADER] = "true"
                return receipt
            if self.seen:
                check_unchanged(subject, self.seen, Version.of(model), Timeline(*model._parts.store.snapshot()))
            receipt = self._signed(model, change)
            # It is kept before the model is saved, so that no crash leaves an edit without its receipt.
            if self.key:
                desk.keep_receipt(self.key, receipt | {"answer": _without_texts(receipt["answer"])})
                has_kept_receipt = True
            return receipt

        def forget() -> None:
            if self.key and has_kept_receipt:
                desk.keep_receipt(self.key, None)

        receipt = await self.served.edit(once, swaps=swaps, if_unsaved=forget)
        self.response.headers[VERSION_HEADER] = receipt["version"]
        if receipt["action"]:
            self.response.headers[ACTION_HEADER] = receipt["action"]
        return cast(Answer, receipt["answer"])

    def _signed(self, model: Model, change: Callable[[Model], Answer]) -> JsonObject:
        """Make the change in the editor's name, and note the entry or the mark that it leaves."""
        last_entry_id = model._parts.store.memory.last_entry_id
        desk = self.served.desk
        last_mark = desk.last_made
        token = EDITOR.set(self.editor)
        try:
            answer = change(model)
        finally:
            EDITOR.reset(token)
        memory, history = model._parts.store.snapshot()
        entry: HistoryEntry | None = history[-1].summary if memory.last_entry_id > last_entry_id else None
        action = None
        if entry:
            action = str(entry["id"])
        elif desk.last_made != last_mark:
            action = f"{MARK_PREFIX}{desk.last_made}"
        return {"answer": answer, "action": action, "entry": entry, "version": str(Version.of(model))}


async def _attempt(
    request: Request,
    response: Response,
    editor: Editor,
    x_based_on: Annotated[str | None, Header(description="The `X-Model-Version` of what you saw.")] = None,
    idempotency_key: Annotated[str | None, Header(description="A new random string, and the same on a retry.")] = None,
) -> Attempt:
    key = None
    if idempotency_key:
        # The same key on another request is another edit, and must not be answered with this one's receipt.
        address = f"{idempotency_key}\n{request.method}\n{request.url.path}?{request.url.query}\n"
        key = hashlib.sha256(address.encode(errors="replace") + await request.body()).hexdigest()
    seen = None if x_based_on is None else _parsed_version(x_based_on)
    return Attempt(request.app.state.served, response, editor, seen, key)


EditAttempt = Annotated[Attempt, Depends(_attempt)]


def _valid_receipt(desk: Desk, key: str, model: Model) -> JsonObject | None:
    """Return the receipt of an earlier attempt, unless a crash kept its edit from being saved."""
    receipt = desk.receipt(key)
    if receipt is None or _parsed_version(receipt["version"]).origin != Version.of(model).origin:
        return None
    if (entry := receipt["entry"]) is None:
        return receipt
    memory, history = model._parts.store.snapshot()
    saved = next((other.summary for other in history if other.id == entry["id"]), entry)
    return receipt if memory.last_entry_id >= entry["id"] and saved == entry else None


def _without_texts(answer: JsonObject | None) -> JsonObject | None:
    """Keep texts out of a receipt, where a purge would not find them."""
    return answer and {name: value for name, value in answer.items() if name not in _TEXT_FIELDS}


def _parsed_version(text: str) -> Version:
    found = re.fullmatch(r"([^.]+)\.([0-9]{1,18})\.(.+)", text)
    if found is None:
        raise UsageError(f"X-Based-On: {quote_value(text)} is no version. Send back an {VERSION_HEADER}.")
    return Version(found[1], int(found[2]), found[3])
