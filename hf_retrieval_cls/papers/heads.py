"""The heads that have weights. Each turns [batch, m, width] inputs and neighbors into [batch, m, outputs] logits."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers import PreTrainedModel

from ..encoding.networks import Slot, family_of
from .state import pack_json, unpack_json

if TYPE_CHECKING:
    from ..model.configuration import RetrievalAugmentedConfig


_MLP_WIDTH = 256


class ClsHead(nn.Module):
    """An MLP on [x; z]: a linear layer would let the two add up but never interact."""

    def __init__(self, config: "RetrievalAugmentedConfig") -> None:
        super().__init__()
        self.reads_neighbors = config.objective != "none"
        self.hidden_layer = nn.Linear(config.hidden_size * (1 + self.reads_neighbors), _MLP_WIDTH)
        self.output_layer = nn.Linear(_MLP_WIDTH, config.head_outputs)
        self.output_layer.register_load_state_dict_pre_hook(_take_saved_shape)

    def forward(self, inputs: Tensor, neighbors: Tensor, backbone: PreTrainedModel) -> Tensor:
        features = torch.cat([inputs, neighbors], dim=-1) if self.reads_neighbors else inputs
        return self.output_layer(torch.tanh(self.hidden_layer(features)))


class PromptHead(nn.Module):
    """The encoder's masked-word head on x + Uz, for the label words only (Eq. 5)."""

    def __init__(self, config: "RetrievalAugmentedConfig") -> None:
        super().__init__()
        width = config.hidden_size
        self.is_centered = config.multi_label
        self.residual = nn.Parameter(torch.zeros(width, width)) if config.objective != "none" else None
        # In the state dict, so that each adapter has words of its own.
        self.words = Slot(pack_json(config.label_word_ids))

    def forward(self, inputs: Tensor, neighbors: Tensor, backbone: PreTrainedModel) -> Tensor:
        hidden = inputs if self.residual is None else inputs + linear(neighbors, self.residual)
        words = unpack_json(self.words.tensor)
        tokens = torch.tensor([token for word in words for token in word], device=hidden.device)
        lengths = torch.tensor([len(word) for word in words], device=hidden.device)
        decoder = backbone.get_output_embeddings()
        features = family_of(backbone.config).word_features(backbone, hidden)
        logits = linear(features, decoder.weight[tokens], None if decoder.bias is None else decoder.bias[tokens])
        # A word of several tokens scores their mean, so long words are at no disadvantage.
        totals = logits.new_zeros(*logits.shape[:2], len(words), dtype=torch.float32)
        means = totals.index_add(2, torch.repeat_interleave(lengths), logits.float()) / lengths
        # Only their differences mean anything, which a softmax respects by itself and a sigmoid does not.
        return means - means.mean(-1, keepdim=True) if self.is_centered else means


HEAD_CLASSES = {"cls": ClsHead, "prompt": PromptHead}


def _take_saved_shape(layer: nn.Linear, state_dict: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Resize the layer, since an adapter may have more or fewer classes than the model that it is loaded into."""
    saved = state_dict.get(prefix + "weight")
    if saved is not None and len(saved) != layer.out_features:
        layer.out_features = len(saved)
        layer.weight.data = layer.weight.new_zeros(len(saved), layer.in_features)
        layer.bias.data = layer.bias.new_zeros(len(saved))
