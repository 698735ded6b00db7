"""transformers' text classification pipeline, with the answers of `predict`."""

from collections.abc import Mapping
from types import GeneratorType
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from transformers.pipelines import check_task
from transformers.pipelines.text_classification import ClassificationFunction, TextClassificationPipeline

from ..encoding.tokens import BATCH_SIZE
from ..inference.prediction import Prediction
from ..inference.scorer import DOUBT
from ..memory.inputs import Inputs, read_records
from ..support import JsonObject, UsageError, logger, quote_values

TASK = "text-classification"
# A saved config names the class so, and transformers then takes it from the model's own code.
SAVED_ENTRY = {"impl": "model_pipeline.RetrievalPipeline", "pt": ["AutoModelForSequenceClassification"]}
_PAIR = ("text", "text_pair")


class RetrievalPipeline(TextClassificationPipeline):
    """Hands the texts themselves to the model, where the stock class would hand it their tokens.

    Each answer has an `abstain_reason`, and for tags the text's `labels`. With `top_k`, each class's entry repeats
    those. A long text needs no `truncation`. `max_length` cuts what is read of it, `padding` changes nothing, and
    other options of the tokenizer are refused.
    """

    def __new__(cls, model: Any = None, **options: Any) -> Any:
        """Give any other model the stock pipeline, since `offer_pipeline` has this class asked for every model."""
        if model is None or model.config.model_type.startswith("retrieval-augmented"):
            return super().__new__(cls)
        return TextClassificationPipeline(model=model, **options)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        if isinstance(inputs, str | Mapping | Dataset | GeneratorType):
            return super().__call__(inputs, **options)
        # All the texts are at hand, so `predict` can sort them into batches of like length.
        batch_size = options.pop("batch_size", None) or self._batch_size or BATCH_SIZE
        options.pop("num_workers", None)
        _, reading, shape = self._sanitize_parameters(**options)
        predictions = self._predict(inputs, batch_size, **self._forward_params | reading)
        return [self.postprocess({"predictions": one}, **self._postprocess_params | shape) for one in predictions]

    def preprocess(self, inputs: Inputs) -> JsonObject:
        return {"inputs": inputs}

    def postprocess(
        self,
        model_outputs: Mapping[str, Prediction],
        function_to_apply: ClassificationFunction | None = None,
        top_k: int | None = 1,
        _legacy: bool = True,
    ) -> JsonObject | list[JsonObject]:
        prediction = model_outputs["predictions"]
        scores = {str(label): score for label, score in prediction.scores.items()}
        answer = str(prediction.best_label if prediction.label is None else prediction.label)
        ranked = sorted(scores, key=lambda label: (-scores[label], label != answer))
        if function_to_apply is not None:
            # The logits are as `forward` has them: log-probabilities, or for tags log-odds.
            probabilities = np.array([list(prediction.scores.values())])
            others = (1 - probabilities).clip(DOUBT) if self.model.config.multi_label else 1
            logits = torch.from_numpy(np.log(probabilities.clip(np.finfo(float).tiny) / others))
            rows = super().postprocess({"logits": logits}, function_to_apply, None, False)
            scores = {row["label"]: row["score"] for row in rows}
        verdict: JsonObject = {"abstain_reason": prediction.abstain_reason}
        if self.model.config.multi_label:
            verdict["labels"] = list(map(str, prediction.labels))
        if _legacy:  # `top_k` was not given
            return {"label": answer, "score": scores[answer], **verdict}
        return [{"label": label, "score": scores[label], **verdict} for label in ranked[:top_k]]

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Push as the model does. The stock method would make the repository public, and upload the history."""
        return self.model.push_to_hub(repo_id, **options)

    def _sanitize_parameters(self, **options: Any) -> tuple[JsonObject, JsonObject, JsonObject]:
        reading, _, shape = super()._sanitize_parameters(**options)
        reading.pop("padding", None)  # it changes no score
        if unknown := reading.keys() - {"text_pair", "truncation", "max_length", "at_least_one"}:
            raise UsageError(f"This model does its own tokenizing, and cannot follow {quote_values(sorted(unknown))}.")
        return {}, reading, shape

    def _forward(self, model_inputs: JsonObject, **reading: Any) -> JsonObject:
        inputs = model_inputs["inputs"]
        if isinstance(inputs, list):
            return {"predictions": self._predict(inputs, len(inputs), **reading)}
        return {"predictions": self._predict([inputs], 1, **reading)[0]}

    def _predict(
        self,
        inputs: Inputs,
        batch_size: int,
        text_pair: str | None = None,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        at_least_one: bool | None = None,
    ) -> list[Prediction]:
        fields = self.model._parts.store.memory.fields
        if isinstance(inputs, list):
            inputs = list(map(_as_record, inputs))
            if all(isinstance(one, Mapping) and one.keys() <= set(_PAIR) for one in inputs):
                fields = None  # they are in the stock form, and lack nothing
        records = read_records(fields, inputs)
        for note in records.notes:
            logger.warning("%s", note)
        both = list(zip(records.texts, (pair or text_pair for pair in records.pairs), strict=True))
        if max_length is not None and truncation is not False:
            both = [self._cut(text, pair, truncation or True, max_length) for text, pair in both]
        texts, pairs = ([one[side] for one in both] for side in (0, 1))
        return self.model.predict(texts, pairs, batch_size=batch_size, at_least_one=at_least_one)

    def _cut(self, text: str, pair: str | None, truncation: bool | str, max_length: int) -> tuple[str, str | None]:
        """Keep as much as the tokenizer would of what the model reads, which leaves out markup and quoted mail."""
        (reading,) = self.model._parts.encoder.segmenter.readings([text])
        (tokens,) = self.tokenizer(reading.text, pair, truncation=truncation, max_length=max_length).encodings
        if len(tokens) < max_length:
            return text, pair
        kept = []
        for number, whole in enumerate((reading.text, pair or "")):
            spans = [
                span for span, sequence in zip(tokens.offsets, tokens.sequence_ids, strict=True) if sequence == number
            ]
            kept.append(whole[spans[0][0] : spans[-1][1]] if spans else "")
        return kept[0], kept[1] or None


def _as_record(one: Any) -> Any:
    """Turn the stock pipeline's other forms of a pair, `(a, b)` and `[[a, b]]`, into its dict."""
    if isinstance(one, list) and len(one) == 1:
        (one,) = one
    return dict(zip(_PAIR, one, strict=True)) if isinstance(one, list | tuple) and len(one) == 2 else one


def offer_pipeline() -> None:
    """Serve a model that `pipeline` gets as an object, whose config it does not consult.

    `register_pipeline` would warn every program that the task is being overwritten.
    """
    _, entry, _ = check_task(TASK)
    if "transformers.pipelines." in str(entry["impl"]):  # nobody has put a class of their own there
        entry["impl"] = RetrievalPipeline
