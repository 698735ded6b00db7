"""Prometheus metrics. They hold class names and no text."""

import os
import time
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..inference.prediction import Prediction


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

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
        answered = [found for found in predictions if not found.blank]
        self._batches.observe(len(predictions))
        self._texts.inc(len(answered))
        self._abstained.inc(sum(found.abstained for found in answered))
        self._unfamiliar.inc(sum(found.unfamiliar for found in answered))
        for label in (label for found in answered for label in found.labels):
            self._labels.labels(label).inc()

    def exposition(self) -> bytes:
        """Of all workers together."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(registry := CollectorRegistry())
        return generate_latest(registry)


class Timing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app = app
        self.metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern, since the path itself is the client's text.
                route = f"{scope['method']} {scope['route'].path}" if "route" in scope else "other"
                route = route if message["status"] != 405 else "other"
                self.metrics.seconds.labels(route, message["status"]).observe(time.perf_counter() - started)
            await send(message)

        await self.app(scope, receive, timed)
