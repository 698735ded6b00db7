"""An export's graph: its arithmetic in int8, what it leaves out, and that no text can change another's key."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from hf_retrieval_cls import load, read_examples
from hf_retrieval_cls.inference.exported import import_onnxruntime
from hf_retrieval_cls.model.rewriting import rewrite
from tests.support import ROOT, WORDS, instant, scores, toy_rows


def texts_of_many_lengths(count=60):
    generator = random.Random(0)
    return [" ".join(generator.choices(WORDS, k=generator.choice([1, 3, 8, 20, 50, 150]))) for _ in range(count)]


def product_graph(matrix, **options):
    """Multiplies tokens by the matrix, applies Relu, and sums over the real tokens."""
    rows, columns = matrix.shape

    def value(name, *shape, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, ["texts", *shape])

    nodes = [
        helper.make_node("Identity", ["given"], ["tokens"]),
        helper.make_node("MatMul", ["tokens", "matrix"], ["product"]),
        helper.make_node("Relu", ["product"], ["states"]),
        helper.make_node("Cast", ["attention_mask"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Unsqueeze", ["real", "last"], ["weights"]),
        helper.make_node("Mul", ["states", "weights"], ["kept"]),
        helper.make_node("ReduceSum", ["kept", "second"], ["sums"], keepdims=0),
    ]
    constants = {"matrix": matrix, "last": np.array([-1]), "second": np.array([1])}
    widths = {"tokens": rows, "product": columns, "states": columns, "weights": 1, "kept": columns}
    graph = helper.make_graph(
        nodes,
        "product",
        [value("given", "length", rows), value("attention_mask", "length", kind=TensorProto.INT64)],
        [value("sums", columns)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
        value_info=[value(name, "length", width) for name, width in widths.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    rewrite(model, **options)
    return model


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_product_is_right_for_tokens_of_any_size_and_padding_has_no_say(seed, int8):
    generator = np.random.default_rng(seed)
    matrix = generator.normal(size=(generator.integers(20, 40), 12)).astype(np.float32)
    matrix[:, 0] = 0
    # One scale for the pass would round the small texts to nothing.
    sizes = np.array([1e-3, 1, 1e3, 0], np.float32)
    tokens = generator.normal(size=(4, 6, len(matrix))).astype(np.float32) * sizes[:, None, None]
    mask = np.arange(6) < generator.integers(1, 7, (4, 1))
    expected = ((tokens @ matrix).clip(0) * mask[..., None]).sum(1)
    tokens[~mask] = np.nan
    session = import_onnxruntime().InferenceSession(product_graph(matrix, int8=int8).SerializeToString())
    (found,) = session.run(None, {"given": tokens, "attention_mask": mask.astype(np.int64)})
    errors = np.linalg.norm(found - expected, axis=1)
    assert (errors <= (0.03 if int8 else 1e-5) * np.linalg.norm(expected, axis=1)).all()


def test_a_key_that_is_one_token_keeps_the_small_values_beside_a_huge_one():
    generator = np.random.default_rng(0)
    matrix = np.abs(generator.normal(size=(32, 12))).astype(np.float32)
    matrix[0] = 0
    tokens = generator.uniform(size=(1, 1, 32)).astype(np.float32)
    tokens[..., 0] = 500  # by whose scale every other value is rounded to 0
    for reads_one_token, expected in ((False, np.zeros((1, 12))), (True, tokens[0] @ matrix)):
        graph = product_graph(matrix, int8=True, reads_one_token=reads_one_token)
        session = import_onnxruntime().InferenceSession(graph.SerializeToString())
        (found,) = session.run(None, {"given": tokens, "attention_mask": np.ones((1, 1), np.int64)})
        np.testing.assert_allclose(found, expected, rtol=0.02)


@pytest.mark.download
@pytest.mark.parametrize("encoder", ["sentence-transformers/all-MiniLM-L6-v2", "google/flan-t5-small"])
def test_a_real_encoder_in_int8_takes_a_stock_phrase_and_no_batch_changes_a_score(encoder, tmp_path, monkeypatch):
    rows = read_examples(ROOT / "examples" / "tickets.csv").to_list()
    model = instant(encoder, [*rows[::3], {"text": "Thank you!", "label": "Thanks"}])
    assert model.export(tmp_path, int8=True)["same_answers"] > 0.9
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # which share a product out by the size of the batch
    exported, texts = load(tmp_path), [row["text"] for row in rows[:64]]
    np.testing.assert_allclose(scores(exported, texts), scores(exported, texts, batch_size=1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_no_two_neighboring_weights_can_overflow_16_bits(seed):
    matrix = np.random.default_rng(seed).uniform(-1, 1, (64, 200)).astype(np.float32)
    (stored,) = [one for one in product_graph(matrix, int8=True).graph.initializer if one.data_type == TensorProto.INT8]
    pairs = numpy_helper.to_array(stored).astype(int).reshape(32, 2, 200)
    largest = np.maximum(pairs.clip(0).sum(1), -pairs.clip(None, 0).sum(1)).max(0)
    assert (255 * largest < 2**15).all() and largest.min() >= 126


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert", "t5", "llama"])
def test_in_int8_a_batch_changes_no_score(encoders, tmp_path, family):
    asked = {"question": "was it good today?"} if family in ("t5", "llama") else {}
    model = instant(encoders(family), **asked)
    assert model.export(tmp_path, int8=True)["largest_key_error"] < 0.1
    exported, texts = load(tmp_path), texts_of_many_lengths()
    alone = np.concatenate([scores(exported, [text]) for text in texts])
    np.testing.assert_allclose(scores(exported, texts), alone, atol=1e-5, rtol=0)
    np.testing.assert_allclose(scores(exported, texts[::-1], batch_size=7).flip(0), alone, atol=1e-5, rtol=0)
    assert np.abs(alone - scores(model, texts).numpy()).mean() < 0.02


def test_an_asked_t5_keeps_only_what_its_first_position_needs(encoders, tmp_path):
    model = instant(encoders("t5"), question="was it good today?")
    model.export(tmp_path)
    texts = texts_of_many_lengths(20)
    np.testing.assert_allclose(scores(load(tmp_path), texts), scores(model, texts), atol=1e-4)
    square = [one for one in onnx.load(tmp_path / "encoder.onnx").graph.initializer if one.dims == [16, 16]]
    # Two layers each. The encoder has four matrices, and the decoder one of its own and four for the text. The first
    # of the decoder's own always has the same input.
    assert len(square) in (2 * (4 + 1 + 4), 2 * (4 + 1 + 4) - 1)


@pytest.mark.parametrize(("int8", "most_rows"), [(False, 12), (True, 1)])
def test_a_graph_without_a_width_step_gets_no_padding_and_in_int8_one_text_a_pass(exported, int8, most_rows):
    model = load(exported)
    encoder, masks = model._parts.encoder, []
    encoder._config["int8"] = int8
    del encoder._config["width_step"]
    run = encoder._session.run
    encoder._session.run = lambda names, inputs: masks.append(inputs["attention_mask"]) or run(names, inputs)
    model.predict(["soup today"] * 12 + [row["text"] + " tea" for row in toy_rows(1)])
    assert max(map(len, masks)) == most_rows and all(mask.all() for mask in masks)
