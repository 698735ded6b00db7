"""ReFusion's rankers (Wu et al. 2024), computed for all sites at once."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import gumbel_softmax
from transformers import PreTrainedConfig, PreTrainedModel

from ..encoders.families import family_of
from ..encoders.state import Slot, WeightCache, empty
from ..inference.options import PROJECTIONS
from ..support.caching import OwnLock

# Per module path: where in its output to add, and [batch, hidden] vectors. A ContextVar keeps concurrent calls apart.
Additions = dict[str, list[tuple[tuple[Tensor | slice | int, ...], Tensor]]]
_ADDITIONS: ContextVar[Additions | None] = ContextVar("fused_vectors", default=None)


def ordered_mask(cutoff: Tensor) -> Tensor:
    """m_i = 1 - sum of c_j over j < i, along the last axis: the chance that the cut-off is at rank i or later."""
    before = torch.cat([torch.zeros_like(cutoff[..., :1]), cutoff[..., :-1].cumsum(-1)], dim=-1)
    return (1 - before).clamp(min=0)


class Fusion(nn.Module):
    """Turns k neighbor vectors into one vector per site. A site is one projection of one layer."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.sites = [(layer, name) for layer in config.fusion_layers for name in config.fusion_projections]
        self.candidates: list[str] = list(config.fusion_candidates) if config.fusion == "search" else [config.fusion]
        self.factor = config.fusion_scale / config.fusion_k
        self.temperature = config.gumbel_temperature
        sites = len(self.sites)
        k = config.fusion_k
        width = config.encoder_config.hidden_size
        corpus_width = config.query_encoder_config.hidden_size
        # No bias: a missing neighbor is a zero vector and must stay one.
        self.widen = nn.Linear(corpus_width, width, bias=False) if corpus_width != width else None
        self.rank_logits = nn.Parameter(torch.zeros(sites, k)) if "reranker" in self.candidates else None
        self.cutoff_logits = nn.Parameter(torch.zeros(width, sites, k)) if "ordered-mask" in self.candidates else None
        # Not a parameter, so the model's optimiser, DDP and PEFT cannot train it on training batches.
        self.alpha = Slot(empty(sites, len(self.candidates)))
        self._cache: WeightCache[tuple[Tensor | None, Tensor | None]] = WeightCache()
        self._hook_lock = OwnLock()

    def forward(self, neighbors: Tensor) -> Tensor:
        """[batch, k, corpus width], nearest first, gives [batch, sites, hidden]."""
        if self.widen is not None:
            neighbors = self.widen(neighbors.to(self.widen.weight.dtype))
        by_rank, by_dimension = self._cache.get_for(self, self.alpha.tensor, self.rank_weights)
        neighbors = neighbors.float()
        fused = neighbors.new_zeros(len(neighbors), len(self.sites), neighbors.shape[2])
        if by_rank is not None:
            fused = fused + by_rank @ neighbors
        if by_dimension is not None:
            fused = fused + (by_dimension @ neighbors.permute(2, 1, 0).contiguous()).permute(2, 1, 0)
        return fused * self.factor

    def adding(
        self, fused: Tensor, encoder: PreTrainedModel, starts: tuple[Tensor, Tensor] | None
    ) -> AbstractContextManager[None]:
        """A context in which `encoder` adds what `forward` gave. See `fusing`."""
        with self._hook_lock:
            return fusing(encoder, self.sites, fused, starts)

    def architecture(self) -> dict[str, str]:
        choices = self.alpha.tensor.argmax(1).tolist()
        return {f"{layer}.{name}": self.candidates[i] for (layer, name), i in zip(self.sites, choices, strict=True)}

    def rank_weights(self) -> tuple[Tensor | None, Tensor | None]:
        """[sites, k] and [hidden, sites, k], each already scaled by its candidate's share of the site."""
        by_rank = by_dimension = None
        if self.rank_logits is not None and (share := self._share("reranker", self.rank_logits)) is not None:
            by_rank = share * self.rank_logits.float().softmax(-1)
        if self.cutoff_logits is not None and (share := self._share("ordered-mask", self.cutoff_logits)) is not None:
            logits = self.cutoff_logits.float()
            cutoff = gumbel_softmax(logits, tau=self.temperature, dim=-1) if self.training else logits.softmax(-1)
            by_dimension = share * ordered_mask(cutoff)
        return by_rank, by_dimension

    def _share(self, candidate: str, like: Tensor) -> Tensor | None:
        """[sites, 1]: the softmax of alpha in training, its winner at inference. None if no site chose it."""
        alpha = self.alpha.tensor.to(like.device)
        index = self.candidates.index(candidate)
        if self.training:
            return alpha.softmax(1)[:, index, None]
        chosen = alpha.argmax(1) == index
        return chosen.float()[:, None] if chosen.any() else None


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
