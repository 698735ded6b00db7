"""Which inbox is in force: an uploaded file, the file that the server was started with, or the collected texts."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fastapi import HTTPException

from ...data.uploads import UploadedInbox, uploaded_inbox
from ...inference.classifier import Classifier
from ...memory.rows import Encoded
from ...storage.collected import Collected, State
from ...support.errors import UsageError
from ..notes import notes_for_the_page
from ..served import ServedModel
from .inbox import Inbox

_JOINING_SECONDS = 60


class Inboxes:
    def __init__(self, served: ServedModel, of_file: Inbox | None, collected: Collected | None) -> None:
        self.of_file = of_file
        self._served = served
        self._collected = collected
        self._lock = threading.Lock()
        self._uploaded: tuple[UploadedInbox, Inbox] | None = None
        self._of_collected: Inbox | None = None
        self._state = State(None, (0, ""))
        self._read_at = 0.0

    def upload(self) -> UploadedInbox | None:
        """Return the upload that is in force. A server that is started with another --inbox than before means that."""
        upload = uploaded_inbox(self._served.desk)
        if upload is None or (self.of_file and self.of_file.id != upload["instead_of"]):
            return None
        return upload if Path(self._served.name, upload["file"]).is_file() else None

    def stamp(self) -> str | None:
        """Return what names the inbox in force without reading it, or None if there is none."""
        if upload := self.upload():
            return Path(upload["file"]).parent.name
        if self.of_file:
            return self.of_file.id
        return "collected" if self._collected else None

    def current(self, holding: Sequence[int] = ()) -> Inbox:
        with self._lock:
            upload = self.upload()
            known_keys = None
            if self._uploaded and self._uploaded[0] != upload:
                known_keys = self._uploaded[1].known_keys if upload and "id" in upload else None
                self._uploaded[1].close()
                self._uploaded = None
            if upload:
                inbox = self._uploaded[1] if self._uploaded else self._read(upload, known_keys)
                self._uploaded = (upload, inbox.without(self._served.purged))
                return self._uploaded[1]
            if self.of_file:
                self.of_file = self.of_file.without(self._served.purged)
                return self.of_file
            if self._collected:
                return self._caught_up(self._collected, holding)
        raise HTTPException(404, "This server has no inbox. Upload one, or start it with --inbox FILE or --collect.")

    def start_encoding(self, model: Classifier) -> None:
        """Get a file's texts ready before anyone asks. A file that cannot be read must not keep a server down."""
        with suppress(UsageError):
            if self.of_file or self.upload():
                self.current().pool(model)

    def close(self) -> None:
        for inbox in (self.of_file, self._of_collected, self._uploaded[1] if self._uploaded else None):
            if inbox:
                inbox.close()

    def _read(self, upload: UploadedInbox, known_keys: tuple[Classifier, Encoded] | None) -> Inbox:
        path = str(Path(self._served.name, upload["file"]))
        with notes_for_the_page({path: upload["name"]}):  # whoever uploaded it has seen them
            inbox = Inbox.of_file(path, upload["reading"], self._served.name, upload["name"])
        inbox.id = upload.get("id", inbox.id)
        inbox.known_keys = known_keys
        return inbox

    def _caught_up(self, collected: Collected, holding: Sequence[int]) -> Inbox:
        """New texts join once a minute, or at once if `holding` names one. An erased text leaves at once."""
        inbox = self._of_collected
        state = collected.state()
        is_due = time.monotonic() - self._read_at > _JOINING_SECONDS
        needs_more = inbox is None or not inbox.rows or is_due or not inbox.places.keys() >= set(holding)
        has_more = state.newest_id != self._state.newest_id
        if inbox is None or state.erasures != self._state.erasures or (needs_more and has_more):
            known_keys = inbox.known_keys if inbox else None
            inbox = self._of_collected = Inbox.of_collected(collected)
            inbox.known_keys = known_keys
            self._state = state
            self._read_at = time.monotonic()
        return inbox
