"""Collects Prometheus metrics. They hold class names and no text."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..evaluation.traffic import Standing
from ..inference.prediction import Prediction
from .figures import CheckFigures, TrafficShares
from .watching import Watched


@dataclass(frozen=True)
class Gauges:
    """What is read from the model's folder, and so is the same in every worker."""

    version: str
    checks: CheckFigures | None
    traffic: TrafficShares | None
    standings: Mapping[Watched, Standing | None]

    def collect(self) -> Iterator[Metric]:
        info = GaugeMetricFamily("retrieval_cls_model_info", "The version that is served", labels=["version"])
        info.add_metric([self.version], 1)
        yield info
        if checks := self.checks:
            values = {"rows": checks["rows"], "age_days": checks["age_days"], **checks["figures"]}
            for name, value in values.items():
                yield GaugeMetricFamily(f"retrieval_cls_checks_{name}", f"The checks' {name}", value)
        abstained = GaugeMetricFamily("retrieval_cls_abstained_share", "Texts that get no label", labels=["on"])
        labels = GaugeMetricFamily("retrieval_cls_label_share", "Texts that get each label", labels=["on", "label"])
        for on, source in (("checks", checks), ("traffic", self.traffic)):
            if source and (shares := source["shares"]):
                abstained.add_metric([on], shares["abstained"])
                for label, share in shares["labels"].items():
                    labels.add_metric([on, label], share)
        routed = GaugeMetricFamily("retrieval_cls_routed_share", "Texts that get a label now", labels=["on"])
        withdrawn = GaugeMetricFamily("retrieval_cls_promise_withdrawn", "Texts differ from the checks", labels=["on"])
        for on, standing in self.standings.items():
            if standing:
                routed.add_metric([on], standing["routed"])
                withdrawn.add_metric([on], standing["is_withdrawn"])
        yield from (abstained, labels, routed, withdrawn)


class Metrics:
    def __init__(self) -> None:
        registry = CollectorRegistry()
        self._registry = registry

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"retrieval_cls_{name}", about, labels, registry=registry)

        self.seconds = Histogram(
            "retrieval_cls_request_seconds", "Time to answer", ["route", "status"], registry=registry
        )
        self._batches = Histogram(
            "retrieval_cls_batch_texts", "Texts in a batch", buckets=[1, 2, 4, 8, 16, 32, 64], registry=registry
        )
        self._texts = counter("texts", "Texts classified, without blank ones")
        self._abstained = counter("abstained", "Texts that got no label")
        self._unfamiliar = counter("unfamiliar", "Texts that are unlike the memory")
        self._labels = counter("labels", "Labels given", "label")

    def count(self, predictions: Sequence[Prediction]) -> None:
        answered = [prediction for prediction in predictions if not prediction.blank]
        self._batches.observe(len(predictions))
        self._texts.inc(len(answered))
        self._abstained.inc(sum(prediction.abstained for prediction in answered))
        self._unfamiliar.inc(sum(prediction.unfamiliar for prediction in answered))
        for prediction in answered:
            for label in prediction.labels:
                self._labels.labels(label).inc()

    def exposition(self, gauges: Gauges) -> bytes:
        """Return the metrics of all workers together, and then the `gauges`, in Prometheus' text format."""
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            MultiProcessCollector(registry)
        return generate_latest(registry) + generate_latest(gauges)


class Timing:
    """Middleware that records how long each request waits for its response to start."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app = app
        self.metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_and_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = "other"
                if "route" in scope and message["status"] != 405:
                    # This is the route's pattern, since the path itself is the client's text.
                    route = f"{scope['method']} {scope['route'].path}"
                self.metrics.seconds.labels(route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        await self.app(scope, receive, send_and_time)
