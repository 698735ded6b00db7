"""Running the model over many texts: predictions, explanations and keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from tqdm.auto import tqdm

from .decision import Decision, decide
from .editing import Encoded
from .errors import UsageError, shown
from .labels import Label
from .memory import ExampleId, MemoryState
from .sequences import Segments, by_length

if TYPE_CHECKING:
    from .modeling import EncoderForRetrievalAugmentedClassification as Model

BATCH_SIZE = 32
MAX_TEXT_LENGTH = 1_000_000
# Inputs are tokenized and sorted this many at a time, which bounds memory use.
_WINDOW = 4096
_SEARCH_ROWS, _SEARCH_CELLS = 256, 1 << 23
_RUNNER_UP_NEIGHBORS = 3


@dataclass(frozen=True)
class Neighbor:
    """A memory example, and its part in one prediction."""

    id: ExampleId
    text: str | None
    label: Label
    weight: float  # P(z | x), its share of the mixture
    score: float | None  # P(predicted label | x, z); None outside the mixture
    similarity: float  # the cosine between its key and the input
    text_pair: str | None = None


@dataclass(frozen=True)
class Prediction:
    label: Label | None  # None when the score is under the model's threshold
    score: float
    scores: dict[Label, float]
    best_label: Label
    runner_up: Label
    familiarity: float | None  # how like the memory the text is, from -1 to 1
    unfamiliar: bool
    truncated: bool
    neighbors: list[Neighbor] = field(default_factory=list)
    runner_up_neighbors: list[Neighbor] = field(default_factory=list)

    @property
    def abstained(self) -> bool:
        return self.label is None


def text_lists(texts: Any, text_pairs: Any) -> tuple[list[str], list[str | None]]:
    """Both arguments as lists of equal length. A lone string is one text."""
    first = as_list(texts, "texts")
    second = [None] * len(first) if text_pairs is None else as_list(text_pairs, "text_pairs")
    if len(first) != len(second):
        raise UsageError(f"There are {len(first)} texts and {len(second)} text_pairs. Give one of each per input.")
    for index, (text, pair) in enumerate(zip(first, second, strict=True)):
        check_text(text, f"texts[{index}]")
        if pair is not None:
            check_text(pair, f"text_pairs[{index}]")
    return first, [pair or None for pair in second]


def as_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | int):
        return [values]
    if (hasattr(values, "keys") and not hasattr(values, "dtype")) or not hasattr(values, "__iter__"):
        raise UsageError(f"{name}={shown(values)} is not valid. Give one value or a list.")
    return values.tolist() if hasattr(values, "tolist") and getattr(values, "ndim", None) != 0 else list(values)


def check_text(text: Any, place: str) -> None:
    if not isinstance(text, str):
        raise UsageError(f"{place} is {shown(text)}. Give a string.")
    if len(text) > MAX_TEXT_LENGTH:
        raise UsageError(f"{place} has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}. Shorten it.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(f"{place} has the broken character {text[error.start]!r}. Remove it.") from error


@contextmanager
def evaluating(model: "Model") -> Iterator[None]:
    was_training = model.training
    if was_training:
        model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        if was_training:
            model.train()


def batches(
    model: "Model", texts: Sequence[str], pairs: Sequence[str | None], batch_size: int, progress: str | None = None
) -> Iterator[tuple[list[int], Segments, list[bool]]]:
    """Batches of similar length: their row numbers, their tokens, and which were cut."""
    with tqdm(total=len(texts), desc=progress, unit="text", disable=None if progress else True, leave=False) as bar:
        for start in range(0, len(texts), _WINDOW):
            rows, cut = model._tokenize(texts[start : start + _WINDOW], pairs[start : start + _WINDOW])
            for batch in by_length(rows, batch_size):
                yield [start + i for i in batch], model._batch([rows[i] for i in batch]), [cut[i] for i in batch]
                bar.update(len(batch))


def encode(model: "Model", texts: Sequence[str], pairs: Sequence[str | None], progress: str | None = None) -> Encoded:
    state = model.memory.read()
    encoded = Encoded(
        keys=torch.empty(len(texts), state.keys.shape[1]),
        static_keys=torch.empty(len(texts), state.static_keys.shape[1]),
        fingerprints=torch.empty(len(texts), dtype=torch.long),
    )
    with evaluating(model), torch.autocast(model.device.type, enabled=False):
        for rows, segments, _ in batches(model, texts, pairs, BATCH_SIZE, progress):
            encoded.keys[rows] = model._embed(segments).cpu()
            encoded.static_keys[rows] = model._static_keys(segments).cpu()
            encoded.fingerprints[rows] = segments.fingerprints().cpu()
    return encoded


def fingerprints(model: "Model", texts: Sequence[str], pairs: Sequence[str | None]) -> torch.Tensor:
    result = torch.empty(len(texts), dtype=torch.long)
    for rows, segments, _ in batches(model, texts, pairs, 256):
        result[rows] = segments.fingerprints().cpu()
    return result


def predict(
    model: "Model", texts: Any, text_pairs: Any, batch_size: int, *, explain: bool, progress: bool
) -> list[Prediction]:
    texts, pairs = text_lists(texts, text_pairs)
    if not isinstance(batch_size, int) or batch_size < 1:
        raise UsageError(f"batch_size={shown(batch_size)} is not valid. Give a whole number from 1.")
    state = model._state()
    # A search reads every key, so several batches share one.
    together = batch_size * max(1, min(_SEARCH_ROWS, _SEARCH_CELLS // max(1, len(state))) // batch_size)
    predictions: dict[int, Prediction] = {}
    with evaluating(model):
        for rows, segments, cut in batches(model, texts, pairs, together, "Predicting" if progress else None):
            vectors = torch.cat([model._embed(part) for part in segments.split(batch_size)])
            decision = decide(model, state, segments, vectors, None)
            results = _predictions(state, decision, cut)
            if explain:
                results = [_explained(state, decision, index, result) for index, result in enumerate(results)]
            predictions.update(zip(rows, results, strict=True))
    return [predictions[row] for row in range(len(texts))]


def _predictions(state: MemoryState, decision: Decision, cut: list[bool]) -> list[Prediction]:
    calibration = state.calibration
    probabilities = decision.log_probabilities(calibration.get("temperature", 1.0)).softmax(1)
    corrected = [False] * len(cut) if decision.corrected is None else decision.corrected.tolist()
    columns = probabilities.tolist(), probabilities.topk(2).indices.tolist(), decision.familiarity.tolist()
    return [
        Prediction(
            label=state.classes[best] if scores[best] >= calibration.get("threshold", 0.0) else None,
            score=scores[best],
            scores=dict(zip(state.classes, scores, strict=True)),
            best_label=state.classes[best],
            runner_up=state.classes[second],
            familiarity=familiarity if familiarity == familiarity else None,
            unfamiliar=not is_corrected and familiarity < calibration.get("familiarity_threshold", -2.0),
            truncated=is_cut,
        )
        for scores, (best, second), familiarity, is_cut, is_corrected in zip(*columns, cut, corrected, strict=True)
    ]


def _explained(state: MemoryState, decision: Decision, index: int, prediction: Prediction) -> Prediction:
    best, second = state.classes.index(prediction.best_label), state.classes.index(prediction.runner_up)
    votes = decision.neighbor_log_probabilities(state.calibration.get("temperature", 1.0))[index, :, best].exp()
    columns = decision.rows[index].tolist(), decision.log_weights[index].exp().tolist(), votes.tolist()
    mixture = {row: (weight, vote) for row, weight, vote in zip(*columns, strict=True) if row >= 0}

    def neighbor(row: int) -> Neighbor:
        weight, vote = mixture.get(row, (0.0, None))
        label, similarity = state.classes[int(state.labels[row])], float(decision.cosines[index, row])
        return Neighbor(state.ids[row], state.texts[row], label, weight, vote, similarity, state.text_pairs[row])

    if not mixture:
        return prediction
    rivals = (state.labels == second).nonzero().flatten()
    nearest = decision.scores[index].cpu()[rivals].topk(min(_RUNNER_UP_NEIGHBORS, len(rivals))).indices
    return replace(
        prediction,
        neighbors=[neighbor(row) for row in sorted(mixture, key=lambda row: -mixture[row][0])],
        runner_up_neighbors=[neighbor(row) for row in rivals[nearest].tolist()],
    )
