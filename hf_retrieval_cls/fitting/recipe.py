"""Choosing the encoder, and how it reads long texts. Candidates are compared by their evidence, before any training."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement, count
from string import ascii_lowercase

import torch

from ..data.examples import Examples, targets_of
from ..inference.kernel import FEW_CLASSES
from ..inference.options import DEFAULT_ENCODER, ModelOptions
from ..memory.rows import Encoded
from ..model.building import UNASKED_FLAGS, can_be_asked, possible_views
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.arguments import RetrievalTrainingArguments
from ..preparation.class_names import default_question, sentiment_template, sentiments_of
from ..preparation.plan import TrainingPlan
from ..preparation.weighing import Weighing, even_sample
from ..support.errors import UsageError, flag
from ..support.formats import JsonObject
from ..support.log import logger
from ..tokens.template import has_field
from .label_words import choose_label_words, set_label_words, words_of_names
from .languages import languages_of
from .request import KEY_FLAGS, Request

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
# With more text than this, training a base-size encoder takes two cores many minutes.
_MOST_TRAINED_CHARACTERS = 80_000
# A prompt takes four times as long to train as a small sentence encoder.
_MOST_PROMPT_CHARACTERS = 2 * _MOST_TRAINED_CHARACTERS
# About two minutes of encoding.
_MOST_READ_CHARACTERS = 250_000
# About how much of a long text is read in chunks, and how much as its opening.
_READ_CHARACTERS = 8000
_OPENING_CHARACTERS = 500
_COMPARED_ROWS = 300
_COMPARED_CHARACTERS = 30_000
# Chunks cost several times as much as openings, so they need what is commonly called strong evidence: odds of 20 to 1.
_STRONG_LEAD = 3.0
# From these shares of rows in other languages, the multilingual encoder is tried, and is taken without a trial.
_TRIED_FOREIGN_SHARE = 0.04
_TAKEN_FOREIGN_SHARE = 0.1


@dataclass(frozen=True)
class Recipe:
    encoder: str
    kind: str | None = None  # its name in `ENCODERS`, unless it is the user's
    flags: JsonObject = field(default_factory=dict)
    reason: str = ""
    # Where it was tried: its model, its evidence, and its keys of the rows that it was tried on.
    model: EncoderForRetrievalAugmentedClassification | None = None
    evidence: float = 0.0
    encoded: Encoded | None = None
    runner_up: "Recipe | None" = None
    worded_on: Examples | None = None  # the rows that chose a prompt's label words

    def because(self, reason: str) -> "Recipe":
        return replace(self, reason=f"{self.reason} {reason}".strip())


def choose_recipe(request: Request, plan: TrainingPlan, args: RetrievalTrainingArguments) -> Recipe:
    """Try the candidates that the user's flags leave open."""
    candidates, why = _candidates(request, args)
    can_compare = len(plan.choosable.classes) > 1
    if len(candidates) > 1 and not can_compare:
        candidates = candidates[:1]
        why = f"No other encoder was tried, since only people's examples may choose. {why}"
    for candidate in candidates:
        if candidate.kind and candidate.encoder in _DOWNLOADS:
            logger.info(
                f"Trying {candidate.encoder}, which is a download of {_DOWNLOADS[candidate.encoder]} the first time. "
                "Name an encoder to skip that."
            )
    if not can_compare:
        return candidates[0].because(why)

    if has_much_long_text(request):
        candidates[0], reading = _with_best_reading(candidates[0], request, plan.choosable, args)
        chosen = {"long_texts": candidates[0].flags["long_texts"]}
        candidates = [replace(candidate, flags=candidate.flags | chosen) for candidate in candidates]
        why = f"{why} {reading}".strip()
    if len(candidates) == 1:
        return candidates[0].because(why)

    reads_opening = (request.flags | candidates[0].flags).get("long_texts") == "opening"
    sample = _sample_of(plan.choosable, _OPENING_CHARACTERS if reads_opening else _READ_CHARACTERS)
    tried: list[Recipe] = []
    for candidate in candidates:
        try:
            tried.append(_tried(candidate, request, sample, args))
        except UsageError as error:
            if not tried and candidate is candidates[-1]:
                raise
            logger.warning("Passing over a candidate: %s", error)
    winner, *others = sorted(tried, key=lambda recipe: -recipe.evidence)
    if others:
        winner = replace(winner, runner_up=replace(others[0], reason=why))
        leads = " and by ".join(f"{winner.evidence - other.evidence:.1f} over {other.encoder}" for other in others)
        winner = winner.because(f"On {len(sample)} rows its log evidence leads by {leads}.")
    return with_label_words(winner, request, sample, args).because(why)


def with_label_words(recipe: Recipe, request: Request, sample: Examples, args: RetrievalTrainingArguments) -> Recipe:
    """Give a prompt the words of the class names, if the sample bears them out, and else words from the sample."""
    if recipe.kind != "prompt":
        return recipe
    recipe = _tried(recipe, request, sample, args)
    assert recipe.model is not None and recipe.encoded is not None
    keys = torch.from_numpy(recipe.encoded.keys[:, : recipe.model.config.hidden_size])
    labels = torch.tensor(targets_of(request.classes, sample))
    pairs = any(sample.text_pairs)
    named = words_of_names(recipe.model, keys, labels, pairs) if args.use_label_names else None
    words = named or choose_label_words(recipe.model, keys, labels, pairs)
    set_label_words(recipe.model, words)
    return replace(recipe, flags=recipe.flags | {"label_words": words}, worded_on=sample)


def for_fold(recipe: Recipe, request: Request, fold: TrainingPlan, args: RetrievalTrainingArguments) -> Recipe:
    """Keep the choice of the encoder, and choose any label words again without the fold's test rows."""
    recipe = replace(recipe, model=None)
    if recipe.worded_on is None:
        return recipe
    return with_label_words(recipe, request, _sample_of(fold.choosable, _READ_CHARACTERS), args)


def characters_of(examples: Examples, most: int = _READ_CHARACTERS) -> int:
    """Count the characters of these examples, up to `most` of each."""
    return sum(min(len(row.read or row.text) + len(row.text_pair or ""), most) for row in examples.rows)


def _candidates(request: Request, args: RetrievalTrainingArguments) -> tuple[list[Recipe], str]:
    """List the candidates, the usual one first, and say what narrowed them down."""
    given = ModelOptions(**request.flags)
    fixes_the_encoder = (
        bool(given.head) or given.fusion != "none" or any(getattr(given, name) for name in UNASKED_FLAGS)
    )
    if request.encoder is not None:
        is_asked = given.question is None and not fixes_the_encoder and can_be_asked(request.encoder)
        return [Recipe(request.encoder, flags=_flags_of("asked", request, args) if is_asked else {})], ""

    encoders, note = _encoders(request, args.device)
    if given.question is not None:
        return [Recipe(encoders["asked"], "asked")], f"A question needs an encoder that can be asked.{note}"
    if given.head in ("prompt", "cls") or given.label_words or has_field(given.template, "mask"):
        return [Recipe(encoders["prompt"])], f"The flags ask for a masked language model.{note}"
    kinds, why = _kinds(request, fixes_the_encoder, args)
    if len(kinds) == 1:
        why = f"No other encoder was tried, since {why}."
    else:
        why = f"{why}." if "multilingual" in kinds else ""
    # A lone candidate's own checkpoint says what head it gets.
    flags = {kind: _flags_of(kind, request, args) if len(kinds) > 1 else {} for kind in kinds}
    return [Recipe(encoders[kind], kind, flags[kind]) for kind in kinds], f"{why}{note}".strip()


def _kinds(request: Request, fixes_the_encoder: bool, args: RetrievalTrainingArguments) -> tuple[list[str], str]:
    examples = request.examples
    if not examples:
        return ["sentence"], "there are no examples to compare on"
    languages = languages_of([row.read or row.text for row in examples.rows])
    if languages.foreign_share >= _TAKEN_FOREIGN_SHARE:
        return ["multilingual"], str(languages)
    kinds = ["sentence", "multilingual"] if languages.foreign_share >= _TRIED_FOREIGN_SHARE else ["sentence"]
    if fixes_the_encoder:
        return kinds, f"the flags ask for a sentence encoder and {languages}"
    if any(examples.text_pairs):
        kinds.append("pair")
    if len(request.classes) > FEW_CLASSES:
        return kinds, f"there are over {FEW_CLASSES} classes and {languages}"
    if request.quality not in ENCODERS and args.device.type == "cpu" and has_much_long_text(request):
        return kinds, f"another would take minutes on this much long text, and {languages}"
    # The asked encoder serves as it is. A prompt knows the same kinds of things, and needs training.
    is_quick = request.quality or args.device.type != "cpu" or characters_of(examples) <= _MOST_PROMPT_CHARACTERS
    if not request.trains and possible_views(ModelOptions(readout=request.flags["readout"])):
        kinds.append("asked")
    elif request.trains and request.may_prompt and is_quick:
        kinds.append("prompt")
    return kinds, f"the flags leave no other, and {languages}"


def _encoders(request: Request, device: torch.device) -> tuple[dict[str, str], str]:
    if request.quality in ENCODERS:
        return ENCODERS[request.quality], ""
    has_long_texts = has_much_long_text(request)
    characters = characters_of(request.examples, _OPENING_CHARACTERS if has_long_texts else _READ_CHARACTERS)
    # Left to itself, `fit` trains on long texts with a quick schedule, which costs about as much as reading them.
    trains_fully = request.trains or (request.trains is None and not has_long_texts)
    is_much = characters > (_MOST_TRAINED_CHARACTERS if trains_fully else _MOST_READ_CHARACTERS)
    if is_much and device.type == "cpu":
        larger = flag("encoder") if request.trains is False else flag("quality", "best")
        return ENCODERS["fast"], f" A small encoder keeps this much text quick; {larger} takes a larger one."
    return ENCODERS["best"], ""


def _flags_of(kind: str, request: Request, args: RetrievalTrainingArguments) -> JsonObject:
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
    if args.use_label_names and sentiments_of(classes):
        flags |= {"template": sentiment_template(text_pairs), "blend_pairs": False}
    return flags


def has_much_long_text(request: Request) -> bool:
    """Say whether reading openings alone would save much time, and is open. The words view then reads the rest."""
    given = ModelOptions(**request.flags)
    examples = request.examples
    if given.long_texts is not None or given.fusion != "none" or "words" not in possible_views(given):
        return False
    if any(examples.text_pairs):
        return False
    return characters_of(examples) > max(_MOST_TRAINED_CHARACTERS, 1.5 * characters_of(examples, _OPENING_CHARACTERS))


def _with_best_reading(
    recipe: Recipe, request: Request, examples: Examples, args: RetrievalTrainingArguments
) -> tuple[Recipe, str]:
    sample = _sample_of(examples, _READ_CHARACTERS)
    opening, chunks = (
        _tried(replace(recipe, flags=recipe.flags | {"long_texts": reading}), request, sample, args)
        for reading in ("opening", "chunk")
    )
    if chunks.encoded is not None and not any(chunks.encoded.chunks):  # none is long, and a late point must be found
        return chunks, ""
    if chunks.evidence > opening.evidence + _STRONG_LEAD:
        return chunks, f"Long texts are read in chunks, which on {len(sample)} rows is clearly better."
    return opening, (
        f"Of a long text the encoder reads the opening, and the rest counts by its words: on {len(sample)} rows, "
        f"chunks were not clearly better. If the point may come late, give {flag('long_texts', 'chunk')}."
    )


def _sample_of(examples: Examples, most_characters: int) -> Examples:
    rows = _COMPARED_CHARACTERS * len(examples) // characters_of(examples, most_characters)
    return even_sample(examples, min(_COMPARED_ROWS, rows))


def _tried(recipe: Recipe, request: Request, sample: Examples, args: RetrievalTrainingArguments) -> Recipe:
    """Build the candidate with those of the user's flags that shape its keys, and weigh it on the sample."""
    model = recipe.model
    if model is None:
        flags = {name: value for name, value in request.flags.items() if name in KEY_FLAGS or request.encoder}
        model = EncoderForRetrievalAugmentedClassification.from_encoder(
            recipe.encoder, request.classes, pairs=any(request.examples.text_pairs), **recipe.flags | flags
        ).to(args.device)
    weighing = Weighing.of(model, sample, recipe.encoded)
    return replace(recipe, model=model, evidence=weighing.evidence, encoded=weighing.encoded)


def _stand_in_words() -> Iterator[str]:
    for length in count(1):
        yield from map(" ".join, combinations_with_replacement(ascii_lowercase, length))
