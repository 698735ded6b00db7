"""The routes that take a file, and those that make a first model or a better one."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool

from ...data.examples import load_examples
from ...data.origins import looks_reviewed, without_erased
from ...data.sources import SUFFIXES, Row
from ...data.table import read_options
from ...data.uploads import Place, UploadedInbox, drop_orphans, store_without
from ...loading import Model
from ...memory.erasing import describe_erased
from ...memory.labels import check_classes, described_classes, required_label
from ...memory.timeline import EditConflict
from ...review.applying import apply_changes
from ...storage.atomic import lock_promptly
from ...storage.version import Version
from ...support import JsonObject, UsageError, flag, muted, quote_value, quote_values
from ..bodies import Described, UploadOptions
from ..editing.conflicts import Subject
from ..editing.protocol import EditAttempt, Editor
from ..notes import notes_for_the_page
from ..reviewing.answers import class_for_none
from ..reviewing.inbox import Inbox, Inboxes
from ..served import ServedModel
from ..worker import ThisWorker, Worker, current_router
from .labels import LabelledTable, NoLabels, check_size, described_labels

Options = Annotated[UploadOptions, Query()]
_PREVIEWED_ROWS = 3

upload_routes = current_router("Uploads", "/uploads")
job_routes = current_router("Training", "/jobs")


@upload_routes.put("/inbox")
async def upload_inbox(worker: ThisWorker, request: Request, options: Options, editor: Editor) -> JsonObject:
    """Makes the file in the body the inbox, in place of an earlier upload. The limit is 50 MB and 50,000 rows.

    It gives the number of `rows`, the `first` of them as they were read, and `notes` on the file's problems. For a
    sheet it counts the `corrections` that PUT /uploads/labels would save. This route saves none of them.
    """
    async with _received(request, worker.served.editable_folder(), options.name) as upload:
        return await run_in_threadpool(_take_inbox, worker, upload, options, editor)


@upload_routes.delete("/inbox", status_code=204)
def delete_inbox(worker: ThisWorker, replaces: str | None = None) -> None:
    """Deletes the uploaded inbox, whose labels stay. The inbox that the server was started with comes back."""
    _replace_inbox(worker, None, replaces)


@upload_routes.put("/examples")
async def upload_examples(worker: ThisWorker, request: Request, options: Options, editor: Editor) -> JsonObject:
    """Starts a model from the table in the body, which has texts and labels.

    The limits and the answer are as for an inbox, with the `label_columns`, the `classes` and the `job`. Where the
    folder has a model, `replaces` must be its version. That one is then set aside in a subfolder.
    """
    _check_can_start(worker, options.replaces)
    async with _received(request, worker.served.editable_folder(), options.name) as upload:
        found = await run_in_threadpool(_read_examples, worker.served, upload, options)
        if not options.preview:
            given = {"data": str(upload.path), "names": {str(upload.path): upload.name}, **options.reading()}
            given["none_label"] = None if found["multi_label"] else class_for_none(list(found["classes"]))
            found["job"] = await run_in_threadpool(worker.jobs.start, "start", given, editor, upload.place.discard)
            upload.is_kept = True
        return found


@upload_routes.put("/labels")
async def upload_labels(worker: ThisWorker, request: Request, options: Options, edit: EditAttempt) -> JsonObject:
    """Adds the labelled table in the body to the model, as one edit. Of a sheet it takes only the corrections.

    The limits and the answer are as for an inbox, with the `classes`, the `new_classes` among them, and how many
    rows are `added`, `relabelled` and `unchanged`. The file is not kept.
    """
    async with _received(request, worker.served.editable_folder(), options.name) as upload:
        model = worker.model
        with notes_for_the_page({str(upload.path): upload.name}) as notes:
            table = await run_in_threadpool(LabelledTable, upload.path, upload.name, options.reading(), worker.served)
            found = await run_in_threadpool(table.summary, model)
    usable = [row for row in table.examples.rows if not model._parts.store.memory.has_erased(row.digest)]
    found |= _preview(usable, notes + found.pop("notes"))
    if options.preview:
        return found
    # Other people's edits wait for this one, so its texts are encoded beforehand.
    known = await run_in_threadpool(table.encoded, model)

    def apply(present: Model) -> JsonObject:
        changes = table.changes(present)
        with muted():  # those on stale figures, which follow by themselves here
            apply_changes(present._parts, changes, measures=False, known=known if present is model else None)
        return dict(changes.counts())

    counts = await edit.make(Subject(digests={row.digest for row in table.examples.rows}), apply)
    worker.measurer.ask()
    return found | counts


@job_routes.post("/describe", status_code=202)
def start_from_descriptions(worker: ThisWorker, body: Described, editor: Editor) -> JsonObject:
    """Starts a model from what its classes mean, and gives the `job`. `replaces` is as for a table."""
    _check_can_start(worker, body.replaces)
    labels = [required_label(item.label, f"The name of class {index + 1}") for index, item in enumerate(body.classes)]
    check_classes(labels, "The classes")
    pairs = [(label, item.description) for label, item in zip(labels, body.classes, strict=True)]
    described_classes(dict(pairs), [])
    options = {"label_descriptions": pairs, "none_label": class_for_none(labels)}
    return {"job": worker.jobs.start("start", options, editor)}


@job_routes.post("/improve", status_code=202)
def improve(worker: ThisWorker, editor: Editor) -> JsonObject:
    """Runs `retrain` in the background, and gives the `job`. GET /status has its progress, and then its verdict."""
    if not worker.model._parts.store.memory.own_examples:
        raise UsageError("The model has no examples to learn from yet. Label some tickets first.")
    return {"job": worker.jobs.start("improve", {}, editor)}


@job_routes.delete("/{job_id}", status_code=204)
def stop(worker: ThisWorker, job_id: str) -> None:
    """Stops that job, if it is running."""
    worker.jobs.stop(job_id)


@dataclass
class _Upload:
    name: str  # as the person knows it
    place: Place
    is_kept: bool = False

    @property
    def path(self) -> Path:
        return self.place.path


@asynccontextmanager
async def _received(request: Request, folder: Path, given_name: str) -> AsyncIterator[_Upload]:
    """Write the request's body to a new file, which is deleted again unless the caller takes over its place.

    The name gives only the suffix, so it cannot lead elsewhere.
    """
    name = "".join(filter(str.isprintable, re.split(r"[/\\]", given_name)[-1]))
    suffix = Path(name).suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(
            f"{quote_value(name)} is not a kind of file that can be read. Save it as one of: {', '.join(SUFFIXES)}."
        )
    upload = _Upload(name, Place(folder, suffix))
    try:
        with upload.path.open("xb") as output:
            async for block in request.stream():
                output.write(block)
        yield upload
    finally:
        if not upload.is_kept:
            upload.place.discard()


def _check_can_start(worker: Worker, replaces: str | None) -> None:
    worker.jobs.check_can_train()
    if worker.served.is_empty:
        return
    if not replaces:
        raise HTTPException(409, "This folder has a model already, and it stays. To replace it, choose Start again.")
    if replaces.partition(".")[0] != Version.of(worker.model).origin:
        raise EditConflict("Nothing was changed, since someone has replaced the model that you saw.")


def _read_examples(served: ServedModel, upload: _Upload, options: UploadOptions) -> JsonObject:
    with notes_for_the_page({str(upload.path): upload.name}) as notes:
        examples = load_examples(upload.path, read_options(options.reading()))
        check_size(examples, upload.name)
        if not served.is_empty:
            examples = without_erased(examples, served.model._parts.store.memory)
        check_classes(examples.classes, upload.name)
    return _preview(examples.rows, notes) | described_labels(examples)


def _take_inbox(worker: Worker, upload: _Upload, options: UploadOptions, editor: str | None) -> JsonObject:
    with notes_for_the_page({str(upload.path): upload.name}) as notes:
        whole = Inbox.of_file(str(upload.path), options.reading(), worker.served.fields, upload.name)
        inbox = whole.without(worker.served.purged)
        if not inbox.place_of:
            raise UsageError(f"{upload.name} has no text to review. Check the file, and {flag('text_column')}.")
    erased = {place for place, row in enumerate(whole.rows) if row is not inbox.rows[place]}
    if erased:
        notes.append(describe_erased(len(erased)))
    if added := [whole.table.columns[position] for position in sorted(whole.added_columns)]:
        notes.append(f"The inbox leaves out the columns {quote_values(added, 30)}, which are named like a download's.")
    corrections = _corrections_in(worker, upload, options, notes) if looks_reviewed(inbox.table.columns) else None
    if not options.preview and not _is_in_force(worker.inboxes, inbox):
        started_with = worker.inboxes.of_file.id if worker.inboxes.of_file else None
        new = UploadedInbox(
            file=upload.place.file,
            name=upload.name,
            by=editor,
            reading=options.reading(),
            instead_of=started_with,
            separator=whole.table.separator,
        )
        _replace_inbox(worker, new, options.replaces)
        upload.is_kept = True
        upload.place.release()
        if erased or inbox.added_columns:
            with lock_promptly(folder := worker.served.editable_folder()):
                store_without(folder, new, whole.table.columns, whole.rows, erased)
    return _preview([row for row in inbox.rows if row.text], notes) | {"corrections": corrections}


def _corrections_in(worker: Worker, upload: _Upload, options: UploadOptions, notes: list[str]) -> JsonObject | None:
    """Count what was typed into a download. A fault in that does not keep the file from being the inbox."""
    try:
        with notes_for_the_page({str(upload.path): upload.name}):
            return LabelledTable(upload.path, upload.name, options.reading(), worker.served).summary(worker.model)
    except NoLabels:
        return None
    except UsageError as error:
        notes.append(f"Its corrections cannot be saved. {error}")
        return None


def _is_in_force(inboxes: Inboxes, inbox: Inbox) -> bool:
    """Say whether this very table is the inbox already, as after an upload that is sent twice."""
    if inboxes.upload() is None:
        return False
    present = inboxes.current()
    has_same_cells = present.own_cells() == inbox.own_cells()
    return has_same_cells and (present.name, present.id) == (inbox.name, inbox.id)


def _replace_inbox(worker: Worker, new: UploadedInbox | None, seen: str | None) -> None:
    folder = worker.served.editable_folder()
    with lock_promptly(folder):
        if seen is not None and seen != (worker.inboxes.stamp() or ""):
            raise EditConflict("Nothing was changed, since someone has replaced the inbox that you saw.")
        worker.desk.set_fact("inbox", dict(new) if new else None)
    drop_orphans(folder)


def _preview(rows: list[Row], notes: list[str]) -> JsonObject:
    first = [{"text": row.text, "text_pair": row.text_pair, "labels": row.labels} for row in rows[:_PREVIEWED_ROWS]]
    return {"rows": len(rows), "first": first, "notes": notes}
