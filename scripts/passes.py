"""A model's passes through its network, apart from all that it does around them."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch

from .harness import timed


def _network_of(model: Any) -> tuple[object, str]:
    """Return the object and the name of the method that runs one pass."""
    encoder = model._parts.encoder
    return (encoder.backbone.base_model, "forward") if hasattr(encoder, "backbone") else (encoder._session, "run")


def recorded_passes(model: Any, texts: list[str]) -> Callable[[], None]:
    """Return what runs the passes that `predict` makes for these texts, and nothing else."""
    network, name = _network_of(model)
    run = getattr(network, name)
    with patch.object(network, name, side_effect=run) as recorder:
        model.predict(texts)

    @torch.no_grad()
    def replay() -> None:
        for call in recorder.call_args_list:
            run(*call.args, **call.kwargs)

    return replay


def seconds_in_and_beside_passes(model: Any, work: Callable[[], object]) -> tuple[float, float]:
    network, name = _network_of(model)
    run = getattr(network, name)
    spent = []

    def timed_run(*arguments: object) -> object:
        result, seconds = timed(lambda: run(*arguments))
        spent.append(seconds)
        return result

    with patch.object(network, name, timed_run):
        _, whole = timed(work)
    return sum(spent), whole - sum(spent)
