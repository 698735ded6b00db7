"""Readies a prompt: its template, its label words from the class names or the examples, and the layers to freeze."""

from itertools import permutations
from statistics import median

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from ..data.examples import Examples, targets_of
from ..encoding.networks import family_of
from ..encoding.processes import encode_across_processes
from ..encoding.tokenizing import compile_label_words
from ..model.modeling import EncoderForRetrievalAugmentedClassification as TorchModel
from ..papers.mixture import mixture_of
from ..papers.state import pack_json
from ..support import UsageError
from .class_names import agreement, descriptive_names, least_agreement, meanings_of, sentiments_of
from .plan import TrainingPlan, k_shot
from .weighing import even_sample

# Only words that the encoder finds likely here compete. Among all words, a few examples would pick by chance.
_CANDIDATE_WORDS = 200
_WORDS_PER_CLASS = 8
# The classes of text pairs take these words if the encoder has enough of them.
_PAIR_ANSWERS = ("Yes", "No", "Maybe")
_WORKING_PROMPT = 0.7
_WORDING_ROWS = 300
_MOST_ASPECT_WORDS = 4
# Several words each, since any one of them also leans towards some topics.
SENTIMENT_WORDS = {
    "negative": "terrible bad awful horrible disappointing boring poor worse",
    "neutral": "okay fine average ordinary mixed normal",
    "positive": "great good excellent wonderful amazing fantastic perfect beautiful",
}
# By the class's name, the answer to whether one text follows from another.
_AGREEING = "(entail|duplic|equiv|paraphr|simil|match|relat|relev|same|support).*"
_ANSWERS = {
    "No": rf"no|false|(contradict|differ|refut).*|(not?|non|un|ir|dis)[\W_]?{_AGREEING}",
    "Maybe": r"neutral|maybe|unknown|unclear|not[\W_]enough.*",
    "Yes": rf"yes|true|{_AGREEING}",
}


def sentiment_template(text_pairs: list[str | None]) -> str:
    """Write the prompt. Quotes keep the mask from continuing the text, and a short second text names the aspect."""
    lengths = [len(text.split()) for text in text_pairs if text]
    if not lengths:
        return '"{text}" In short: it is{mask}.'
    if median(lengths) <= _MOST_ASPECT_WORDS:
        return '"{text}" In short: the {text_pair} is{mask}.'
    return '"{text} {text_pair}" In short: it is{mask}.'


def words_of_names(model: TorchModel, keys: Tensor, labels: Tensor, pairs: bool) -> dict[str, str] | None:
    """Return the label words that the class names stand for, if the examples bear them out."""
    classes = model.labels
    sentiment_words = [SENTIMENT_WORDS[sentiment] for sentiment in sentiments_of(classes)]
    if sentiment_words:
        known = sentiment_words
    elif pairs:
        known = meanings_of(classes, _ANSWERS)
    else:
        known = list(descriptive_names(classes).values())
    if len(known) < len(classes):
        return None
    words = dict(zip(map(str, classes), known, strict=True))
    try:
        _set_label_words(model, words)
    except UsageError:  # two names have the same tokens, or one has none
        return None
    is_gold = labels.numpy()[:, None] == range(len(classes))
    threshold = least_agreement(len(keys)) if sentiment_words else 0.0
    return words if agreement(_word_logits(model, keys), is_gold) > threshold else None


def choose_label_words(model: TorchModel, keys: Tensor, labels: Tensor, pairs: bool) -> dict[str, str]:
    """Choose label words from the examples alone. `keys` are the untrained model's mask vectors."""
    classes = model.labels
    scores, words = _word_scores(model, keys)
    members = one_hot(labels, len(classes)).float()
    means = (members / members.sum(0).clamp(min=1)).T @ scores  # [classes, words]
    answers = [word for word in _PAIR_ANSWERS[: len(classes)] if word in words]
    if pairs and len(answers) == len(classes):

        def total_score(order: tuple[str, ...]) -> float:
            return float(sum(means[index, words.index(word)] for index, word in enumerate(order)))

        best_order = max(permutations(answers), key=total_score)
        return dict(zip(map(str, classes), best_order, strict=True))

    candidate_count = min(len(words), max(_CANDIDATE_WORDS, 10 * len(classes)))
    likely = scores.exp().mean(0).topk(candidate_count).indices
    spread = (scores - means[labels])[:, likely].std(0).clamp(min=1e-3)
    means = means[:, likely]
    # A word's lead is how far a class scores it above the best of the other classes, in units of the spread.
    best, second = means.topk(2, dim=0).values
    leads = (means - torch.where(means == best, second, best)) / spread
    words_per_class = max(1, min(_WORDS_PER_CLASS, len(likely) // len(classes)))
    chosen = {}
    for label, lead in zip(classes, leads, strict=True):
        top = lead.topk(words_per_class).indices
        leads[:, top] = -torch.inf  # no word serves two classes
        chosen[str(label)] = " ".join(words[index] for index in likely[top].tolist())
    return chosen


def with_label_words(model: TorchModel, plan: TrainingPlan, uses_names: bool) -> TrainingPlan:
    """Give a prompt the words of the class names, if the examples bear them out, and else words from the examples."""
    sample = even_sample(plan.selection, _WORDING_ROWS)
    keys = _mask_vectors(model, plan, sample)
    labels = torch.tensor(targets_of(model.labels, sample))
    pairs = any(sample.text_pairs)
    named = words_of_names(model, keys, labels, pairs) if uses_names else None
    _set_label_words(model, named or choose_label_words(model, keys, labels, pairs))
    return plan.after_choosing_on(sample)


def layers_to_freeze(model: TorchModel, plan: TrainingPlan) -> tuple[int, Examples]:
    """Freeze half under a prompt that already works, where training them does harm. Also return the rows seen."""
    examples = plan.selection.with_one_label()
    if model.config.head != "prompt" or model.config.fusion != "none" or not examples:
        return 0, examples.select([])
    sample = examples.select(k_shot(examples.strata, max(2, 100 // len(examples.classes)), seed=0))
    guesses = _word_logits(model, _mask_vectors(model, plan, sample)).argmax(1)
    accuracy = (guesses == targets_of(model.labels, sample)).mean()
    return model.config.encoder_config.num_hidden_layers // 2 if accuracy >= _WORKING_PROMPT else 0, sample


def _mask_vectors(model: TorchModel, plan: TrainingPlan, sample: Examples) -> Tensor:
    encoder = model._parts.encoder
    encoded = encode_across_processes(encoder, sample.texts, sample.text_pairs, False, plan.encoded)
    return torch.from_numpy(encoder.segmenter.views.part(encoded.keys))


def _set_label_words(model: TorchModel, words: dict[str, str]) -> None:
    """Change the label words of an untrained model, without loading its encoder again."""
    model.config.label_words = words
    model.config.label_word_ids = compile_label_words(model.labels, words, model.tokenizer)
    model.label_head.get_submodule("words").set_extra_state(pack_json(model.config.label_word_ids))


@torch.no_grad()
def _word_logits(model: TorchModel, keys: Tensor) -> np.ndarray:
    """Return [rows, classes] logits, centred, since an encoder favours some words whatever the text."""
    keys = keys.to(model.device)
    logits = mixture_of(model).head_logits(keys, torch.zeros_like(keys[:, None]))[:, 0].cpu().numpy()
    return logits - logits.mean(0)


@torch.no_grad()
def _word_scores(model: TorchModel, keys: Tensor) -> tuple[Tensor, list[str]]:
    """Return [rows, words] log-probabilities at the mask, and the words: tokens that are whole after a space."""
    tokenizer = model.tokenizer.backend_tokenizer
    backbone = model.backbone
    decoded = tokenizer.decode_batch([[token] for token in range(tokenizer.get_vocab_size())])
    word_of_token = {token: word.strip() for token, word in enumerate(decoded) if word.strip().isalpha()}
    reencoded = tokenizer.encode_batch([f" {word}" for word in word_of_token.values()], add_special_tokens=False)
    tokens = [token for token, encoding in zip(word_of_token, reencoded, strict=True) if encoding.ids == [token]]
    decoder = backbone.get_output_embeddings()
    features = family_of(backbone.config).word_features(backbone, keys.to(model.device))
    scores = linear(features, decoder.weight, decoder.bias).log_softmax(1)[:, tokens]
    return scores.cpu(), [word_of_token[token] for token in tokens]
