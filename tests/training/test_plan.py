"""No row that shaped a model later calibrates it, or is called unseen."""

import copy
import random
from collections import Counter

import pytest
import torch
from transformers import TrainingArguments

from hf_retrieval_cls import RetrievalTrainer, RetrievalTrainingArguments, evaluate_model, fit, load
from hf_retrieval_cls.data.examples import load_examples
from hf_retrieval_cls.training.plan import make_plan, split_rows, with_holdout
from tests.support import assert_same_state, new_model, new_trainer, toy_rows

ROWS = toy_rows(10)
OTHERS = [row for row in toy_rows(6, seed=9) if row not in ROWS]


@pytest.mark.parametrize("guided", [{}, {"searches": True}, {"stops_early": True}])
@pytest.mark.parametrize("evaluation", [None, OTHERS, OTHERS[:6]])
def test_the_rows_that_calibrate_have_no_other_use(evaluation, guided):
    args = RetrievalTrainingArguments(calibrate=True)
    plan = make_plan(
        load_examples(ROWS), evaluation and load_examples(evaluation), args, **{"searches": False, **guided}
    )
    plan = plan if plan.method else with_holdout(plan, 0.2, args.seed)
    others = {*plan.training.texts, *plan.validation.texts, *plan.selection.texts}
    assert len(plan.calibration) >= 5 and not others & set(plan.calibration.texts)
    assert not set(plan.training.texts) & set(plan.validation.texts)


@pytest.mark.parametrize("seed", range(20))
def test_a_split_has_every_row_once_each_class_in_its_shares_and_copies_together(seed):
    generator = random.Random(seed)
    share = generator.choice([0.1, 0.2, 0.5])
    rows = [
        {"text": f"text {number}", "label": generator.choice("aabcd")} for number in range(generator.randint(9, 90))
    ]
    chosen = sorted(generator.sample(range(len(rows)), len(rows) - 3))
    first, second = split_rows(load_examples(rows), chosen, [share, 1 - share], seed)
    assert sorted(first + second) == chosen and abs(len(first) - share * len(chosen)) <= 0.5 + 1e-9
    held = Counter(rows[row]["label"] for row in first)
    for label, size in Counter(rows[row]["label"] for row in chosen).items():
        assert abs(held[label] - share * size) <= 1 + 1e-9

    twice = rows + [row | {"text": row["text"].upper()} for row in rows]
    for part in split_rows(load_examples(twice), range(len(twice)), [1 / 3] * 3, seed):
        assert set(Counter(row % len(rows) for row in part).values()) == {2}


@pytest.mark.parametrize("options", [{"fusion": "search", "fusion_k": 3}, {"early_stopping_patience": 1}])
def test_rows_that_guided_a_search_are_not_unseen(encoder, tmp_path, caplog, options):
    fit(ROWS, encoder=encoder, head="prototype", eval_file=OTHERS, max_steps=2, output_dir=tmp_path, **options)
    assert len(OTHERS) == 18 and "9 evaluation rows guide the training, and the other 9 calibrate" in caplog.text
    result = evaluate_model(load(tmp_path), OTHERS)
    assert (result["seen_rows"], result["unseen"]["rows"]) == (9, 9)
    assert "Measured on 9 rows" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"holdout_fraction": 0.2}, "6 rows, by holding them out"), ({"folds": 3}, "30 rows, by 3-fold cross-validation")],
)
def test_the_card_says_which_run_was_calibrated(encoder, tmp_path, options, words):
    fit(ROWS, encoder=encoder, head="prototype", max_steps=1, output_dir=tmp_path, **options)
    assert f"calibrated on {words}" in (tmp_path / "README.md").read_text()


def test_the_constructor_leaves_the_model_as_it_is(encoder, tmp_path):
    model = new_model(encoder, fusion="search")
    before = copy.deepcopy(model.state_dict())
    trainer = new_trainer(model, tmp_path, ROWS, OTHERS, freeze_layers=1, use_label_names=True)
    assert_same_state(model, before)
    assert all(weight.requires_grad for weight in model.backbone.parameters())
    assert trainer.evaluate()["eval_accuracy"] > 0 and len(model.examples()) >= 30


@pytest.mark.parametrize("diagnostics", [False, True])
@pytest.mark.parametrize("shape", [{"batch_eval_metrics": True}, {"eval_do_concat_batches": False}])
def test_metrics_are_the_same_however_they_are_gathered(model, tmp_path, shape, diagnostics):
    def metrics(**settings):
        trainer = new_trainer(
            model, tmp_path, None, OTHERS, per_device_eval_batch_size=5, diagnostics=diagnostics, **settings
        )
        trainer.evaluate()
        return {
            name: value for name, value in trainer.evaluate().items() if "time" not in name and "second" not in name
        }

    assert metrics(**shape) == metrics()


def test_of_two_gpus_one_is_used(encoder, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(TrainingArguments, "n_gpu", 2)
    trainer = RetrievalTrainer(
        new_model(encoder), RetrievalTrainingArguments(tmp_path, max_steps=1), train_dataset=ROWS
    )
    trainer.train()
    assert not isinstance(trainer.model_wrapped, torch.nn.DataParallel) and trainer.args.train_batch_size == 16
    assert "one of 2 GPUs" in caplog.text and "accelerate launch" in caplog.text


@pytest.mark.parametrize(("head", "rate", "steps"), [("prototype", 2e-3, 48), ("prompt", 3e-4, 60)])
def test_the_schedule_of_lora(encoder, head, rate, steps):
    from peft import get_peft_model

    from hf_retrieval_cls import lora_config

    model = new_model(encoder, head=head)
    args = RetrievalTrainer(get_peft_model(model, lora_config(model)), train_dataset=ROWS).args
    assert (args.learning_rate, args.max_steps) == (pytest.approx(rate), steps)
