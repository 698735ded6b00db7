"""A prompt's label words: from the class names where they work, or else from the examples."""

from itertools import permutations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from ..encoders.families import family_of
from ..encoders.state import pack_json
from ..model.modeling import EncoderForRetrievalAugmentedClassification
from ..preparation.class_names import (
    SENTIMENT_WORDS,
    agreement,
    answers_of,
    descriptive_names,
    least_agreement,
    sentiments_of,
)
from ..support.errors import UsageError
from ..tokens.template import compile_label_words

# Only words that the encoder finds likely here compete. Among all words, a few examples would pick by chance.
_CANDIDATES = 200
_WORDS_PER_CLASS = 8


def words_of_names(
    model: EncoderForRetrievalAugmentedClassification, keys: Tensor, labels: Tensor, pairs: bool
) -> tuple[dict[str, str], float] | None:
    """What the class names mean as label words, and its accuracy, if the examples bear that out."""
    classes = model.labels
    moods = [SENTIMENT_WORDS[mood] for mood in sentiments_of(classes)]
    known = moods or (answers_of(classes) if pairs else list(descriptive_names(classes).values()))
    if len(known) < len(classes):
        return None
    words = dict(zip(map(str, classes), known, strict=True))
    try:
        set_label_words(model, words)
    except UsageError:  # two names have the same tokens, or one has none
        return None
    logits = word_logits(model, keys)
    gold = labels.numpy()
    if agreement(logits, gold[:, None] == range(len(classes))) <= (least_agreement(len(keys)) if moods else 0.0):
        return None
    return words, float((logits.argmax(1) == gold).mean())


def choose_label_words(
    model: EncoderForRetrievalAugmentedClassification, keys: Tensor, labels: Tensor, pairs: bool
) -> dict[str, str]:
    """From the examples alone. `keys` are the untrained model's mask vectors."""
    classes = model.labels
    scores, words = _word_scores(model, keys)
    members = one_hot(labels, len(classes)).float()
    means = (members / members.sum(0).clamp(min=1)).T @ scores  # [classes, words]
    answers_known = [word for word in ("Yes", "No", "Maybe")[: len(classes)] if word in words]
    if pairs and len(answers_known) == len(classes):
        order = max(
            permutations(answers_known), key=lambda order: sum(means[c, words.index(w)] for c, w in enumerate(order))
        )
        return dict(zip(map(str, classes), order, strict=True))

    likely = scores.exp().mean(0).topk(min(len(words), max(_CANDIDATES, 10 * len(classes)))).indices
    means, spread = means[:, likely], (scores - means[labels])[:, likely].std(0).clamp(min=1e-3)
    best, second = means.topk(2, dim=0).values
    leads = (means - torch.where(means == best, second, best)) / spread
    chosen = {}
    for label, lead in zip(classes, leads, strict=True):
        top = lead.topk(max(1, min(_WORDS_PER_CLASS, len(likely) // len(classes)))).indices
        leads[:, top] = -torch.inf  # no word serves two classes
        chosen[str(label)] = " ".join(words[index] for index in likely[top].tolist())
    return chosen


def set_label_words(model: EncoderForRetrievalAugmentedClassification, words: dict[str, str]) -> None:
    """Of an untrained model, without loading its encoder again."""
    model.config.label_words = words
    model.config.label_word_ids = compile_label_words(model.labels, words, model.tokenizer)
    model.label_head.get_submodule("words").set_extra_state(pack_json(model.config.label_word_ids))


@torch.no_grad()
def word_logits(model: EncoderForRetrievalAugmentedClassification, keys: Tensor) -> np.ndarray:
    """[rows, classes], centred, since an encoder favours some words whatever the text."""
    keys = keys.to(model.device)
    logits = model.parts.mixture.head_logits(keys, torch.zeros_like(keys[:, None]))[:, 0].cpu().numpy()
    return logits - logits.mean(0)


@torch.no_grad()
def _word_scores(model: EncoderForRetrievalAugmentedClassification, keys: Tensor) -> tuple[Tensor, list[str]]:
    """[rows, words] log-probabilities at the mask, of the tokens that are a whole word after a space."""
    tokenizer = model.tokenizer.backend_tokenizer
    backbone = model.backbone
    decoded = tokenizer.decode_batch([[token] for token in range(tokenizer.get_vocab_size())])
    spelled = {token: word.strip() for token, word in enumerate(decoded) if word.strip().isalpha()}
    again = tokenizer.encode_batch([f" {word}" for word in spelled.values()], add_special_tokens=False)
    tokens = [token for token, encoding in zip(spelled, again, strict=True) if encoding.ids == [token]]
    decoder = backbone.get_output_embeddings()
    features = family_of(backbone.config).word_features(backbone, keys.to(model.device))
    scores = linear(features, decoder.weight, decoder.bias).log_softmax(1)[:, tokens]
    return scores.cpu(), [spelled[token] for token in tokens]
