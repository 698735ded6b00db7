"""Corrections in `forward`, which sees tokens alone. `predict` has the texts, and compares those."""

import math
import unicodedata
from dataclasses import replace

import torch

from ..core.answers import DOUBT
from ..core.interfaces import IMPOSSIBLE
from ..core.layout import Input
from ..core.memory import Example
from ..core.segmenter import Segmenter
from .decision import Decision
from .memory_module import MemoryTensors


def with_corrections(decision: Decision, tensors: MemoryTensors, inputs: list[Input], segmenter: Segmenter) -> Decision:
    """Where the tokens spell a text that was added or relabelled, its latest correction takes all the weight."""
    memory, device = tensors.memory, decision.rows.device
    if not memory.corrections:
        return decision
    candidates = torch.tensor(memory.corrections, device=device)
    matches = (
        candidates.new_tensor([one.whole.fingerprint() for one in inputs])[:, None] == tensors.fingerprints[candidates]
    )
    matches &= matches.new_tensor([one.complete for one in inputs])[:, None]
    found = [-1] * len(matches)
    for index, candidate in matches.nonzero().tolist():
        if _is_spelled_out(memory.examples[memory.corrections[candidate]], segmenter):
            found[index] = memory.corrections[candidate]
    row = torch.tensor(found, device=device)
    corrected, first = row >= 0, torch.arange(decision.rows.shape[1], device=device) == 0
    vote = torch.where(tensors.label_rows(row), -1.0 if memory.multi_label else 0.0, 1.0) * math.log(DOUBT)
    return replace(
        decision,
        rows=torch.where(corrected[:, None], torch.where(first, row[:, None], -1), decision.rows),
        log_weights=torch.where(corrected[:, None], torch.where(first, 0.0, IMPOSSIBLE), decision.log_weights),
        neighbor_logits=torch.where(corrected[:, None, None], vote[:, None], decision.neighbor_logits),
        corrected=corrected,
    )


def _is_spelled_out(example: Example, segmenter: Segmenter) -> bool:
    """Whether its tokens keep all but case and spacing. Some tokenizers drop accents and tone marks."""
    texts = [text for text in (example.text, example.text_pair) if text]
    return list(map(_letters, segmenter.decode(segmenter.token_ids(texts)))) == list(map(_letters, texts))


def _letters(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
