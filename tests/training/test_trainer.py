import copy

import datasets
import pytest
import torch
from transformers import AutoModel, EarlyStoppingCallback, Trainer, TrainerCallback

from hf_retrieval_cls import RetrievalTrainer, RetrievalTrainingArguments, UsageError, fit, read_examples
from tests.support import (
    assert_same_state,
    fresh_keys,
    keys_of,
    logged,
    new_model,
    new_trainer,
    scores,
    toy_rows,
    write_lines,
)


def test_the_design_s_example(encoder, tmp_path):
    model = new_model(encoder, head="prompt", template="{text} it was{mask}.", label_words={"food": "soup"})
    data = read_examples(write_lines(tmp_path / "train.jsonl", toy_rows()))
    trainer = RetrievalTrainer(model=model, args=RetrievalTrainingArguments(tmp_path, max_steps=2), train_dataset=data)
    assert isinstance(trainer, Trainer) and isinstance(data, datasets.Dataset)
    assert trainer.train().global_step == 2
    assert [row["text"] for row in model.examples()] == list(data["text"])


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("objective", ["em-l", "r-l"])
def test_the_term_is_added_when_step_mod_t_is_zero(encoder, tmp_path, objective, accumulation):
    model = new_model(encoder, objective=objective, term_weight=0.5)
    trainer = new_trainer(
        model, tmp_path, max_steps=7, term_interval=3, logging_steps=1, gradient_accumulation_steps=accumulation
    )
    trainer.train()
    total, likelihood, term = (logged(trainer, name) for name in ("loss", "likelihood_loss", "term_loss"))
    assert list(term) == [1, 4, 7]  # a line is logged after its update, so these are global steps 0, 3 and 6
    for step, loss in total.items():
        assert loss == pytest.approx(likelihood[step] + 0.5 * term.get(step, 0), abs=1e-3)


@pytest.mark.parametrize("size", [4, 5])  # 5 leaves a short last micro-batch
def test_accumulation_equals_one_large_batch(encoder, tmp_path, size):
    def run(**settings):
        model = new_model(encoder, head="cls")
        new_trainer(
            model, tmp_path, optim="sgd", learning_rate=0.05, max_grad_norm=0, term_interval=2, **settings
        ).train()
        return model

    whole = run(per_device_train_batch_size=12)
    parts = run(per_device_train_batch_size=size, gradient_accumulation_steps=3)
    torch.testing.assert_close(dict(parts.named_parameters()), dict(whole.named_parameters()), atol=1e-5, rtol=0)
    assert not torch.equal(whole.retriever.residual, torch.zeros(16, 16))


def test_each_batch_writes_its_own_keys_and_the_end_refreshes_all(encoder, tmp_path):
    model, snapshots = new_model(encoder), []

    class Watch(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            snapshots.append(keys_of(model))

    new_trainer(
        model, tmp_path, callbacks=[Watch()], max_steps=3, per_device_train_batch_size=4, warmup_steps=0
    ).train()
    assert int((snapshots[1] != snapshots[0]).any(1).sum()) == 4
    assert not torch.allclose(snapshots[-1], fresh_keys(model), atol=1e-4)
    assert torch.equal(keys_of(model), fresh_keys(model))


def test_every_checkpoint_is_a_model_whose_keys_match_its_weights(encoder, tmp_path):
    new_trainer(new_model(encoder), tmp_path, save_strategy="steps", save_steps=2).train()
    first, second = (AutoModel.from_pretrained(tmp_path / f"checkpoint-{step}") for step in (2, 4))
    for model in (first, second):
        torch.testing.assert_close(keys_of(model), fresh_keys(model))
    assert not torch.allclose(keys_of(first), keys_of(second))


def test_frozen_layers_stay_as_they_are(encoder, tmp_path):
    model = new_model(encoder)
    before = copy.deepcopy(dict(model.backbone.named_parameters()))
    new_trainer(model, tmp_path, freeze_layers=1).train()
    moved = {name for name, weight in model.backbone.named_parameters() if not torch.equal(weight, before[name])}
    assert moved and all(name.startswith("encoder.layer.1.") for name in moved)
    with pytest.raises(UsageError, match="freeze_layers=3"):
        new_trainer(new_model(encoder), tmp_path, freeze_layers=3)


def test_early_stopping_restores_the_best_checkpoint_with_its_memory(encoder, tmp_path):
    model, grades = new_model(encoder), iter([0.1, 0.9, 0.5, 0.4, 1.0])
    args = RetrievalTrainingArguments(
        tmp_path,
        max_steps=20,
        learning_rate=3e-3,
        eval_strategy="steps",
        eval_steps=1,
        save_strategy="steps",
        save_steps=1,
        load_best_model_at_end=True,
        metric_for_best_model="grade",
    )
    trainer = RetrievalTrainer(
        model,
        args,
        train_dataset=toy_rows(),
        eval_dataset=toy_rows(2, seed=9),
        compute_metrics=lambda _: {"grade": next(grades)},
        callbacks=[EarlyStoppingCallback(2)],
    )
    assert trainer.train().global_step == 4
    assert torch.equal(scores(model), scores(AutoModel.from_pretrained(tmp_path / "checkpoint-2")))


def test_evaluation_agrees_with_predict(encoder, tmp_path):
    model, rows = new_model(encoder), toy_rows(5, seed=9)
    rows[0]["label"] = "sport"
    trainer = new_trainer(model, tmp_path, eval_rows=rows, diagnostics=True)
    trainer.train()
    right = [p.label == row["label"] for p, row in zip(model.predict([r["text"] for r in rows]), rows, strict=True)]
    metrics = trainer.evaluate()
    assert metrics["eval_accuracy"] == pytest.approx(sum(right) / 15) and not all(right)
    assert {"eval_macro_f1", "eval_matthews_correlation", "eval_kendall_tau_prime", "eval_loss"} <= set(metrics)
    assert trainer.predict(rows).predictions[0].shape == (15, 3)


@pytest.mark.parametrize(("objective", "share"), [("r-l", 1.0), ("static", 0.0)])
def test_the_gradient_share(encoder, tmp_path, objective, share):
    trainer = new_trainer(new_model(encoder, objective=objective), tmp_path, diagnostics=True, logging_steps=4)
    trainer.train()
    assert logged(trainer, "retriever_gradient_share") == {4: share}
    assert 0 <= logged(trainer, "kendall_tau_prime")[4] <= 1


@pytest.mark.parametrize(("per_class", "steps"), [(2, 24), (64, 36)])
def test_the_steps_follow_the_data(encoder, tmp_path, per_class, steps):
    trainer = RetrievalTrainer(
        new_model(encoder), RetrievalTrainingArguments(tmp_path), train_dataset=toy_rows(per_class)
    )
    assert trainer.args.max_steps == steps


def test_zero_steps_fill_the_memory_and_train_nothing(encoder):
    model = fit(toy_rows(), encoder=encoder, head="prototype", max_steps=0)
    assert len(model.examples()) == 12
    assert_same_state(model.backbone, new_model(encoder).backbone)


def test_training_twice_adds_no_example_twice(model, tmp_path):
    new_trainer(model, tmp_path, [*toy_rows(), {"text": "more tea", "label": "food"}], max_steps=1).train()
    assert len(model.examples()) == 13


@pytest.mark.parametrize("fusion", ["none", "search"])
def test_bfloat16_and_activation_checkpointing(encoder, tmp_path, fusion):
    def run(**settings):
        model = new_model(encoder, head="prompt", fusion=fusion)
        new_trainer(model, tmp_path, eval_rows=toy_rows(2, seed=9), optim="sgd", learning_rate=0.02, **settings).train()
        return model

    plain, checkpointed, half = run(), run(activation_checkpointing=True), run(bf16=True)
    torch.testing.assert_close(dict(checkpointed.named_parameters()), dict(plain.named_parameters()), atol=1e-5, rtol=0)
    assert keys_of(half).dtype == torch.float32
    assert 0 < (scores(half) - scores(plain)).abs().max() < 0.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "rl"}, "objective='rl' is not valid. Use one of"),
        ({"objectiv": "r-l"}, "Did you mean 'objective'"),
        ({"label_column": "queue"}, "no unused column 'queue'"),
        ({"template": "{txt}"}, "unknown field"),
        ({"label_words": {"fod": "soup"}}, "Did you mean 'food'"),
        ({"term_interval": 0}, "term_interval=0"),
        ({"learning_rate": -1}, "learning_rate=-1"),
        ({"corpus": ["a"]}, "no use with fusion='none'"),
        ({"early_stopping_patience": 2}, "`eval_file`"),
        ({"eval_file": [{"text": "a", "label": "music"}]}, "row 1: the training data has no class 'music'"),
    ],
)
def test_mistakes_are_found_before_the_encoder_is_opened(options, message):
    with pytest.raises(UsageError, match=message):
        fit(toy_rows(), encoder="./no-such-encoder", **options)
