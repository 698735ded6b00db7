import math

import datasets
import evaluate
import pytest

from hf_retrieval_cls import UsageError, evaluate_model, load_metric
from tests.support import toy_rows

# 3 true positives, 1 false positive, 2 false negatives, 2 true negatives.
BINARY = {"predictions": [1, 1, 1, 1, 0, 0, 0, 0], "references": [1, 1, 1, 0, 1, 1, 0, 0]}


def test_values():
    combined = evaluate.combine([load_metric(name) for name in ("accuracy", "f1", "matthews_correlation")])
    assert combined.compute(**BINARY) == pytest.approx(
        {"accuracy": 5 / 8, "f1": (6 / 9 + 4 / 7) / 2, "matthews_correlation": (6 - 2) / math.sqrt(4 * 5 * 3 * 4)}
    )
    assert load_metric("f1").compute(**BINARY, average="binary")["f1"] == pytest.approx(6 / 9)


def test_tau_prime_is_the_share_of_positive_taus():
    weights = [[0.5, 0.3, 0.2]] * 4
    gold = [[0.9, 0.5, 0.1], [0.5, 0.9, 0.1], [0.1, 0.5, 0.9], [0.4, 0.4, 0.4]]  # tau: 1, 1/3, -1, 0
    assert load_metric("kendall_tau_prime").compute(predictions=weights, references=gold) == {"kendall_tau_prime": 0.5}


def test_an_unknown_metric():
    with pytest.raises(UsageError, match="no metric 'bleu'"):
        load_metric("bleu")


@pytest.mark.parametrize("pairs", [False, True])
def test_the_stock_evaluator_agrees_with_ours(model, pairs):
    rows = toy_rows(6, seed=9, pairs=pairs)
    rows[0]["label"] = "sport"
    result = evaluate.evaluator("text-classification").compute(
        model,
        tokenizer=model.tokenizer,
        data=datasets.Dataset.from_list([row | {"label": model.labels.index(row["label"])} for row in rows]),
        metric=load_metric("accuracy"),
        label_mapping=model.config.label2id,
        second_input_column="text_pair" if pairs else None,
    )
    assert 0 < result["accuracy"] == evaluate_model(model, rows)["accuracy"] < 1
