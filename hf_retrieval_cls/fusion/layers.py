"""ReFusion's rankers (Wu et al. 2024), computed for all sites at once."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn.functional import gumbel_softmax
from transformers import PreTrainedConfig, PreTrainedModel

from ..core.locks import OwnLock
from ..encoders.caching import WeightCache
from ..encoders.slots import Slot, empty
from .hooks import fusing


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
        sites, k, width = len(self.sites), config.fusion_k, config.encoder_config.hidden_size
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
        alpha, index = self.alpha.tensor.to(like.device), self.candidates.index(candidate)
        if self.training:
            return alpha.softmax(1)[:, index, None]
        chosen = alpha.argmax(1) == index
        return chosen.float()[:, None] if chosen.any() else None
