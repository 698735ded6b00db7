"""The retriever and the mixture, against plain loops and other libraries."""

from math import log

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer

from hf_retrieval_cls.papers.mixture import LexicalIndex
from hf_retrieval_cls.papers.objectives import torch_space
from tests.support import batch_of, filled, new_model, scores, toy_rows, trained


def unit(vector):
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


@pytest.mark.parametrize("training", [False, True])
def test_the_prototype_model_is_eq1_written_as_a_loop(model, training):
    state, row = model._parts.store.memory, toy_rows()[5]
    output = model.train(training)(**batch_of(model, [row]), output_details=True)
    projection = np.eye(16) + model.retriever.residual.detach().numpy()
    others = [index for index, text in enumerate(state.required_texts("This")) if not training or text != row["text"]]
    x = unit(projection @ output.vectors[0].numpy())
    keys, labels = unit(state.rows.keys @ projection.T)[others], state.targets[others]
    top = np.argsort(-keys @ x)[:5]
    to_means = np.array([unit(keys[labels == label].mean(0)) @ x for label in range(3)])
    expected = sum(
        weight * softmax(10 * to_means + np.eye(3)[labels[j]])
        for weight, j in zip(softmax(keys[top] @ x / 0.1), top, strict=True)
    )
    assert output.logits.exp()[0].tolist() == approx(expected.tolist(), abs=1e-5)
    assert output.loss.item() == approx(-log(expected[model.labels.index(row["label"])]), abs=1e-5)


def test_eq3_static_weights_are_shares_of_the_similarity(encoders, tmp_path):
    model = trained(encoders("bert"), tmp_path, objective="static", static_metric="tf-idf")
    reference = TfidfVectorizer(analyzer=str.split)
    documents = reference.fit_transform([row["text"] for row in model.examples()])
    top = np.sort((documents @ reference.transform(["the soup was a good soup"]).T).toarray().ravel())[::-1][:5]
    assert [n.weight for n in model.explain("the soup was a good soup").neighbors] == approx(top / top.sum(), abs=1e-5)


def test_bm25():
    # Three documents of mean length 2. Token 1 is in two of them, token 3 in one.
    index = LexicalIndex([[1, 1, 2], [1, 3], [4]], vocabulary=6, metric="bm25")
    common, rare = log(1 + 1.5 / 2.5), log(1 + 2.5 / 1.5)
    expected = [common * 2 * 2.5 / (2 + 1.5 * (0.25 + 0.75 * 1.5)), common + rare, 0]
    assert index.scores([[1, 3, 5], []]).tolist() == [approx(expected), [0, 0, 0]]


def test_training_retrieves_neither_the_example_nor_a_copy_of_it(encoder, tmp_path):
    rows = [*toy_rows(1), toy_rows(1)[0] | {"label": "sport"}]
    model = new_model(encoder)
    filled(model, tmp_path, rows)
    batch = batch_of(model, rows[:1])

    def retrieved(**extra):
        output = model(**batch, **extra, output_details=True)
        return set(output.neighbor_rows[output.neighbor_weights > 0].tolist())

    assert retrieved() == {0, 1, 2, 3}
    model.train()
    assert retrieved() == {1, 2}
    assert retrieved(example_ids=torch.tensor([2])) == {1}


def test_reencoding_sends_gradient_through_the_neighbors(encoder, tmp_path):
    def gradient_of_a_word_only_in_the_memory(**flags):
        model = new_model(encoder, num_neighbors=12, **flags)
        filled(model, tmp_path, freeze_embeddings=False)
        model.train()(**batch_of(model, [{"text": "my soup", "label": "food"}])).loss.backward()
        token = model.tokenizer(toy_rows()[-1]["text"])["input_ids"][-2]
        return model.get_input_embeddings().weight.grad[token]

    assert not gradient_of_a_word_only_in_the_memory().any()
    assert gradient_of_a_word_only_in_the_memory(reencode_neighbors=True).any()


def test_cached_keys_follow_the_weights(model):
    before = scores(model)
    with torch.no_grad():
        model.retriever.residual.add_(torch.randn(16, 16))
    assert not torch.allclose(scores(model), before)


def test_merged_outputs_add_up_and_a_new_class_keeps_its_share():
    head = torch.tensor([[[0.1, 0.3, 0.2, 0.4]]]).log()  # the last output was dropped
    memory = torch.tensor([[[0.25, 0.25, 0.5]]]).log()
    combine = torch_space(multi_label=False).combine
    assert combine(head, memory, [[0, 1], [2], []]).softmax(-1).flatten().tolist() == approx([1 / 3, 1 / 6, 0.5])
