"""The routes that say how the model stands, and that choose how much it routes."""

from dataclasses import asdict
from pathlib import Path

from fastapi import APIRouter, Depends

from ..evaluation.remeasuring import Choices, precision_choices, reestimate
from ..inference.classifier import Classifier
from ..inference.measuring.estimate import LEAST_CHECKS, unseen_checks, wanted_precision
from ..inference.measuring.wording import class_records, describe_miss, what_figures_are_about
from ..memory.changes import without_cancelled_pairs
from ..memory.history import History, kind_of
from ..storage.collected import Collected
from ..storage.database import DatabaseFault
from ..support.formats import JsonObject
from ..support.log import muted
from .bodies import Measuring
from .drift import check_figures, traffic_since_checks
from .editing.conflicts import Subject
from .editing.protocol import EditAttempt
from .making.jobs import Jobs
from .reviewing.figures import Measurer, needs_measuring
from .reviewing.inboxes import Inboxes
from .reviewing.tickets import ENOUGH_CHECKS, FRESH_DAYS, Tickets, fresh_checks
from .served import Frozen, ServedModel
from .settings import MOST_UPLOAD_BYTES
from .slow import SlowValue

PRECISIONS = (0.7, 0.8, 0.9, 0.95, 0.99)


def status_routes(served: ServedModel, inboxes: Inboxes, jobs: Jobs, collected: Collected | None) -> APIRouter:
    router = APIRouter(tags=["The model"], dependencies=[Depends(served.current)])

    @router.get("/status")
    def status() -> JsonObject:
        """Gives the `classes` with their sizes, the `estimate`, the `threshold`, and whether those are stale.

        `about` says in a sentence what these figures are true of. `checks` has their figures and their age. With
        --collect, `traffic` has the shares of labels and abstentions since then, and how far they have `moved`. `job`
        is the last training that the page started. A server on an empty folder has no model, and says `is_empty`.
        """
        of_server: JsonObject = {
            "name": Path(served.name).resolve().name,
            "is_empty": served.is_empty,
            "read_only": served.read_only,
            "most_upload_bytes": MOST_UPLOAD_BYTES,
            "can_train": jobs.can_train,
        }
        try:
            of_server |= _desk_status(served, inboxes, jobs)
        except DatabaseFault as fault:
            if fault.may_pass:
                raise
            of_server |= {"inbox": False, "inbox_stamp": None, "job": None, "notes": [str(fault)]}
        return of_server if served.is_empty else of_server | _model_status(Frozen(served.model), collected)

    @router.get("/overview")
    def overview() -> JsonObject:
        """Gives what the page needs to say what is worth doing: the `checks`, the `inbox`, and the edits so far."""
        model = served.model
        memory, history = model.parts.store.snapshot()
        checks = {"usable": len(unseen_checks(memory)), "fresh": fresh_checks(memory)}
        checks |= {"least": LEAST_CHECKS, "enough": ENOUGH_CHECKS, "fresh_days": FRESH_DAYS}
        inbox = None
        if inboxes.stamp():
            tickets = Tickets(inboxes.current(), model, served.desk)
            inbox = tickets.inbox.progress(model, tickets.skipped) | {"checks_left": tickets.checks_left()}
            checks["skipped"] = tickets.skipped_checks
        has_chosen = any(kind_of(entry.summary) == "threshold" for entry in without_cancelled_pairs(history))
        return {
            "checks": checks,
            "inbox": inbox,
            "has_chosen_threshold": has_chosen or memory.has_threshold or wanted_precision(memory) is not None,
            "labelled_since_training": _labelled_since_training(history, jobs.last()),
        }

    return router


def threshold_routes(served: ServedModel, measurer: Measurer) -> APIRouter:
    router = APIRouter(tags=["The model"], dependencies=[Depends(served.current)])
    last_choices = SlowValue[Choices | None]()

    @router.post("/estimate")
    async def measure_again(body: Measuring, edit: EditAttempt) -> JsonObject:
        """Measures the model and sets its threshold again, as `reestimate` does, and gives the new estimate."""

        def measure(model: Classifier) -> JsonObject:
            found = reestimate(model, target_precision=body.target_precision)
            return {**found, "about": what_figures_are_about(model.parts.store.memory)}

        return await edit.make(Subject(is_threshold=True), measure)

    @router.post("/estimate/soon", status_code=202)
    async def measure_soon() -> None:
        """Measures the model on its checks at the next pause in the edits. That leaves no entry in the history."""
        served.editable_folder()
        measurer.ask()

    @router.get("/precisions")
    def precisions() -> JsonObject:
        """Gives the `choices`: what a threshold for each usual precision would route. It is null with too few rows."""
        parts = served.model.parts
        memory = parts.store.memory
        wanted = sorted({*PRECISIONS, wanted_precision(memory) or PRECISIONS[0]})
        with muted():
            return {"choices": last_choices.get(memory, lambda: precision_choices(parts.readout, memory, wanted))}

    @router.delete("/threshold", status_code=204)
    async def route_everything(edit: EditAttempt) -> None:
        """Takes the model's threshold away, with the precision that it was set for."""

        def remove(model: Classifier) -> None:
            model.set_threshold(None, abstain_unfamiliar=model.parts.store.memory.abstains_on_unfamiliar)

        await edit.make(Subject(is_threshold=True), remove)

    return router


def _desk_status(served: ServedModel, inboxes: Inboxes, jobs: Jobs) -> JsonObject:
    stamp = inboxes.stamp()
    upload = inboxes.upload()
    marks = served.desk.marks()
    return {
        "inbox": stamp is not None,
        "inbox_stamp": stamp,
        "inbox_is_uploaded": upload is not None,
        "inbox_by": upload["by"] if upload else None,
        "last_mark": marks[-1].id if marks else 0,
        "job": jobs.last(),
    }


def _model_status(model: Frozen, collected: Collected | None) -> JsonObject:
    memory = model.parts.store.memory
    return {
        "version": model.version,
        "classes": class_records(memory),
        "examples": len(memory.own_examples),
        "multi_label": memory.multi_label,
        "pairs": any(memory.text_pairs),
        "fields": asdict(memory.fields) if memory.fields else None,
        "none_label": memory.none_label,
        "estimate": model.estimate,
        "about": what_figures_are_about(memory) if model.estimate or memory.threshold else None,
        "missed_precision": describe_miss(memory),
        "threshold": model.threshold,
        "has_threshold": memory.has_threshold,
        "target_precision": memory.threshold.target_precision if memory.threshold else None,
        "threshold_is_stale": model.threshold_is_stale,
        "needs_measuring": needs_measuring(memory),
        "checks": check_figures(memory),
        "traffic": traffic_since_checks(memory, collected),
    }


def _labelled_since_training(history: History, job: JsonObject | None) -> int:
    """Count the texts that were labelled since the last swap, or since the last attempt at one."""
    started = job["started"] if job else ""
    labelled = 0
    for action in (entry.summary for entry in reversed(without_cancelled_pairs(history))):
        if kind_of(action) == "retrain" or action["time"] < started:
            break
        if action["action"] in ("add", "apply", "relabel") and action.get("source") != "check":
            labelled += len([*action.get("ids", []), *action.get("added", []), *action.get("relabelled", [])])
    return labelled
