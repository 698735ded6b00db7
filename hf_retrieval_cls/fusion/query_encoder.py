"""The frozen encoder that keys the corpus and asks it."""

from collections.abc import Sequence
from typing import Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel

from ..core.layout import padded
from ..core.segmenter import by_length
from ..encoders.checksums import weights_checksum
from ..encoders.families import family_of, position_limit
from ..encoders.pooling import pooled
from ..encoders.pretrained import HubOptions, load_encoder
from ..encoders.slots import Slot, empty, pack_bytes
from ..encoders.tokenizing import load_tokenizer

_MAX_LENGTH = 128


class QueryEncoder(nn.Module):
    """The mean token vector after an encoder's first layers. It has its own tokenizer, so any family can serve."""

    def __init__(self, config: PreTrainedConfig, network: PreTrainedModel | None = None) -> None:
        super().__init__()
        self.network = AutoModelForMaskedLM.from_config(config).base_model if network is None else network
        self.network.requires_grad_(False).eval()
        self.tokenizer_json = Slot(empty(0, dtype=torch.uint8))
        self._tokenizer: Tokenizer | None = None

    @classmethod
    def from_name(cls, name: str, layers: int | None, hub: HubOptions) -> Self:
        network = load_encoder(name, hub, word_head=False, first_layers=lambda total: layers or max(1, total // 3))
        encoder = cls(network.config, network)
        encoder.tokenizer_json.tensor = pack_bytes(load_tokenizer(name, hub).backend_tokenizer.to_str().encode())
        return encoder

    def train(self, mode: bool = True) -> Self:
        # Dropout would give a text other neighbors in training than in use.
        return super().train(False)

    def checksum(self) -> str:
        weights = [weight for _, weight in sorted(self.network.named_parameters(), key=lambda item: item[0])]
        return f"{len(self.network.get_submodule(family_of(self.network.config).layers))}:{weights_checksum(weights)}"

    @torch.no_grad()
    def forward(self, texts: Sequence[str], batch_size: int = 64) -> Tensor:
        """[texts, width] in float32."""
        rows = [encoding.ids for encoding in self._own_tokenizer().encode_batch([text.strip() for text in texts])]
        config, device = self.network.config, self.network.device
        vectors = torch.empty(len(rows), config.hidden_size, device=device)
        with torch.autocast(device.type, enabled=False):
            for batch in by_length(list(map(len, rows)), batch_size):
                ids = torch.from_numpy(padded([rows[index] for index in batch], config.pad_token_id or 0)).to(device)
                keep = torch.from_numpy(padded([[1] * len(rows[index]) for index in batch], 0)).to(device)
                hidden = self.network(input_ids=ids, attention_mask=keep).last_hidden_state
                vectors[batch] = pooled(hidden, keep, "mean")
        return vectors

    def _own_tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            tokenizer = Tokenizer.from_str(self.tokenizer_json.tensor.numpy().tobytes().decode())
            tokenizer.no_padding()
            tokenizer.enable_truncation(min(_MAX_LENGTH, position_limit(self.network.config)))
            self._tokenizer = tokenizer
        # Set on every use, because a copy of the tokenizer forgets it.
        if not self._tokenizer.encode_special_tokens:
            self._tokenizer.encode_special_tokens = True
        return self._tokenizer
