"""The checks' figures and their age, and how the traffic's labels have moved since, for `/status` and `/metrics`."""

from collections.abc import Iterator
from datetime import date
from typing import TypedDict

from prometheus_client.core import GaugeMetricFamily

from ..inference.measuring.wording import is_on_checks
from ..memory.memory import Memory
from ..storage.collected import Collected, today
from ..storage.database import DatabaseFault


class Shares(TypedDict):
    """The share of the texts that get no label, and that get each label."""

    abstained: float
    labels: dict[str, float]


class CheckFigures(TypedDict):
    rows: int
    age_days: int  # of the newest
    figures: dict[str, float]
    shares: Shares | None  # None where the threshold has changed since


class Traffic(TypedDict):
    since: str  # the day of the newest check, or the first one after it that was collected
    texts: int
    shares: Shares
    moved: Shares | None  # these shares less the checks'


def check_figures(memory: Memory) -> CheckFigures | None:
    if not is_on_checks(memory):
        return None
    estimate = memory.report["estimate"]
    answers = memory.report.get("answers", {})
    figures = {
        memory.space.figure: estimate[memory.space.figure],
        "coverage": answers.get("coverage"),
        "precision": answers.get("precision"),
    }
    shares: Shares | None = None
    if "label_shares" in answers:
        shares = {"abstained": 1 - answers["coverage"], "labels": answers["label_shares"]}
    return {
        "rows": estimate["rows"],
        "age_days": (date.fromisoformat(today()) - date.fromisoformat(estimate["newest_check"])).days,
        "figures": {name: value for name, value in figures.items() if value is not None},
        "shares": shares,
    }


def traffic_since_checks(memory: Memory, collected: Collected | None) -> Traffic | None:
    """Return None where nothing was collected, or it cannot be read. Without checks, it is all the collected days."""
    if collected is None:
        return None
    try:
        counts, first_day = collected.counts_since(memory.report.get("estimate", {}).get("newest_check", ""))
    except DatabaseFault:  # the collector has it in the log
        return None
    if first_day is None:
        return None
    texts = counts["texts", ""]
    labels = {label: count / texts for (kind, label), count in counts.items() if kind == "label"}
    shares: Shares = {"abstained": counts["abstained", ""] / texts, "labels": labels}
    checks = check_figures(memory)
    moved: Shares | None = None
    if checks and (before := checks["shares"]):
        moved = {
            "abstained": shares["abstained"] - before["abstained"],
            "labels": {name: labels.get(name, 0) - before["labels"].get(name, 0) for name in before["labels"] | labels},
        }
    return {"since": first_day, "texts": texts, "shares": shares, "moved": moved}


def gauges(version: str, checks: CheckFigures | None, traffic: Traffic | None) -> Iterator[GaugeMetricFamily]:
    """Give the same as Prometheus' gauges. They are read from the model's folder, so every worker has the same."""
    info = GaugeMetricFamily("retrieval_cls_model_info", "The version that is served", labels=["version"])
    info.add_metric([version], 1)
    yield info
    if checks:
        values = {"rows": checks["rows"], "age_days": checks["age_days"], **checks["figures"]}
        for name, value in values.items():
            yield GaugeMetricFamily(f"retrieval_cls_checks_{name}", f"The checks' {name}", value)
    abstained = GaugeMetricFamily("retrieval_cls_abstained_share", "Texts that get no label", labels=["on"])
    labels = GaugeMetricFamily("retrieval_cls_label_share", "Texts that get each label", labels=["on", "label"])
    for on, source in (("checks", checks), ("traffic", traffic)):
        if source and (shares := source["shares"]):
            abstained.add_metric([on], shares["abstained"])
            for label, share in shares["labels"].items():
                labels.add_metric([on, label], share)
    yield from (abstained, labels)
