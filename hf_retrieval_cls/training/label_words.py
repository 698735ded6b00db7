"""Readies a prompt: its label words, from the class names or else from the examples, and the layers to freeze."""

from itertools import permutations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from ..data.examples import Examples, targets_of
from ..encoding.networks import family_of
from ..encoding.processes import encode_across_processes
from ..encoding.tokenizing import compile_label_words
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..papers.mixture import mixture_of
from ..papers.state import pack_json
from ..support import UsageError
from .filling import SENTIMENT_WORDS, agreement, descriptive_names, entailment_words, least_agreement, sentiments_of
from .plan import TrainingPlan, k_shot
from .weighing import even_sample

# Only words that the encoder finds likely here compete. Among all words, a few examples would pick by chance.
_CANDIDATE_WORDS = 200
_WORDS_PER_CLASS = 8
# The classes of text pairs take these words if the encoder has enough of them.
_PAIR_ANSWERS = ("Yes", "No", "Maybe")
_WORKING_PROMPT = 0.7
_WORDING_ROWS = 300


def words_of_names(
    model: EncoderForRetrievalAugmentedClassification, keys: Tensor, labels: Tensor, pairs: bool
) -> dict[str, str] | None:
    """Return the label words that the class names stand for, if the examples bear them out."""
    classes = model.labels
    sentiment_words = [SENTIMENT_WORDS[sentiment] for sentiment in sentiments_of(classes)]
    if sentiment_words:
        known = sentiment_words
    elif pairs:
        known = entailment_words(classes)
    else:
        known = list(descriptive_names(classes).values())
    if len(known) < len(classes):
        return None
    words = dict(zip(map(str, classes), known, strict=True))
    try:
        set_label_words(model, words)
    except UsageError:  # two names have the same tokens, or one has none
        return None
    logits = word_logits(model, keys)
    gold = labels.numpy()
    is_gold = gold[:, None] == range(len(classes))
    threshold = least_agreement(len(keys)) if sentiment_words else 0.0
    return words if agreement(logits, is_gold) > threshold else None


def choose_label_words(
    model: EncoderForRetrievalAugmentedClassification, keys: Tensor, labels: Tensor, pairs: bool
) -> dict[str, str]:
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


def with_label_words(
    model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, uses_names: bool
) -> TrainingPlan:
    """Give a prompt the words of the class names, if the examples bear them out, and else words from the examples."""
    sample = even_sample(plan.selection, _WORDING_ROWS)
    keys = _mask_vectors(model, plan, sample)
    labels = torch.tensor(targets_of(model.labels, sample))
    pairs = any(sample.text_pairs)
    named = words_of_names(model, keys, labels, pairs) if uses_names else None
    set_label_words(model, named or choose_label_words(model, keys, labels, pairs))
    return plan.after_choosing_on(sample)


def layers_to_freeze(model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan) -> tuple[int, Examples]:
    """Freeze half under a prompt that already works, where training them does harm. Also return the rows seen."""
    examples = plan.selection.with_one_label()
    if model.config.head != "prompt" or model.config.fusion != "none" or not examples:
        return 0, examples.select([])
    sample = examples.select(k_shot(examples.strata, max(2, 100 // len(examples.classes)), seed=0))
    guesses = word_logits(model, _mask_vectors(model, plan, sample)).argmax(1)
    accuracy = (guesses == targets_of(model.labels, sample)).mean()
    return model.config.encoder_config.num_hidden_layers // 2 if accuracy >= _WORKING_PROMPT else 0, sample


def _mask_vectors(model: EncoderForRetrievalAugmentedClassification, plan: TrainingPlan, sample: Examples) -> Tensor:
    encoder = model._parts.encoder
    encoded = encode_across_processes(encoder, sample.texts, sample.text_pairs, False, plan.encoded)
    return torch.from_numpy(encoder.segmenter.views.part(encoded.keys))


def set_label_words(model: EncoderForRetrievalAugmentedClassification, words: dict[str, str]) -> None:
    """Change the label words of an untrained model, without loading its encoder again."""
    model.config.label_words = words
    model.config.label_word_ids = compile_label_words(model.labels, words, model.tokenizer)
    model.label_head.get_submodule("words").set_extra_state(pack_json(model.config.label_word_ids))


@torch.no_grad()
def word_logits(model: EncoderForRetrievalAugmentedClassification, keys: Tensor) -> np.ndarray:
    """Return [rows, classes] logits, centred, since an encoder favours some words whatever the text."""
    keys = keys.to(model.device)
    logits = mixture_of(model).head_logits(keys, torch.zeros_like(keys[:, None]))[:, 0].cpu().numpy()
    return logits - logits.mean(0)


@torch.no_grad()
def _word_scores(model: EncoderForRetrievalAugmentedClassification, keys: Tensor) -> tuple[Tensor, list[str]]:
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
