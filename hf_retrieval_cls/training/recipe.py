"""Choosing the encoder, and how it reads long texts. Candidates are compared by their evidence, before any training."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations_with_replacement, count
from string import ascii_lowercase
from typing import TYPE_CHECKING

import numpy as np
from transformers import set_seed

from ..data.examples import Examples
from ..encoding.pretrained import cached_revision
from ..encoding.shortcuts import Shortcuts
from ..encoding.tokens import has_mask
from ..inference.readouts import FEW_CLASSES
from ..memory.rows import Encoded
from ..model.building import UNASKED_FLAGS, can_be_asked, possible_views
from ..model.modeling import EncoderForRetrievalAugmentedClassification as TorchModel
from ..options import DEFAULT_ENCODER, ModelOptions
from ..support import JsonObject, UsageError, flag, logger, report_stage
from .class_names import default_question, sentiments_of
from .label_words import sentiment_template
from .plan import TrainingPlan
from .request import KEY_FLAGS, Request
from .weighing import Weighing, even_sample

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

# Trained on SNLI and MNLI to read two texts together, which a few examples cannot teach.
_PAIR_ENCODER = "cross-encoder/nli-MiniLM2-L6-H768"
ENCODERS = {
    "fast": {
        "sentence": DEFAULT_ENCODER,
        "asked": "google/flan-t5-small",
        "prompt": "distilbert/distilroberta-base",
        "pair": _PAIR_ENCODER,
        "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    },
    "best": {
        "sentence": "sentence-transformers/all-mpnet-base-v2",
        "asked": "google/flan-t5-base",
        "prompt": "FacebookAI/roberta-base",
        "pair": _PAIR_ENCODER,
        "multilingual": "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
    },
}
_DOWNLOADS = {"google/flan-t5-small": "310 MB", "google/flan-t5-base": "1 GB"}
# Beyond this many, a small encoder keeps the memory quick to fill, and more rows would make every training step dearer.
MANY_EXAMPLES = 5000
# Candidates meet on so many rows, and on twice as many for as long as none has a strong lead.
_FIRST_ROWS = 32
_MOST_ROWS = 256
# Up to this many examples, neither a second encoder's training nor a trial of ways to read repays its time.
FEW_EXAMPLES = 64
# What is commonly called strong evidence: odds of 20 to 1.
_STRONG_LEAD = 3.0
# Chunks cost several times as much. Where the point comes late they lead by dozens, and a lead of a few is chance.
_CHUNKS_LEAD = 10.0
_BEST_LENGTH = 320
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
    kind: str | None = None  # its name in `ENCODERS`, unless it is the user's
    flags: JsonObject = field(default_factory=dict)
    reason: str = ""
    # Where it was tried: its model, its evidence, and its keys of the rows that it was tried on.
    model: TorchModel | None = None
    evidence: float = 0.0
    encoded: Encoded | None = None
    runner_up: "Recipe | None" = None  # the next best encoder, where it was compared with any

    def because(self, reason: str) -> "Recipe":
        return replace(self, reason=f"{self.reason} {reason}".strip())

    def in_words(self, request: Request) -> str:
        """Say what was chosen and why, or nothing if there was no choice."""
        return f"Chose {self.encoder}. {self.reason}" if self.reason and not request.encoder else self.reason


def choose_recipe(request: Request, plan: TrainingPlan) -> Recipe:
    """Try the candidates that the user's flags leave open."""
    report_stage("Reading the examples")
    candidates, why = _candidates(request, plan)
    can_compare = len(plan.selection.classes) > 1
    if len(candidates) > 1 and not can_compare:
        candidates = candidates[:1]
        why = f"No other encoder was tried, since only people's examples may choose. {why}"
    for candidate in candidates:
        if candidate.kind and candidate.encoder in _DOWNLOADS and not cached_revision(candidate.encoder):
            logger.info(
                f"Trying {candidate.encoder}, which is a download of {_DOWNLOADS[candidate.encoder]} the first time. "
                "Name an encoder to skip that."
            )
    if not can_compare:
        return candidates[0].because(why)

    if _may_skim(request, plan.selection):
        candidates[0], reading = _with_best_reading(candidates[0], request, plan.selection)
        chosen = {name: value for name, value in candidates[0].flags.items() if name in ("long_texts", "max_length")}
        candidates = [replace(candidate, flags=candidate.flags | chosen) for candidate in candidates]
        why = f"{why} {reading}".strip()
    if len(candidates) == 1:
        return candidates[0].because(why)
    return _race(candidates, request, plan.selection).because(why)


def _race(candidates: list[Recipe], request: Request, examples: Examples) -> Recipe:
    """Weigh the candidates on ever more rows. One that is far behind drops out, and encodes no further text."""
    size = _FIRST_ROWS
    while True:
        sample = even_sample(examples, size)
        tried: list[Recipe] = []
        for candidate in candidates:
            try:
                tried.append(_tried(candidate, request, sample))
            except UsageError as error:
                if not tried and candidate is candidates[-1]:
                    raise
                logger.warning("Passing over a candidate: %s", error)
        winner, *others = sorted(tried, key=lambda recipe: -recipe.evidence)
        candidates = [recipe for recipe in tried if recipe.evidence > winner.evidence - _STRONG_LEAD]
        if len(candidates) == 1 or size >= _MOST_ROWS or len(sample) == len(examples):
            break
        size *= 2
    if not others:
        return winner
    leads = " and by ".join(f"{winner.evidence - other.evidence:.1f} over {other.encoder}" for other in others)
    runner_up = replace(others[0], model=None)  # which would hold a gigabyte, and is seldom needed again
    return replace(winner, runner_up=runner_up).because(f"On {len(sample)} rows its log evidence leads by {leads}.")


def _candidates(request: Request, plan: TrainingPlan) -> tuple[list[Recipe], str]:
    """List the candidates, the usual one first, and say what narrowed them down."""
    given = ModelOptions(**request.flags)
    fixes_the_encoder = (
        bool(given.head) or given.fusion != "none" or any(getattr(given, name) for name in UNASKED_FLAGS)
    )
    if request.encoder is not None:
        is_asked = given.question is None and not fixes_the_encoder and can_be_asked(request.encoder)
        return [Recipe(request.encoder, flags=_flags_of("asked", request) if is_asked else {})], ""

    encoders, note = _encoders(request)
    if given.question is not None:
        return [Recipe(encoders["asked"], "asked")], f"A question needs an encoder that can be asked.{note}"
    if given.head in ("prompt", "cls") or given.label_words or has_mask(given.template):
        return [Recipe(encoders["prompt"])], f"The flags ask for a masked language model.{note}"
    kinds, why = _kinds(request, plan, fixes_the_encoder)
    if len(kinds) == 1:
        why = f"No other encoder was tried, since {why}."
    else:
        why = f"{why}." if "multilingual" in kinds else ""
    # A lone candidate's own checkpoint says what head it gets.
    flags = {kind: _flags_of(kind, request) if len(kinds) > 1 else {} for kind in kinds}
    return [Recipe(encoders[kind], kind, flags[kind]) for kind in kinds], f"{why}{note}".strip()


def _kinds(request: Request, plan: TrainingPlan, fixes_the_encoder: bool) -> tuple[list[str], str]:
    examples = request.examples
    if not examples:
        return ["sentence"], "there are no examples to compare on"
    foreign_share, languages = _foreign_languages([row.read or row.text for row in examples.rows])
    if foreign_share >= _TAKEN_FOREIGN_SHARE:
        return ["multilingual"], languages
    kinds = ["sentence", "multilingual"] if foreign_share >= _TRIED_FOREIGN_SHARE else ["sentence"]
    if fixes_the_encoder:
        return kinds, f"the flags ask for a sentence encoder and {languages}"
    if any(examples.text_pairs):
        kinds.append("pair")
    if len(request.classes) > FEW_CLASSES:
        return kinds, f"there are over {FEW_CLASSES} classes and {languages}"
    # The asked encoder serves as it is. A prompt knows the same kinds of things, and needs training.
    if not request.trains and possible_views(ModelOptions(readout=request.flags["readout"])):
        kinds.append("asked")
    elif request.trains and _may_prompt(request, plan):
        kinds.append("prompt")
    return kinds, f"the flags leave no other, and {languages}"


def _may_prompt(request: Request, plan: TrainingPlan) -> bool:
    """A prompt needs examples of every class. Its keys say too little of the topic to tell unfamiliar texts."""
    saved = request.examples.saved
    abstains = request.abstain_unfamiliar
    if abstains is None:
        has_unproven_target = bool(request.target_precision) and not plan.on_checks
        abstains = has_unproven_target or (saved is not None and saved.abstains_on_unfamiliar)
    return not (abstains or request.examples.multi_label or len(request.classes) > len(request.teaching.classes))


def _encoders(request: Request) -> tuple[dict[str, str], str]:
    if request.quality in ENCODERS:
        return ENCODERS[request.quality], ""
    if len(request.examples) > MANY_EXAMPLES:
        larger = flag("encoder") if request.trains is False else flag("quality", "best")
        return ENCODERS["fast"], f" A small encoder keeps this many examples quick; {larger} takes a larger one."
    return ENCODERS["best"], ""


def _flags_of(kind: str, request: Request) -> JsonObject:
    classes = request.classes
    text_pairs = request.examples.text_pairs
    if kind == "asked":
        return {"question": default_question(classes, request.descriptions, pairs=any(text_pairs))}
    if kind == "pair":
        return {"head": "prototype", "pooling": "first"}
    if kind != "prompt":
        return {"head": "prototype"}
    # Stand-ins, since class names may have no tokens of their own. The winner's words are chosen afterwards.
    flags: JsonObject = {"head": "prompt", "label_words": dict(zip(map(str, classes), _stand_in_words(), strict=False))}
    flags |= {"blend_pairs": any(text_pairs), "listwise_reach": "retriever"}
    if request.args.use_label_names and sentiments_of(classes):
        flags |= {"template": sentiment_template(text_pairs), "blend_pairs": False}
    return flags


def _may_skim(request: Request, examples: Examples) -> bool:
    """Say whether the flags leave the reading of long texts open, and there are examples enough to pay for a trial."""
    given = ModelOptions(**request.flags)
    is_open = given.long_texts is None and given.fusion == "none" and "words" in possible_views(given)
    return is_open and not any(examples.text_pairs) and len(examples) > FEW_EXAMPLES


def _with_best_reading(recipe: Recipe, request: Request, examples: Examples) -> tuple[Recipe, str]:
    """Read only the start of long texts if that spares the encoder a third of its work, unless chunks clearly lead."""
    sample = even_sample(examples, _FIRST_ROWS)
    model = _trial_model(recipe, request)
    recipe = replace(recipe, model=model)
    segmenter = model._parts.encoder.segmenter
    lengths = np.array([len(found.whole.first) for found in segmenter.read(sample.texts, sample.text_pairs)])
    if lengths.sum() <= 1.5 * lengths.clip(max=segmenter.layout.text_budget // 2).sum():
        return recipe, ""

    skimming: JsonObject = {"long_texts": "opening"}
    note = "Of a long text the encoder reads the opening, and the rest counts by its words"
    if request.quality == "best":
        skimming = {"long_texts": "truncate", "max_length": request.flags.get("max_length", _BEST_LENGTH)}
        note = f"Of a long text only the first {skimming['max_length']} tokens count"
    chunks = _tried(recipe, request, sample)
    start = _tried(replace(recipe, model=None, flags=recipe.flags | skimming), request, sample)
    if chunks.evidence > start.evidence + _CHUNKS_LEAD:
        return chunks, f"Long texts are read in chunks, which on {len(sample)} rows is clearly better."
    return start, (
        f"{note}: on {len(sample)} rows, chunks were not clearly better. If the point may come late, give "
        f"{flag('long_texts', 'chunk')}."
    )


def new_model(recipe: Recipe, request: Request, flags: JsonObject) -> TorchModel:
    """Build the recipe's model with these of the user's flags, ready for `fit`'s shortcuts."""
    set_seed(request.args.seed)
    pairs = any(request.examples.text_pairs)
    model = TorchModel.from_encoder(recipe.encoder, request.classes, pairs=pairs, **recipe.flags | flags)
    may_round = request.schedule.get("bf16") is not False and not request.args.fp16
    model.shortcuts = Shortcuts(may_round=may_round, keeps_states=trains_upper_half(request, model))
    return model.to(request.args.device)


def trains_upper_half(request: Request, model: TorchModel) -> bool:
    """Say whether this is a sentence encoder whose training is left to `fit`. A shallow one is all upper half."""
    return request.trains is None and not model.config.has_common_direction


def _trial_model(recipe: Recipe, request: Request) -> TorchModel:
    """Build a candidate's model with those of the user's flags that shape its keys."""
    flags = {name: value for name, value in request.flags.items() if name in KEY_FLAGS or request.encoder}
    return new_model(recipe, request, flags)


def _tried(recipe: Recipe, request: Request, sample: Examples) -> Recipe:
    model = recipe.model or _trial_model(recipe, request)
    weighing = Weighing.of(model, sample, recipe.encoded, request.shows_progress)
    return replace(recipe, model=model, evidence=weighing.evidence, encoded=weighing.encoded)


def _stand_in_words() -> Iterator[str]:
    for length in count(1):
        yield from map(" ".join, combinations_with_replacement(ascii_lowercase, length))


def _foreign_languages(texts: Sequence[str]) -> tuple[float, str]:
    """Return the share of the texts that are surely not English, and the same in words."""
    sample = random.Random(0).sample(texts, min(len(texts), _SAMPLE))
    counts: Counter[str] = Counter()
    for text in sample:
        ranked = _identifier().rank(text[:_CHARACTERS].lower())
        if ranked[0][1] > _ODDS * dict(ranked)["en"] and ranked[0][0] != "zxx":  # the code for no language
            counts[ranked[0][0]] += 1
    shares = [(code, count / len(sample)) for code, count in counts.most_common()]
    foreign = sum(share for _, share in shares)
    if found := ", ".join(f"{code} {share:.0%}" for code, share in shares[:3] if share >= 0.005):
        return foreign, f"{foreign:.0%} of the texts look like another language than English ({found})"
    return foreign, "no language but English was found"


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # only the choice of an encoder needs it

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
