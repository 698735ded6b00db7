"""Choosing the encoder and the head from the data, by leave-one-out accuracy before any training."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations_with_replacement, count
from string import ascii_lowercase

import torch
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from ..data.examples import Examples, targets_of
from ..inference.options import DEFAULT_ENCODER, ModelOptions
from ..memory.edits import add
from ..memory.labels import Label
from ..memory.memory import Memory
from ..memory.rows import Encoded
from ..model.mixture.readout import mixture_of
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.arguments import RetrievalTrainingArguments
from ..preparation.class_names import sentiment_template, sentiments_of
from ..preparation.plan import TrainingPlan, k_shot
from ..preparation.processes import encode_across_processes
from ..support.errors import UsageError, logger
from ..support.formats import JsonObject
from ..tokens.template import has_field
from .label_words import choose_label_words, set_label_words, word_logits, words_of_names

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
# A prompt takes four times as long to train as a small sentence encoder.
_MOST_PROMPT_CHARACTERS = 2 * _MOST_CHARACTERS
# About a minute of encoding.
_MOST_INSTANT_CHARACTERS = 250_000
QUALITIES = ("instant", *ENCODERS)
# Untrained accuracy is a biased guide to trained accuracy. The pair encoder, and a prompt with built-in words, end up
# ahead from this far behind a sentence encoder. A prompt with words from the examples needs that lead to keep level.
_ALLOWANCE = 0.1
_NEEDED_LEAD = 0.15
_READ_CHARACTERS = 8000
_COMPARED_ROWS = 300
_COMPARED_CHARACTERS = 50_000
_WORKING_PROMPT = 0.7
# From these shares of rows in other languages, the multilingual encoder is tried, and is taken without a trial.
_TRIED_FOREIGN_SHARE = 0.04
_TAKEN_FOREIGN_SHARE = 0.1
_SAMPLE = 1000
_CHARACTERS = 500
# A few words are often taken for another language, so that must be this many times as likely as English.
_ODDS = 30


@dataclass(frozen=True)
class Recipe:
    encoder: str
    reason: str = ""
    flags: JsonObject = field(default_factory=dict)
    kind: str | None = None
    # Where candidates were tried: the rows whose labels had a say, the winner, and its keys of those rows.
    chosen_on: Examples | None = None
    model: EncoderForRetrievalAugmentedClassification | None = None
    encoded: Encoded | None = None


@dataclass(frozen=True)
class _Trial:
    recipe: Recipe
    accuracy: float
    handicap: float
    words: dict[str, str] | None = None

    def __str__(self) -> str:
        words = " with the class names' words" if self.words else ""
        handicap = f" ({100 * self.handicap:+.0f})" if self.handicap else ""
        return f"{self.recipe.encoder}{words} {self.accuracy:.0%}{handicap}"


def choose_recipe(
    plan: TrainingPlan,
    classes: list[Label],
    quality: str | None,
    flags: JsonObject,
    args: RetrievalTrainingArguments,
    kind: str | None = None,
    *,
    may_prompt: bool = True,
) -> Recipe:
    """Try the candidates that the user's `flags` leave open, or only the one of a given `kind`."""
    examples = plan.examples
    choosable = plan.choosable.with_one_label()
    given = ModelOptions(**flags)
    encoders, note = _encoders(examples, quality, args.device)
    if given.head in ("prompt", "cls") or given.label_words or has_field(given.template, "mask"):
        return Recipe(encoders["prompt"], f"The flags ask for a masked language model.{note}")
    if may_prompt and quality is None and args.device.type == "cpu" and _characters(examples) > _MOST_PROMPT_CHARACTERS:
        may_prompt = False
        note = f"{note} With any --quality but instant, a prompt is tried too."
    kinds, why = _candidates(examples, given, may_prompt=may_prompt)
    if len(kinds) == 1:
        return Recipe(encoders[kinds[0]], f"No other encoder was tried, since {why}.{note}")
    if len(choosable.classes) < 2:
        return Recipe(encoders[kinds[0]], f"No other encoder was tried, since only people's examples may choose.{note}")

    rows = min(_COMPARED_ROWS, _COMPARED_CHARACTERS * len(examples) // _characters(examples))
    sample = choosable.select(k_shot(choosable.strata, max(3, rows // len(classes)), seed=0))
    trials: list[_Trial] = []
    for candidate in [kind] if kind else kinds:
        try:
            trials += _trials(candidate, encoders[candidate], classes, sample, args)
        except UsageError as error:
            if not trials and (kind or candidate == kinds[-1]):
                raise
            logger.warning("Passing over a candidate: %s", error)
    winner = max(trials, key=lambda trial: trial.accuracy + trial.handicap)
    reason = f"Accuracy before training, and the points allowed for training and luck: {', '.join(map(str, trials))}."
    if "multilingual" in kinds:
        reason += f" {why}."
    recipe = replace(winner.recipe, reason=reason + note, chosen_on=sample)
    if recipe.kind == "prompt" and recipe.model and recipe.encoded:
        keys = torch.from_numpy(recipe.encoded.keys)
        labels = torch.tensor(targets_of(classes, sample))
        words = winner.words or choose_label_words(recipe.model, keys, labels, any(sample.text_pairs))
        set_label_words(recipe.model, words)
        return replace(recipe, flags=recipe.flags | {"label_words": words})
    return recipe


def _characters(examples: Examples) -> int:
    return sum(min(len(row.text) + len(row.text_pair or ""), _READ_CHARACTERS) for row in examples.rows)


def _encoders(examples: Examples, quality: str | None, device: torch.device) -> tuple[dict[str, str], str]:
    characters = _characters(examples)
    if quality in ENCODERS:
        return ENCODERS[quality], ""
    if device.type == "cpu" and characters > (_MOST_INSTANT_CHARACTERS if quality == "instant" else _MOST_CHARACTERS):
        flag = "--encoder" if quality == "instant" else "--quality best"
        return ENCODERS["fast"], f" A small encoder keeps this much text quick; {flag} takes a larger one."
    return ENCODERS["best"], ""


@torch.no_grad()
def leave_one_out(model: EncoderForRetrievalAugmentedClassification, memory: Memory) -> float:
    """Return the mean recall of the nearest class mean, with each row left out of the memory."""
    projected = mixture_of(model).retriever.projected(memory)
    hidden = torch.from_numpy(memory.copies_of(memory.rows.fingerprints)).to(model.device)
    labels = projected.tensors.targets
    is_right = projected.class_cosines(projected.units, hidden).argmax(1) == labels
    return (torch.bincount(labels[is_right], minlength=len(projected.counts)) / projected.counts).nanmean().item()


def layers_to_freeze(
    model: EncoderForRetrievalAugmentedClassification, examples: Examples, known: Encoded | None
) -> tuple[int, Examples]:
    """Freeze half under a prompt that already works, where training them does harm. Also return the rows seen."""
    if model.config.head != "prompt" or model.config.fusion != "none" or not examples:
        return 0, examples.select([])
    sample = examples.select(k_shot(examples.strata, max(2, 100 // len(examples.classes)), seed=0))
    keys = encode_across_processes(model.parts.encoder, sample.texts, sample.text_pairs, False, known).keys
    accuracy = (word_logits(model, torch.from_numpy(keys)).argmax(1) == targets_of(model.labels, sample)).mean()
    return model.config.encoder_config.num_hidden_layers // 2 if accuracy >= _WORKING_PROMPT else 0, sample


def _candidates(examples: Examples, given: ModelOptions, *, may_prompt: bool) -> tuple[list[str], str]:
    if not examples:
        return ["sentence"], "there are no examples to compare on"
    languages = languages_of(examples.texts)
    if languages.foreign_share >= _TAKEN_FOREIGN_SHARE:
        return ["multilingual"], str(languages)
    kinds = ["sentence", "multilingual"] if languages.foreign_share >= _TRIED_FOREIGN_SHARE else ["sentence"]
    if given.head or given.pooling or given.template:
        return kinds, f"the flags ask for a sentence encoder and {languages}"
    if any(examples.text_pairs):
        kinds.append("pair")
    if may_prompt:
        kinds.append("prompt")
    return kinds, str(languages)


def _trials(
    kind: str, encoder: str, classes: list[Label], sample: Examples, args: RetrievalTrainingArguments
) -> list[_Trial]:
    pairs = any(sample.text_pairs)
    flags: JsonObject = {"head": "prototype"}
    if kind == "pair":
        flags["pooling"] = "first"
    elif kind == "prompt":
        # Stand-ins, since class names may have no tokens of their own. The winner's words are chosen afterwards.
        flags = {"head": "prompt", "label_words": dict(zip(map(str, classes), _stand_in_words(), strict=False))}
        flags |= {"blend_pairs": pairs, "listwise_reach": "retriever"}
        if args.use_label_names and sentiments_of(classes):
            flags |= {"template": sentiment_template(sample.text_pairs), "blend_pairs": False}
    model = EncoderForRetrievalAugmentedClassification.from_encoder(encoder, classes, pairs=pairs, **flags).to(
        args.device
    )
    encoded = model.parts.encoder.encode(sample.texts, sample.text_pairs)
    memory = add(model.parts.store.memory, encoded, sample.labels, [None] * len(sample), correction=False)
    keys = torch.from_numpy(memory.rows.keys)
    labels = torch.from_numpy(memory.targets)
    recipe = Recipe(encoder, "", flags, kind, model=model, encoded=encoded)
    # So that luck does not overturn what is expected: the standard error of a gap between two accuracies near a half.
    luck = math.sqrt(0.5 / len(sample))
    handicap = {"pair": _ALLOWANCE + luck, "prompt": -_NEEDED_LEAD - luck}.get(kind, 0.0)
    trials = [_Trial(recipe, leave_one_out(model, memory), handicap)]
    if kind == "prompt" and args.use_label_names and (named := words_of_names(model, keys, labels, pairs)):
        is_built_in = pairs or bool(sentiments_of(classes))
        trials.append(_Trial(recipe, named[1], _ALLOWANCE + luck if is_built_in else 0.0, named[0]))
    return trials


def _stand_in_words() -> Iterator[str]:
    for length in count(1):
        yield from map(" ".join, combinations_with_replacement(ascii_lowercase, length))


@dataclass(frozen=True)
class Languages:
    shares: dict[str, float]  # of the rows that are surely not English, by ISO 639 code, the largest first

    @property
    def foreign_share(self) -> float:
        return sum(self.shares.values())

    def __str__(self) -> str:
        found = ", ".join(f"{code} {share:.0%}" for code, share in list(self.shares.items())[:3] if share >= 0.005)
        if not found:
            return "no language but English was found"
        return f"{self.foreign_share:.0%} of the texts look like another language than English ({found})"


def languages_of(texts: Sequence[str]) -> Languages:
    sample = random.Random(0).sample(texts, min(len(texts), _SAMPLE))
    counts: Counter[str] = Counter()
    for text in sample:
        ranked = _identifier().rank(text[:_CHARACTERS].lower())
        if ranked[0][1] > _ODDS * dict(ranked)["en"] and ranked[0][0] != "zxx":  # the code for no language
            counts[ranked[0][0]] += 1
    return Languages({code: count / len(sample) for code, count in counts.most_common()})


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
