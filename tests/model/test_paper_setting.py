"""Under the flags of Yu et al., a neighbor is only its vector. It must still decide."""

from collections import Counter
from itertools import permutations
from statistics import median

import numpy as np
import pytest
import torch
from peft import PeftModel, get_peft_model
from pytest import approx
from scipy.special import softmax

from hf_retrieval_cls import RetrievalTrainer, RetrievalTrainingArguments, UsageError, fit, lora_config, read_examples
from hf_retrieval_cls import RobertaForRetrievalAugmentedClassification as Roberta
from tests.support import ROOT, batch_of, filled, keys_of, new_model, new_trainer, scores, toy_rows, trained

PAPER = {"use_memory_labels": False, "similarity": "dot"}
OTHERS = toy_rows(5, seed=9)


def details(model, rows, **options):
    return model(**batch_of(model, rows), output_details=True, **options)


@pytest.mark.download
@pytest.mark.parametrize("head", ["prompt", "cls"])
@pytest.mark.parametrize("objective", ["em-l", "r-l"])
def test_on_a_real_encoder_the_neighbors_share_the_weight_and_move_labels(tmp_path, objective, head):
    model = Roberta.from_encoder(
        "distilbert/distilroberta-base", ["negative", "positive"], objective=objective, head=head, **PAPER
    )
    args = RetrievalTrainingArguments(tmp_path, disable_tqdm=True)
    RetrievalTrainer(model, args, train_dataset=ROOT / "examples" / "reviews.csv").train()
    texts = list(read_examples(ROOT / "examples" / "reviews_held_out.csv")["text"])
    before = model.explain(texts)
    assert median(max(neighbor.weight for neighbor in found.neighbors) for found in before) < 0.9

    moved = []
    for label in model.labels:
        model.remove_examples([row["id"] for row in model.examples() if row["label"] == label])
        moved += [old.label != new.label for old, new in zip(before, model.predict(texts), strict=True)]
        model.undo()
    assert np.mean(moved) >= 0.1


def test_eq1_and_eq4_written_as_a_loop(encoder, tmp_path):
    model = trained(encoder, tmp_path, head="prompt", **PAPER)
    output = details(model, OTHERS[:1])
    x, keys = output.vectors[0].numpy(), keys_of(model).numpy()
    projection = np.eye(16) + model.retriever.residual.detach().numpy()
    projected = (keys - keys.mean(0)) @ projection.T
    dots = projected @ projection @ (x - keys.mean(0)) / (0.1 * (projected**2).sum(1).mean())
    top = np.argsort(-dots)[:5]
    assert output.neighbor_weights[0].tolist() == approx(softmax(dots[top]).tolist(), abs=1e-4)

    words = [word for (word,) in model.config.label_word_ids]
    expected = 0
    for weight, z in zip(softmax(dots[top]), keys[top], strict=True):
        joined = (x + z) / 2 + model.label_head.residual.detach().numpy() @ z
        expected += weight * softmax(model.backbone.lm_head(torch.tensor(joined))[words].detach().numpy())
    assert output.logits.exp()[0].tolist() == approx(expected.tolist(), abs=1e-5)


@pytest.mark.parametrize("head", ["prompt", "cls"])
@pytest.mark.parametrize("texts", [["soup"], ["soup", "soup"]])
def test_a_memory_without_any_spread_gives_finite_scores(encoder, head, texts):
    model = new_model(encoder, head=head, **PAPER)
    model.add_examples(texts, "food")
    assert scores(model).isfinite().all()


def test_without_a_neighbor_the_head_reads_the_input_whole(encoder):
    vanilla = new_model(encoder, head="prompt", objective="none")
    assert torch.allclose(scores(new_model(encoder, head="prompt", **PAPER)), scores(vanilla), atol=1e-6)


def test_em_l_trains_on_a_sample_without_replacement(encoder, tmp_path):
    def prepared(**flags):
        model = new_model(encoder, head="cls", retriever_temperature=1.0, **PAPER, **flags)
        filled(model, tmp_path, toy_rows(1))
        return model

    whole = details(prepared(objective="em-l"), OTHERS[:1])
    p = dict(zip(whole.neighbor_rows[0].tolist(), whole.neighbor_weights[0].tolist(), strict=True))
    batch = OTHERS[:1] * 2000
    drawn = Counter(
        map(tuple, details(prepared(objective="em-l", num_neighbors=2).train(), batch).neighbor_rows.tolist())
    )
    expected = {(i, j): p[i] * p[j] / (1 - p[i]) for i, j in permutations(p, 2)}
    assert {pair: count / len(batch) for pair, count in drawn.items()} == approx(expected, abs=0.03)

    for model in (prepared(objective="em-l", num_neighbors=2).eval(), prepared(num_neighbors=2).train()):
        assert details(model, batch[:50]).neighbor_rows.tolist() == [list(p)[:2]] * 50


@pytest.mark.parametrize("use_memory_labels", [False, True])
@pytest.mark.parametrize("form", ["listwise", "pairwise", "hinge"])
def test_without_labels_a_ranking_term_trains_the_retriever_alone(encoder, tmp_path, form, use_memory_labels):
    model = new_model(encoder, head="cls", ranking_form=form, use_memory_labels=use_memory_labels)
    filled(model, tmp_path)
    model.config.likelihood_weight = 0.0
    details(model.train(), toy_rows(), add_term=True).loss.backward()
    assert model.retriever.residual.grad.any()
    assert model.backbone.encoder.layer[1].output.dense.weight.grad.any() == use_memory_labels


def test_r_l_is_refused_where_no_loss_would_reach_the_classifier(encoder, tmp_path):
    model = new_model(encoder, head="cls", objective="r-l", likelihood_weight=0.0, **PAPER)
    with pytest.raises(UsageError, match="classifier would learn nothing"):
        new_trainer(model, tmp_path).train()


@pytest.mark.parametrize(
    ("flags", "settings", "rate"), [(PAPER, {}, 1e-3), ({}, {}, 1e-5), (PAPER, {"retriever_learning_rate": 0.5}, 0.5)]
)
def test_the_retriever_s_rate(encoder, tmp_path, flags, settings, rate):
    model = new_model(encoder, head="prompt", **flags)
    groups = new_trainer(model, tmp_path, learning_rate=1e-5, **settings).create_optimizer().param_groups
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    assert (rates[model.retriever.residual], rates[model.label_head.residual]) == (rate, 1e-5)


@pytest.mark.parametrize(("flags", "rate"), [(PAPER, 1e-3), ({}, 3e-5)])
def test_lora_s_higher_rate_does_not_reach_the_retriever(encoder, tmp_path, flags, rate):
    model = new_model(encoder, head="prompt", **flags)
    trainer = new_trainer(get_peft_model(model, lora_config(model)), tmp_path, learning_rate=3e-4)
    rates = {weight: group["lr"] for group in trainer.create_optimizer().param_groups for weight in group["params"]}
    assert rates[model.retriever.residual] == approx(rate)


@pytest.mark.parametrize(("trained_with", "put_on"), [(PAPER, {}), ({}, PAPER)])
def test_an_adapter_is_refused_on_a_base_that_reads_neighbors_in_another_way(encoder, tmp_path, trained_with, put_on):
    fit(toy_rows(), encoder=encoder, head="prompt", lora=True, max_steps=1, output_dir=tmp_path, **trained_with)
    with pytest.raises(UsageError, match="The memory was built with scales_dot"):
        scores(PeftModel.from_pretrained(new_model(encoder, head="prompt", **put_on), tmp_path))
