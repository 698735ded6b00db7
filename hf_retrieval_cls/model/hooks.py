"""Forward hooks that add the fused vectors inside a stock encoder, leaving its code and state dict as they are."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

from torch import Tensor, nn

from .families import family_of
from .options import PROJECTIONS

# Per module path: (first output column, [batch, hidden]) pairs. A ContextVar keeps concurrent calls apart.
Additions = dict[str, list[tuple[int, Tensor]]]
_ADDITIONS: ContextVar[Additions | None] = ContextVar("fused_vectors", default=None)
_HOOK_LOCK = threading.Lock()


def fusing(encoder: Any, sites: Sequence[tuple[int, str]], fused: Tensor) -> AbstractContextManager[None]:
    """Inside this context, `encoder` adds `fused[:, s]` at the first position of site s."""
    family = family_of(encoder.config)
    additions: Additions = {}
    for (layer, projection), vector in zip(sites, fused.unbind(1), strict=True):
        start = PROJECTIONS.index(projection) * vector.shape[1] if family.packed else 0
        additions.setdefault(family.path(layer, projection), []).append((start, vector))
    with _HOOK_LOCK:
        for path in additions:
            _hook_outermost(encoder.get_submodule(path), path)
    return _using(additions)


def checkpoint_contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """For `torch.utils.checkpoint`: a layer is recomputed after `fusing` has ended, and needs the same vectors."""
    return nullcontext(), _using(_ADDITIONS.get())


@contextmanager
def _using(additions: Additions | None) -> Iterator[None]:
    token = _ADDITIONS.set(additions)
    try:
        yield
    finally:
        _ADDITIONS.reset(token)


def _hook_outermost(module: nn.Module, path: str) -> None:
    """PEFT wraps and unwraps projections; under DoRA a hook on the inner layer would be rescaled."""
    if "_fusion_hook" in vars(module):
        return
    for inner in module.modules():
        if (handle := vars(inner).pop("_fusion_hook", None)) is not None:
            handle.remove()
    vars(module)["_fusion_hook"] = module.register_forward_hook(partial(_add, path))


def _add(path: str, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    for start, vector in (_ADDITIONS.get() or {}).get(path, []):
        output[:, 0, start : start + vector.shape[1]] += vector.to(output.dtype)
    return output
