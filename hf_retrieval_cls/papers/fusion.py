"""Computes ReFusion's rankers (Wu et al. 2024) for all sites at once, and adds their vectors inside the encoder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import gumbel_softmax
from transformers import PreTrainedConfig, PreTrainedModel

from ..encoding.networks import Slot, empty, family_of
from ..options import PROJECTIONS
from ..support import OwnLock
from .state import WeightCache

# For each module's path, this lists where in its output to add, and the [batch, hidden] vectors to add there.
Additions = dict[str, list[tuple[tuple[Tensor | slice | int, ...], Tensor]]]
# A ContextVar keeps concurrent calls apart.
_ADDITIONS: ContextVar[Additions | None] = ContextVar("fused_vectors", default=None)


class Fusion(nn.Module):
    """The rankers that turn k neighbor vectors into one vector per site. A site is one projection of one layer."""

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
        # There is no bias, because a missing neighbor is a zero vector and must stay one.
        self.widen = nn.Linear(corpus_width, width, bias=False) if corpus_width != width else None
        self.rank_logits = nn.Parameter(torch.zeros(sites, k)) if "reranker" in self.candidates else None
        self.cutoff_logits = nn.Parameter(torch.zeros(width, sites, k)) if "ordered-mask" in self.candidates else None
        # Alpha is no parameter, so the model's optimiser, DDP and PEFT cannot train it on training batches.
        self.alpha = Slot(empty(sites, len(self.candidates)))
        self._cache: WeightCache[tuple[Tensor | None, Tensor | None]] = WeightCache()
        self._hook_lock = OwnLock()

    def forward(self, neighbors: Tensor) -> Tensor:
        """Turn [batch, k, corpus width] neighbors, nearest first, into [batch, sites, hidden] vectors."""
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
        """Return a context in which `encoder` adds `fused[:, s]` at site s, at each input's first position.

        `starts` are the rows and columns of those positions in a packed batch.
        """
        family = family_of(encoder.config)
        rows, columns = starts or (slice(None), 0)
        additions: Additions = {}
        for (layer, projection), vector in zip(self.sites, fused.unbind(1), strict=True):
            width = vector.shape[1]
            offset = PROJECTIONS.index(projection) * width if family.packed else 0
            place = (rows, columns, slice(offset, offset + width))
            additions.setdefault(family.path(layer, projection), []).append((place, vector))
        with self._hook_lock:
            for path in additions:
                _hook_outermost(encoder.get_submodule(path), path)
        return _using_additions(additions)

    def architecture(self) -> dict[str, str]:
        """Return the candidate that each site has chosen."""
        choices = self.alpha.tensor.argmax(1).tolist()
        return {f"{layer}.{name}": self.candidates[i] for (layer, name), i in zip(self.sites, choices, strict=True)}

    def rank_weights(self) -> tuple[Tensor | None, Tensor | None]:
        """Return [sites, k] and [hidden, sites, k] weights, each scaled by its candidate's share of the site."""
        by_rank = by_dimension = None
        if self.rank_logits is not None and (share := self._share("reranker", self.rank_logits)) is not None:
            by_rank = share * self.rank_logits.float().softmax(-1)
        if self.cutoff_logits is not None and (share := self._share("ordered-mask", self.cutoff_logits)) is not None:
            logits = self.cutoff_logits.float()
            cutoff = gumbel_softmax(logits, tau=self.temperature, dim=-1) if self.training else logits.softmax(-1)
            by_dimension = share * ordered_mask(cutoff)
        return by_rank, by_dimension

    def _share(self, candidate: str, logits: Tensor) -> Tensor | None:
        """Return a candidate's [sites, 1] share, or None if no site chose it.

        The share is the softmax of alpha in training. At inference the winner takes all.
        """
        alpha = self.alpha.tensor.to(logits.device)
        index = self.candidates.index(candidate)
        if self.training:
            return alpha.softmax(1)[:, index, None]
        chosen = alpha.argmax(1) == index
        return chosen.float()[:, None] if chosen.any() else None


def ordered_mask(cutoff: Tensor) -> Tensor:
    """Return m_i = 1 - sum of c_j over j < i, along the last axis: the chance of a cut-off at rank i or later."""
    before = torch.cat([torch.zeros_like(cutoff[..., :1]), cutoff[..., :-1].cumsum(-1)], dim=-1)
    return (1 - before).clamp(min=0)


def checkpoint_contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """Return the contexts by which `torch.utils.checkpoint` recomputes a layer with the same vectors added."""
    return nullcontext(), _using_additions(_ADDITIONS.get())


@contextmanager
def _using_additions(additions: Additions | None) -> Iterator[None]:
    token = _ADDITIONS.set(additions)
    try:
        yield
    finally:
        _ADDITIONS.reset(token)


def _hook_outermost(module: nn.Module, path: str) -> None:
    """Put the hook on `module`, and take it off any module inside.

    PEFT wraps and unwraps projections, and under DoRA a hook on the inner layer would be rescaled.
    """
    if "fusion_hook" in vars(module):
        return
    for inner in module.modules():
        if handle := vars(inner).pop("fusion_hook", None):
            handle.remove()
    vars(module)["fusion_hook"] = module.register_forward_hook(partial(_add_fused_vectors, path))


def _add_fused_vectors(path: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    additions = _ADDITIONS.get() or {}
    for place, vector in additions.get(path, []):
        output[place] += vector.to(output.dtype)
    return output
