"""The routes that predict, that say how the model stands, and that choose how much it routes."""

from dataclasses import asdict
from pathlib import Path

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from ..evaluation.estimate import (
    LEAST_CHECKS,
    class_records,
    counted_checks,
    describe_miss,
    wanted_precision,
    what_figures_are_about,
)
from ..evaluation.remeasuring import precision_choices, reestimate
from ..evaluation.restarts import checks_lacking, unseen_checks
from ..inference.classifier import Classifier
from ..inference.prediction import Prediction
from ..memory.history import Entry
from ..memory.inputs import checked_text
from ..memory.timeline import Timeline, ids_in
from ..storage.database import DatabaseFault
from ..storage.version import Version
from ..support import JsonObject, UsageError, muted
from .batching import AnswerOptions
from .bodies import HubQuestion, Measuring, Pair, Question, with_notes
from .editing.conflicts import Subject
from .editing.protocol import EditAttempt
from .figures import check_figures, needs_measuring, traffic_since_checks
from .guard import json_response
from .metrics import Gauges
from .reviewing.tickets import ENOUGH_CHECKS, FRESH_DAYS, Tickets, fresh_checks
from .served import VERSION_HEADER, Frozen
from .settings import MOST_TEXTS_WITH_WORDS, MOST_UPLOAD_BYTES
from .worker import ThisWorker, Worker, current_router

PRECISIONS = (0.7, 0.8, 0.9, 0.95, 0.99)

prediction_routes = APIRouter(tags=["Predicting"])
status_routes = current_router("The model")
monitoring_routes = APIRouter(tags=["Monitoring"])


@prediction_routes.post("/predict")
async def predict(worker: ThisWorker, body: Question) -> Response:
    """Gives `predictions`, each as `Prediction.to_dict()` does, the model's `version`, and any `notes`.

    The prediction for a record that has an id has it too, as `id`.
    """
    if body.short and (body.explain or body.words):
        raise UsageError(
            "short: a short answer has no explanation. Leave out either `short`, or `explain` and `words`."
        )
    if body.words and len(body.texts) > MOST_TEXTS_WITH_WORDS:
        raise UsageError(f"texts: with `words`, the limit is {MOST_TEXTS_WITH_WORDS}. Send fewer at a time.")
    options = AnswerOptions(body.explain or body.words, body.words, body.at_least_one, body.trial)
    records = body.records(worker.model)
    predictions, version = await _predictions(worker, records.texts, records.pairs, options)
    field = worker.model._parts.store.memory.space.field
    answers = [_short_answer(found, field) if body.short else found.to_dict() for found in predictions]
    with_ids = [
        answer if record_id is None else {"id": record_id, **answer}
        for record_id, answer in zip(records.values(records.fields.id, "id"), answers, strict=True)
    ]
    content = {"predictions": with_ids, "version": version}
    return json_response(with_notes(content, records.notes), headers={VERSION_HEADER: version})


@prediction_routes.post("/")
async def classify_as_on_the_hub(worker: ThisWorker, body: HubQuestion) -> Response:
    """Gives each input's list of `label` and `score`, the likeliest first. It applies no threshold."""
    inputs = body.inputs if isinstance(body.inputs, list) else [body.inputs]
    texts = []
    pairs = []
    for index, item in enumerate(inputs):
        text = item.text if isinstance(item, Pair) else item
        pair = item.text_pair if isinstance(item, Pair) else None
        texts.append(checked_text(text, f"inputs[{index}]"))
        pairs.append(checked_text(pair, f"inputs[{index}].text_pair") or None)
    top_k = body.parameters.top_k if body.parameters else None
    predictions, version = await _predictions(worker, texts, pairs, AnswerOptions())
    return json_response([_ranking(found)[:top_k] for found in predictions], headers={VERSION_HEADER: version})


async def _predictions(
    worker: Worker, texts: list[str], pairs: list[str | None], options: AnswerOptions
) -> tuple[list[Prediction], str]:
    """Classify texts in the next batch, and name the version that did it."""
    answers = await worker.batcher.classify(texts, pairs, options)
    version = answers[0].version if answers else str(Version.of(worker.model))
    return [answer.prediction for answer in answers], version


def _short_answer(prediction: Prediction, field: str) -> JsonObject:
    score = None if prediction.blank else prediction.score
    return {field: getattr(prediction, field), "score": score, "abstain_reason": prediction.abstain_reason}


def _ranking(prediction: Prediction) -> list[JsonObject]:
    if prediction.blank:
        return []
    ranked = sorted(prediction.scores.items(), key=lambda item: -item[1])
    return [{"label": str(label), "score": score} for label, score in ranked]


@status_routes.get("/status")
def status(worker: ThisWorker) -> JsonObject:
    """Gives the `classes` with their sizes, the `estimate`, the `threshold`, and whether those are stale.

    `about` says in a sentence what these figures are true of. `standings` has the share of the inbox and of the
    collected traffic that is `routed`, and their `differences` from the checks, by which the `promise` "holds", is
    "withdrawn" or is still "pending". `checks` has their figures and their age. With --collect, `traffic` has the
    shares of labels and abstentions since then, and how far they have `moved`. `job` is the last training that the
    page started. A server on an empty folder has no model, and says `is_empty`.
    """
    served = worker.served
    of_server: JsonObject = {
        "name": Path(served.name).resolve().name,
        "is_empty": served.is_empty,
        "read_only": served.read_only,
        "most_upload_bytes": MOST_UPLOAD_BYTES,
        "can_train": worker.jobs.can_train,
    }
    try:
        of_server |= _desk_status(worker)
    except DatabaseFault as fault:
        if fault.may_pass:
            raise
        of_server |= {"inbox": False, "inbox_stamp": None, "job": None, "notes": [str(fault)]}
    return of_server if served.is_empty else of_server | _model_status(Frozen(served.model), worker)


@status_routes.get("/overview")
def overview(worker: ThisWorker) -> JsonObject:
    """Gives what the page needs to say what is worth doing: the `checks`, the `inbox`, and the edits so far."""
    model = worker.model
    memory, history = model._parts.store.snapshot()
    checks = {"usable": len(unseen_checks(memory)), "fresh": fresh_checks(memory)}
    checks |= {"least": LEAST_CHECKS, "enough": ENOUGH_CHECKS, "fresh_days": FRESH_DAYS}
    inbox = None
    if worker.inboxes.stamp():
        tickets = Tickets(worker.inboxes.current(), model, worker.desk)
        inbox = tickets.progress() | {"checks_left": tickets.checks_left()}
        checks["skipped"] = tickets.skipped_checks
        checks["lacking"] = checks_lacking(memory, tickets.inbox.id, tickets.inbox.place_of)
        with muted():  # measuring has given the warnings
            counted = counted_checks(memory)
        checks["in_inbox"] = sum(memory.examples[row].digest in tickets.inbox.place_of for row in counted)
    in_force = Timeline(memory, history).since()
    has_chosen = any(entry.kind == "threshold" for entry in in_force)
    return {
        "checks": checks,
        "inbox": inbox,
        "has_chosen_threshold": has_chosen or memory.has_threshold or wanted_precision(memory) is not None,
        "labelled_since_training": _labelled_since_training(in_force, worker.jobs.last()),
    }


def _desk_status(worker: Worker) -> JsonObject:
    stamp = worker.inboxes.stamp()
    upload = worker.inboxes.upload()
    marks = worker.desk.marks()
    return {
        "inbox": stamp is not None,
        "inbox_stamp": stamp,
        "inbox_is_uploaded": upload is not None,
        "inbox_by": upload["by"] if upload else None,
        "last_mark": marks[-1].id if marks else 0,
        "job": worker.jobs.last(),
    }


def _model_status(model: Frozen, worker: Worker) -> JsonObject:
    memory = model._parts.store.memory
    return {
        "version": model.version,
        "classes": class_records(memory),
        "examples": len(memory.own_examples),
        "multi_label": memory.multi_label,
        "pairs": any(memory.text_pairs),
        "fields": asdict(memory.fields) if memory.fields else None,
        "erased": len(memory.purged),
        "none_label": memory.none_label,
        "estimate": model.estimate,
        **worker.watcher.status(memory),
        "missed_precision": describe_miss(memory),
        "threshold": model.threshold,
        "has_threshold": memory.has_threshold,
        "target_precision": memory.threshold.target_precision if memory.threshold else None,
        "threshold_is_stale": model.threshold_is_stale,
        "needs_measuring": needs_measuring(memory),
        "checks": check_figures(memory),
        "traffic": traffic_since_checks(memory, worker.collected),
    }


def _labelled_since_training(in_force: list[Entry], job: JsonObject | None) -> int:
    """Count the texts that were labelled since the last swap, or since the last attempt at one."""
    started = job["started"] if job else ""
    labelled = 0
    for entry in reversed(in_force):
        action = entry.summary
        if entry.kind == "retrain" or action["time"] < started:
            break
        if action["action"] in ("add", "apply", "relabel") and action.get("source") != "check":
            labelled += len(ids_in(action))
    return labelled


@status_routes.post("/estimate")
async def measure_again(body: Measuring, edit: EditAttempt) -> JsonObject:
    """Measures the model and sets its threshold again, as `reestimate` does, and gives the new estimate."""

    def measure(model: Classifier) -> JsonObject:
        found = reestimate(model, target_precision=body.target_precision)
        return {**found, "about": what_figures_are_about(model._parts.store.memory)}

    return await edit.make(Subject(is_threshold=True), measure)


@status_routes.post("/estimate/soon", status_code=202)
async def measure_soon(worker: ThisWorker) -> None:
    """Measures the model on its checks at the next pause in the edits. That leaves no entry in the history."""
    worker.served.editable_folder()
    worker.measurer.ask()


@status_routes.get("/precisions")
def precisions(worker: ThisWorker) -> JsonObject:
    """Gives the `choices`: what a threshold for each usual precision would route. It is null with too few rows."""
    parts = worker.model._parts
    memory = parts.store.memory
    wanted = sorted({*PRECISIONS, wanted_precision(memory) or PRECISIONS[0]})
    with muted():
        choices = worker.precision_choices.of(memory, lambda: precision_choices(parts.readout, memory, wanted))
    return {"choices": choices}


@status_routes.delete("/threshold", status_code=204)
async def route_everything(edit: EditAttempt) -> None:
    """Takes the model's threshold away, with the precision that it was set for."""

    def remove(model: Classifier) -> None:
        model.set_threshold(None, abstain_unfamiliar=model._parts.store.memory.abstains_on_unfamiliar)

    await edit.make(Subject(is_threshold=True), remove)


@monitoring_routes.get("/health")
@monitoring_routes.head("/health", include_in_schema=False)
async def health(worker: ThisWorker) -> JsonObject:
    """Answers once the model is loaded. It needs no token, and says so if the model's folder is gone."""
    if worker.served.is_empty:
        return {"status": "waiting for a first model"}
    if not worker.served.has_folder:
        return {"status": "serving the last version, since the model's folder is gone"}
    return {"status": "ok"}


@monitoring_routes.get("/metrics", response_class=Response)
def prometheus_metrics(worker: ThisWorker) -> Response:
    """Gives latency, labels, abstentions, the checks' figures, and whether those hold for the traffic since."""
    model = worker.model
    memory = model._parts.store.memory
    traffic = traffic_since_checks(memory, worker.collected)
    gauges = Gauges(str(Version.of(model)), check_figures(memory), traffic, worker.watcher.latest)
    return Response(worker.metrics.exposition(gauges), media_type=CONTENT_TYPE_LATEST)
