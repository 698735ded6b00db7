"""Forward hooks that add the fused vectors inside a stock encoder, leaving its code and state dict as they are."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

from torch import Tensor, nn
from transformers import PreTrainedModel

from ..core.model_options import PROJECTIONS
from ..encoders.families import family_of

# Per module path: where in its output to add, and [batch, hidden] vectors. A ContextVar keeps concurrent calls apart.
Additions = dict[str, list[tuple[tuple[Tensor | slice | int, ...], Tensor]]]
_ADDITIONS: ContextVar[Additions | None] = ContextVar("fused_vectors", default=None)


def fusing(
    encoder: PreTrainedModel,
    sites: Sequence[tuple[int, str]],
    fused: Tensor,
    starts: tuple[Tensor, Tensor] | None = None,
) -> AbstractContextManager[None]:
    """Inside this context, `encoder` adds `fused[:, s]` at site s, at each input's first position.

    `starts` are the rows and columns of those positions in a packed batch.
    """
    family = family_of(encoder.config)
    additions: Additions = {}
    for (layer, projection), vector in zip(sites, fused.unbind(1), strict=True):
        start = PROJECTIONS.index(projection) * vector.shape[1] if family.packed else 0
        place = (*(starts or (slice(None), 0)), slice(start, start + vector.shape[1]))
        additions.setdefault(family.path(layer, projection), []).append((place, vector))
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
    if "fusion_hook" in vars(module):
        return
    for inner in module.modules():
        if (handle := vars(inner).pop("fusion_hook", None)) is not None:
            handle.remove()
    vars(module)["fusion_hook"] = module.register_forward_hook(partial(_add, path))


def _add(path: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    for place, vector in (_ADDITIONS.get() or {}).get(path, []):
        output[place] += vector.to(output.dtype)
    return output
