"""The routes of the inbox: its tickets and their answers, its topics, its counts and its download."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool

from ...evaluation.counts import Count as ClassCount
from ...evaluation.counts import Tally
from ...inference.classifier import Classifier
from ...inference.scorer import Scorer
from ...review.applying import apply_changes
from ...review.pool import Pool, described_row, rows_by_digest
from ...review.topics import Topic, topics
from ...support import JsonObject, UsageError, muted
from ..bodies import Count, InboxLabels, InboxRows, TicketAnswer
from ..editing.conflicts import Subject
from ..editing.memory_routes import apply_rows, label_set
from ..editing.protocol import EditAttempt
from ..served import Frozen
from ..worker import ThisWorker, current_router
from .answers import Answers
from .download import sheet_of
from .inbox import MOST_COUNTED, Inbox, Inboxes
from .tickets import Tickets

NOTES_HEADER = "X-Notes"
_MEDIA_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}

inbox_routes = current_router("The inbox", "/inbox")


@inbox_routes.get("/tickets")
def tickets(
    worker: ThisWorker,
    reviewer: Annotated[str, Query(min_length=1, max_length=100)],
    only_checks: bool = False,
    count: Annotated[int, Query(ge=1, le=10)] = 2,
) -> JsonObject:
    """Gives the progress, and a `count` of `tickets` that no other `reviewer` gets while this one keeps asking.

    A ticket has its whole `text`, what was `read` of it and its other `columns`. One that `is_check` was drawn at
    random, and has no `prediction`. While the inbox is being encoded, there are only checks.
    """
    inbox = worker.inboxes.current()
    model = worker.model
    found = Tickets(inbox, model, worker.desk)
    progress = found.progress()
    name = None if worker.served.read_only else reviewer
    can_choose = progress["is_ready"] or only_checks
    return progress | {
        "tickets": found.handed_to(name, only_checks=only_checks, count=count) if can_choose else [],
        "with_colleagues": found.with_colleagues(name),
    }


@inbox_routes.post("/answers")
async def answer(worker: ThisWorker, body: TicketAnswer, edit: EditAttempt) -> JsonObject:
    """Labels one ticket, or skips it, and gives the counts. The figures on the checks follow within seconds."""
    if (body.labels is None) == (body.instead is None):
        raise UsageError("Give either `labels` or `instead`.")
    labels = None if body.labels is None else label_set(worker.model, body.labels, "labels")

    def take(model: Classifier) -> JsonObject:
        found = Tickets(worker.inboxes.current(holding=[body.row] if body.row else []), model, worker.desk)
        if body.instead == "skip":
            found.skip(body.ticket)
            return {}
        is_check = body.ticket in found.inbox.drawn_by_key
        changes = found.changes(body.ticket, labels, worker.watcher.restart_for(found.inbox) if is_check else 0)
        with muted():  # those on stale figures, which follow by themselves here
            apply_changes(model._parts, changes, measures=False, known=found.known_keys(body.ticket))
        return changes.counts()

    # A check's key is more than a digest, and matches none here: a text may be checked several times.
    counts = await edit.make(Subject(digests=[body.ticket], labels=labels or ()), take)
    worker.measurer.ask()
    return counts


@inbox_routes.get("")
def progress(worker: ThisWorker) -> JsonObject:
    """Gives the number of `rows`, and how many are `encoded`, `blank`, `labelled`, `inherited` and `skipped`."""
    return Tickets(worker.inboxes.current(), worker.model, worker.desk).progress()


@inbox_routes.post("/labels")
async def label_rows(worker: ThisWorker, body: InboxLabels, edit: EditAttempt) -> JsonObject:
    """Makes rows examples, as one edit. Answers as POST /corrections does."""
    labels = label_set(worker.model, body.labels, "labels")

    def label(model: Classifier) -> JsonObject:
        inbox = worker.inboxes.current(body.rows)
        places = dict.fromkeys(inbox.chosen(body.rows, body.digests))
        rows = [(place, replace(inbox.rows[place], labels=labels)) for place in places]
        changes = Answers(inbox, model._parts.store.memory).changes(model._parts, rows, "rows[{}]".format)
        return apply_rows(model, changes, [row for _, row in rows])

    return await edit.make(Subject(digests=await _digests(worker.inboxes, body), labels=labels), label)


@inbox_routes.post("/skips", status_code=204)
async def skip_rows(worker: ThisWorker, body: InboxRows, edit: EditAttempt) -> None:
    """Leaves rows out of the tickets."""

    def skip(model: Classifier) -> None:
        inbox = worker.inboxes.current(body.rows)
        keys = [inbox.digests[place] for place in inbox.chosen(body.rows, body.digests)]
        worker.desk.mark("skip", keys, model._parts.store.memory.last_entry_id, is_set=True)

    await edit.make(Subject(digests=await _digests(worker.inboxes, body)), skip)


@inbox_routes.delete("/skips", status_code=204)
async def bring_back_skipped_rows(
    worker: ThisWorker, edit: EditAttempt, row: Annotated[int | None, Query(ge=0)] = None
) -> None:
    """Puts a skipped row back, or all of them."""

    def bring_back(model: Classifier) -> None:
        inbox = worker.inboxes.current()
        digests = {inbox.digests[place] for number, place in inbox.places.items() if row in (None, number)}
        keys = [key for key in worker.desk.marked("skip") if key.partition(":")[0] in digests]
        worker.desk.mark("skip", keys, model._parts.store.memory.last_entry_id, is_set=False)

    await edit.make(Subject(), bring_back)


@inbox_routes.get("/topics")
def list_topics(worker: ThisWorker, quick: bool = False, members: Count = 2**31) -> JsonObject:
    """Gives the `topics` as `discover` does, each with so many of its `members` at most.

    `quick` takes the last groups, less the texts that have been labelled since.
    """
    inbox = worker.inboxes.current()
    pool = _encoded(inbox, worker.model)
    memory = worker.model._parts.store.memory
    found = inbox.topics.of(memory, lambda: topics(memory, pool), may_be_old=quick)
    known = rows_by_digest(memory)
    groups = [(topic, [place for place in topic["rows"] if inbox.digests[place] not in known]) for topic in found]
    return {"topics": [_topic_record(inbox, topic, places, members) for topic, places in groups if places]}


@inbox_routes.get("/counts")
def counts(worker: ThisWorker) -> JsonObject:
    """Gives the `counts` as `count` does, of a random 2,000 of the `texts` at most; that many were `counted`."""
    inbox = worker.inboxes.current()
    pool = _encoded(inbox, worker.model)
    model = worker.model
    places = [drawn.place for drawn in inbox.draw[:MOST_COUNTED]]
    found = inbox.counts.of(model._parts.store.memory, lambda: _counted(model._parts.scorer(), pool, places))
    return {"counts": found, "texts": len(inbox.draw), "counted": len(places)}


@inbox_routes.get("/table.{suffix}")
def download(worker: ThisWorker, suffix: Literal["xlsx", "csv"]) -> Response:
    """Gives the inbox as `predict --keep-columns` writes it, with each row's own answer under `correction`.

    The header `X-Notes` says, percent-encoded, where the file differs from the cells.
    """
    inbox = worker.inboxes.current()
    model = worker.model
    parts = Frozen(model)._parts
    with muted() as notes:
        sheet = sheet_of(
            inbox, _encoded(inbox, model), parts.scorer(), Answers(inbox, parts.store.memory), f".{suffix}"
        )
    headers = {"Content-Disposition": f'attachment; filename="labelled.{suffix}"', NOTES_HEADER: quote(" ".join(notes))}
    return Response(sheet, headers=headers, media_type=_MEDIA_TYPES[suffix])


def _encoded(inbox: Inbox, model: Classifier) -> Pool:
    if (pool := inbox.pool(model)) is None:
        raise HTTPException(409, "The inbox is still being read. Try again when that is done.")
    return pool


async def _digests(inboxes: Inboxes, body: InboxRows) -> set[str]:
    """Return the texts that a request is about. Reading a new inbox takes a while, so that is done in a thread."""
    if body.digests is not None:
        return set(body.digests)
    inbox = await run_in_threadpool(inboxes.current, body.rows)
    return {inbox.digests[inbox.places[number]] for number in body.rows if number in inbox.places}


def _topic_record(inbox: Inbox, topic: Topic, places: list[int], most: int) -> JsonObject:
    members = [
        {**described_row(inbox.numbers[place], inbox.rows[place]), "digest": inbox.digests[place]}
        for place in places[:most]
    ]
    return {**topic, "size": len(places), "rows": [inbox.numbers[place] for place in places], "members": members}


def _counted(scorer: Scorer, pool: Pool, places: Sequence[int]) -> list[ClassCount]:
    if not (places and len(scorer.memory)):
        return []
    tally = Tally(scorer)
    tally.add([pool.rows[place] for place in places], pool.encoded.take(places))
    return tally.counts()
