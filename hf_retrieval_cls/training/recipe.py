"""Choosing the encoder and the head from the data, by leave-one-out accuracy before any training."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..core.errors import UsageError, logger
from ..core.model_options import DEFAULT_ENCODER, ModelOptions
from ..core.template import has_field
from ..data.examples import Examples
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..model.retriever import class_cosines
from .batching import label_indices
from .label_words import choose_label_words
from .meanings import mood_template, moods_of
from .sampling import k_shot

# Trained on SNLI and MNLI to read two texts together, which a few examples cannot teach.
_PAIR_ENCODER = "cross-encoder/nli-MiniLM2-L6-H768"
ENCODERS = {
    "fast": {
        "sentence": DEFAULT_ENCODER,
        "prompt": "distilbert/distilroberta-base",
        "pair": _PAIR_ENCODER,
        "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    },
    "best": {
        "sentence": "sentence-transformers/all-mpnet-base-v2",
        "prompt": "FacebookAI/roberta-base",
        "pair": _PAIR_ENCODER,
        "multilingual": "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
    },
}
# About eight minutes of training a base-size encoder on two cores.
_MOST_CHARACTERS = 80_000
# With six classes, frozen features favoured the prompt, yet the sentence encoder trained to a better score.
_MOST_PROMPT_CLASSES = 5
# Frozen features flatter a sentence encoder: the others gain more from training, and 32 rows measure no more finely.
_ALLOWANCE = 0.1
# The candidates that get it, as the reason for a choice calls them.
_GIVEN_ALLOWANCE = {"prompt": "prompt", "pair": "pair encoder"}
_COMPARED_ROWS = 300
_WORKING_PROMPT = 0.7
_ENGLISH = re.compile(
    "the|and|of|to|you|that|it|for|with|this|have|from|not|what|how|my|your|be|can|are|is|i|we|has|been|would|there|"
    "they|but|at|or|if|when|why|who|where|which|does|did|please"
)


@dataclass(frozen=True)
class Recipe:
    encoder: str
    reason: str = ""
    flags: dict[str, Any] = field(default_factory=dict)
    chosen_on: Examples | None = None  # the rows whose labels had a say


def choose_recipe(
    examples: Examples, choosable: Examples, quality: str | None, flags: dict[str, Any], device: torch.device
) -> Recipe:
    """`flags` are the user's own, which narrow the candidates. Only the `choosable` rows are scored."""
    characters = sum(min(len(row.text) + len(row.text_pair or ""), 1000) for row in examples.rows)
    too_large = quality is None and characters > _MOST_CHARACTERS and device.type == "cpu"
    encoders = ENCODERS["fast" if too_large else quality or "best"]
    note = ""
    if too_large:
        note = " A small encoder keeps this much text quick to train; --quality best takes a larger one."
    given = ModelOptions(**flags)
    if given.head in ("prompt", "cls") or given.label_words or has_field(given.template, "mask"):
        return Recipe(encoders["prompt"], f"The flags ask for a masked language model.{note}")
    kinds, why = _candidates(examples, given)
    if len(kinds) == 1:
        return Recipe(encoders[kinds[0]], f"No other encoder was tried, since {why}.{note}")

    sample = choosable.select(k_shot(choosable.labels, max(3, _COMPARED_ROWS // len(choosable.classes)), seed=0))
    trials = {}
    for kind in kinds:
        try:
            trials[kind] = _trial(kind, encoders[kind], sample, device)
        except UsageError as error:
            if not trials and kind == kinds[-1]:
                raise
            logger.warning("Passing over a candidate: %s", error)
    winner = max(trials, key=lambda kind: trials[kind][0] + (_ALLOWANCE if kind in _GIVEN_ALLOWANCE else 0))
    figures = ", ".join(f"{recipe.encoder} {accuracy:.0%}" for accuracy, recipe in trials.values())
    late = " or ".join(name for kind, name in _GIVEN_ALLOWANCE.items() if kind in trials)
    allowance = f" A {late} may trail a sentence encoder by {100 * _ALLOWANCE:.0f} points." if late else ""
    reason = f"Leave-one-out accuracy before training: {figures}.{allowance}{note}"
    return replace(trials[winner][1], reason=reason, chosen_on=sample)


def leave_one_out(model: EncoderForRetrievalAugmentedClassification, keys: Tensor, labels: Tensor) -> float:
    """The mean recall of the nearest class mean, with each row left out of its own."""
    with torch.no_grad():
        space = model.retriever.cpu().space(keys, labels, keys.new_zeros(len(model.labels), keys.shape[1]))
        cosines = class_cosines(space.units, space, torch.eye(len(keys), dtype=torch.bool))
    right = torch.bincount(labels[cosines.argmax(1) == labels], minlength=len(space.counts))
    return (right / space.counts).nanmean().item()


def layers_to_freeze(model: EncoderForRetrievalAugmentedClassification, examples: Examples) -> tuple[int, Examples]:
    """Half under a prompt that already works, where training them costs time and accuracy; and the rows seen."""
    if model.config.head != "prompt" or model.config.fusion != "none":
        return 0, examples.select([])
    sample = examples.select(k_shot(examples.labels, max(2, 100 // len(examples.classes)), seed=0))
    keys = torch.from_numpy(model.encode(sample.texts, sample.text_pairs)).to(model.device)
    with torch.no_grad():
        logits = model.parts.mixture.head_logits(keys, torch.zeros_like(keys[:, None]))[:, 0].cpu()
    # Centred, since an encoder favours some words whatever the text.
    accuracy = ((logits - logits.mean(0)).argmax(1) == torch.tensor(label_indices(model.labels, sample))).float().mean()
    return model.config.encoder_config.num_hidden_layers // 2 if accuracy >= _WORKING_PROMPT else 0, sample


def _candidates(examples: Examples, given: ModelOptions) -> tuple[list[str], str]:
    words = re.findall(r"[^\W\d_]+", " ".join(text[:300] for text in examples.texts[:2000]).casefold())
    letters = "".join(words)
    if sum(ord(letter) > 0x24F for letter in letters) > len(letters) / 3:
        return ["multilingual"], "the texts are not in the Latin alphabet"
    if sum(bool(_ENGLISH.fullmatch(word)) for word in words) < 0.1 * len(words):
        return ["sentence", "multilingual"], ""
    if given.head or given.pooling or given.template:
        return ["sentence"], "the flags ask for a sentence encoder and the texts are English"
    kinds = ["sentence", "pair"] if any(examples.text_pairs) else ["sentence"]
    if len(examples.classes) > _MOST_PROMPT_CLASSES:
        return kinds, f"the texts are English and a prompt loses with over {_MOST_PROMPT_CLASSES} classes"
    return [*kinds, "prompt"], ""


def _trial(kind: str, encoder: str, sample: Examples, device: torch.device) -> tuple[float, Recipe]:
    pairs = any(sample.text_pairs)
    flags: dict[str, Any] = {"head": "prototype"}
    if kind == "pair":
        flags["pooling"] = "first"
    elif kind == "prompt":
        # Stand-ins, since class names may have no tokens of their own. The words are chosen below.
        flags = {"head": "prompt", "label_words": dict(zip(map(str, sample.classes), "abcde", strict=False))}
        flags |= {"blend_pairs": pairs, "listwise_reach": "retriever"}
        if moods_of(sample.classes):
            flags |= {"template": mood_template(sample.text_pairs), "blend_pairs": False}
    model = EncoderForRetrievalAugmentedClassification.from_encoder(encoder, sample.classes, pairs=pairs, **flags)
    model.to(device)
    keys = torch.from_numpy(model.encode(sample.texts, sample.text_pairs))
    labels = torch.tensor(label_indices(model.labels, sample))
    if kind == "prompt":
        flags["label_words"] = choose_label_words(model, keys, labels, pairs)
    return leave_one_out(model, keys, labels), Recipe(encoder, "", flags)
