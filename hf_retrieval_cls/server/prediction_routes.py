"""The routes that classify."""

from fastapi import APIRouter, Response

from ..core.errors import UsageError
from ..core.formats import JsonObject
from ..core.inputs import checked_text, text_lists
from ..core.prediction import Prediction
from .batching import Batcher, Wishes
from .bodies import HubQuestion, Pair, Question
from .errors import json_response
from .settings import MOST_TEXTS_WITH_WORDS


def prediction_routes(batcher: Batcher) -> APIRouter:
    router = APIRouter(tags=["Predicting"])

    @router.post("/predict")
    async def predict(body: Question) -> Response:
        """Gives `predictions`, one for each text, as `Prediction.to_dict()` does."""
        if body.words and len(body.texts) > MOST_TEXTS_WITH_WORDS:
            raise UsageError(f"texts: with `words`, the limit is {MOST_TEXTS_WITH_WORDS}. Send fewer at a time.")
        wishes = Wishes(body.explain or body.words, body.words, body.at_least_one)
        found = await batcher.classify(*text_lists(body.texts, body.text_pairs), wishes)
        return json_response({"predictions": [prediction.to_dict() for prediction in found]})

    @router.post("/")
    async def classify_as_on_the_hub(body: HubQuestion) -> Response:
        """Gives each input's list of `label` and `score`, the likeliest first. It applies no threshold."""
        given = body.inputs if isinstance(body.inputs, list) else [body.inputs]
        texts, pairs = [], []
        for index, item in enumerate(given):
            text, pair = (item.text, item.text_pair) if isinstance(item, Pair) else (item, None)
            texts.append(checked_text(text, f"inputs[{index}]"))
            pairs.append(checked_text(pair, f"inputs[{index}].text_pair") or None)
        top_k = body.parameters.top_k if body.parameters else None
        return json_response([_ranking(found)[:top_k] for found in await batcher.classify(texts, pairs, Wishes())])

    return router


def _ranking(found: Prediction) -> list[JsonObject]:
    ranked = [] if found.blank else sorted(found.scores.items(), key=lambda item: -item[1])
    return [{"label": str(label), "score": score} for label, score in ranked]
