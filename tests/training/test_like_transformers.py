"""One table of behaviours, run against our class and `RobertaForSequenceClassification`, each with its Trainer."""

import re
from dataclasses import dataclass, fields

import datasets
import numpy as np
import pytest
import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    EarlyStoppingCallback,
    RobertaForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

from hf_retrieval_cls import RetrievalTrainer, RetrievalTrainingArguments, RobertaForRetrievalAugmentedClassification
from tests.support import LABELS, ROOT, toy_rows

TEXTS = ["soup today", "the team was good it was a goal", "no rain"]
OURS = (RobertaForRetrievalAugmentedClassification, RetrievalTrainer)
SIDES = {
    "stock": (RobertaForSequenceClassification, Trainer, {}),
    "prototype": (*OURS, {"objective": "r-l", "head": "prototype"}),
    "prompt": (*OURS, {"objective": "em-l"}),
}


@dataclass
class Side:
    model_class: type
    trainer_class: type
    flags: dict
    encoder: str
    folder: object

    def __post_init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(self.encoder)

    def model(self, **options):
        set_seed(0)
        return self.model_class.from_pretrained(self.encoder, num_labels=3, **self.flags, **options)

    def data(self, seed=0):
        rows = [{"text": row["text"], "label": LABELS.index(row["label"])} for row in toy_rows(seed=seed)]
        return datasets.Dataset.from_list(rows).map(lambda batch: self.tokenizer(batch["text"]), batched=True)

    def trainer(self, model=None, name="run", parts=None, **settings):
        settings = {"max_steps": 4, "learning_rate": 3e-3, "per_device_train_batch_size": 5, **settings}
        args = TrainingArguments(self.folder / name, disable_tqdm=True, use_cpu=True, **settings)
        collator = DataCollatorWithPadding(self.tokenizer)
        # By position, as the stock Trainer has them.
        given = (model or self.model(), args, collator, self.data(), self.data(9), self.tokenizer)
        return self.trainer_class(*given, **parts or {})

    def trained(self, model=None, **settings):
        trainer = self.trainer(model, **settings)
        trainer.train()
        return trainer.model.eval()

    def batch(self, texts=TEXTS, **options):
        return self.tokenizer(texts, padding=True, return_tensors="pt", **options)

    def logits(self, model):
        return model.eval()(**self.batch()).logits.detach()


@pytest.fixture(params=SIDES)
def side(request, encoders, tmp_path):
    return Side(*SIDES[request.param], encoders("roberta", dropout=0.1), tmp_path)


def close(first, second, tolerance=1e-5):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=0)


def test_a_new_model(side):
    model = side.model(hidden_dropout_prob=0.25)
    assert (model.config.num_labels, model.training, model.dtype) == (3, False, torch.float32)
    assert model.roberta.embeddings.dropout.p == 0.25


def test_a_config_from_the_checkpoint(side):
    config = side.model_class.config_class.from_pretrained(side.encoder, num_labels=3, **side.flags)
    model = side.model_class.from_pretrained(side.encoder, config=config)
    assert model.config.id2label == config.id2label and len(config.id2label) == 3
    assert getattr(model.config, "objective", None) == side.flags.get("objective")


def test_outputs_and_tuples(side):
    model, labels = side.trained(), torch.tensor([0, -100, 2])
    output = model(**side.batch(), labels=labels)
    assert list(output) == ["loss", "logits"] and list(model(**side.batch())) == ["logits"]
    close(output.loss, torch.nn.functional.cross_entropy(output.logits, labels))
    close(model(**side.batch(), labels=labels, return_dict=False), (output.loss, output.logits))
    close(model(side.batch()["input_ids"], side.batch()["attention_mask"])[0], output.logits)


@pytest.mark.parametrize("padding_side", ["left", "right"])
def test_padding_changes_no_token_s_state(side, padding_side):
    model = side.trained()
    batch = side.batch(padding_side=padding_side)
    padded = model(**batch, output_hidden_states=True)
    for row, text in enumerate(TEXTS):
        alone = model(**side.batch([text]), output_hidden_states=True)
        close(padded.hidden_states[-1][row, batch["attention_mask"][row].bool()], alone.hidden_states[-1][0])
        # The stock head reads the first position, which on the left is padding.
        if padding_side == "right" or side.flags:
            close(padded.logits[row], alone.logits[0])


def test_hidden_states_and_attentions(side):
    model, batch = side.trained(side.model(attn_implementation="eager")), side.batch()
    output = model(**batch, output_hidden_states=True, output_attentions=True)
    size, length = batch["input_ids"].shape
    assert list(output) == ["logits", "hidden_states", "attentions"]
    assert [state.shape for state in output.hidden_states] == [(size, length, 16)] * 3
    assert [weights.shape for weights in output.attentions] == [(size, 2, length, length)] * 2
    close(output.logits, side.logits(model))
    if side.flags.get("objective") != "em-l":  # no template
        plain, is_real = model.base_model(**batch, output_attentions=True), batch["attention_mask"].bool()
        close(output.hidden_states[-1][is_real], plain.last_hidden_state[is_real])
        close(*(one.attentions[-1].transpose(1, 2)[is_real] for one in (output, plain)))


@pytest.mark.parametrize("pairs", [None, ["tea", "a ball", "sun"]])
def test_inputs_embeds(side, pairs):
    model, batch = side.trained(), side.batch(text_pair=pairs)
    embeds = model.get_input_embeddings()(batch["input_ids"]).detach().requires_grad_()
    logits = model(inputs_embeds=embeds, attention_mask=batch["attention_mask"]).logits
    close(logits, model(**batch).logits)
    logits[:, 0].sum().backward()
    assert torch.equal(embeds.grad.abs().sum(2) > 0, batch["attention_mask"].bool())


def test_resizing_the_embeddings_for_new_tokens(side):
    model = side.model()
    side.tokenizer.add_tokens(["was good"])
    embeddings = model.resize_token_embeddings(len(side.tokenizer))
    assert embeddings is model.get_input_embeddings() and embeddings.num_embeddings == len(side.tokenizer)
    before = embeddings.weight[-1].clone()
    trainer = side.trainer(model)
    trainer.train_dataset = side.data().add_item({"text": TEXTS[1], "label": 1, **side.tokenizer(TEXTS[1])})
    trainer.train()
    trainer.save_model()
    assert not torch.equal(before, embeddings.weight[-1])
    close(side.logits(AutoModelForSequenceClassification.from_pretrained(side.folder / "run")), side.logits(model))
    assert AutoTokenizer.from_pretrained(side.folder / "run").tokenize("was good") == ["was good"]


def test_gradient_checkpointing(side):
    plain, checkpointed = side.trained(), side.trained(name="other", activation_checkpointing=True)
    assert checkpointed.is_activation_checkpointing and not plain.is_activation_checkpointing
    close(side.logits(checkpointed), side.logits(plain), 1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_dtypes(side, dtype):
    assert {weight.dtype for weight in side.model(dtype=dtype).parameters()} == {dtype}
    model = side.trained()
    model.save_pretrained(side.folder / "saved")
    loaded = side.model_class.from_pretrained(side.folder / "saved", dtype=dtype)
    assert loaded.dtype == dtype
    close(side.logits(loaded).float().softmax(1), side.logits(model).softmax(1), 0.1)


def test_saving(side):
    trainer = side.trainer()
    trainer.train()
    trainer.save_model()
    close(side.logits(side.model_class.from_pretrained(side.folder / "run")), side.logits(trainer.model), 0)


def test_checkpoints_change_nothing_and_resume_to_the_same_model(side, caplog, monkeypatch):
    plain = side.trained(name="plain", max_steps=7, save_strategy="no")
    close(side.logits(side.trained(max_steps=7, save_steps=2)), side.logits(plain), 0)
    assert sorted(path.name[-1] for path in (side.folder / "run").glob("checkpoint-*")) == ["2", "4", "6", "7"]

    monkeypatch.setattr("transformers.trainer.logger.parent.propagate", True)
    trainer = side.trainer(name="resumed", max_steps=7)
    caplog.clear()
    assert trainer.train(str(side.folder / "run" / "checkpoint-4")).global_step == 7
    close(side.logits(trainer.model), side.logits(plain), 0)
    assert "missing keys" not in caplog.text


def test_callbacks_and_logs(side, capsys):
    events = []

    class Watch(TrainerCallback):
        def __getattribute__(self, name):
            events.extend([name] if name.startswith("on_") else [])
            return super().__getattribute__(name)

    side.trainer(parts={"callbacks": [Watch()]}, max_steps=1, logging_steps=1, eval_strategy="steps").train()
    assert " ".join(event.removeprefix("on_") for event in events) == (
        "init_end train_begin epoch_begin step_begin pre_optimizer_step optimizer_step step_end log "
        "prediction_step prediction_step log evaluate save epoch_end log train_end"
    )
    assert "'eval_loss'" in capsys.readouterr().out


def test_evaluation_and_prediction(side):
    def compute_metrics(evaluation):
        return {"right": float((evaluation.predictions.argmax(1) == evaluation.label_ids).mean())}

    trainer = side.trainer(parts={"compute_metrics": compute_metrics})
    trainer.train()
    data = side.data(9)
    found, metrics = trainer.predict(data), trainer.evaluate()
    close(torch.tensor(found.predictions), trainer.model(**side.batch(list(data["text"]))).logits.detach())
    assert found.label_ids.tolist() == list(data["label"])
    assert metrics["eval_right"] == found.metrics["test_right"] == compute_metrics(found)["right"]
    assert trainer.evaluate({"a": data})["eval_a_loss"] == metrics["eval_loss"]
    unlabelled = trainer.predict(data.remove_columns(["label", "text"]))
    assert np.array_equal(unlabelled.predictions, found.predictions) and unlabelled.label_ids is None


def test_the_best_checkpoint(side):
    grades = iter([0.1, 0.9, 0.5, 0.4, 1.0])
    parts = {"compute_metrics": lambda _: {"grade": next(grades)}, "callbacks": [EarlyStoppingCallback(2)]}
    settings = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "metric_for_best_model": "grade"}
    trainer = side.trainer(parts=parts, max_steps=20, load_best_model_at_end=True, **settings)
    assert trainer.train().global_step == 4
    best = side.model_class.from_pretrained(side.folder / "run" / "checkpoint-2")
    close(side.logits(trainer.model), side.logits(best), 0)


def test_a_caller_s_optimizer(side):
    model = side.model()
    chosen = model.get_input_embeddings().weight
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    side.trainer(model, parts={"optimizers": (torch.optim.SGD([chosen], 0.1), None)}).train()
    assert [weight is chosen for name, weight in model.named_parameters() if not weight.equal(before[name])] == [True]


def test_model_init_and_a_search(side):
    args = TrainingArguments(side.folder, save_strategy="no", disable_tqdm=True, use_cpu=True)
    data = {"train_dataset": side.data(), "eval_dataset": side.data(9), "processing_class": side.tokenizer}
    trainer = side.trainer_class(model_init=lambda: side.model(), args=args, **data)
    runs = [(trainer.train().global_step, side.logits(trainer.model), trainer.model) for _ in range(2)]
    assert runs[0][0] == 6 and torch.equal(runs[0][1], runs[1][1]) and runs[0][2] is not runs[1][2]

    steps = {}

    def objective(metrics):
        steps[trainer.args.num_train_epochs] = trainer.state.global_step
        return trainer.state.global_step

    def space(trial):
        return {"num_train_epochs": trial.suggest_int("epochs", trial.number + 1, trial.number + 1)}

    best = trainer.hyperparameter_search(space, objective, n_trials=2, direction="maximize", backend="optuna")
    assert steps == {1: 2, 2: 4} and best.hyperparameters == {"epochs": 2}
    trainer.args.num_train_epochs = 4
    assert trainer.train().global_step == 8


def test_the_guide_s_table_names_every_default_that_differs(encoder, tmp_path):
    table = (ROOT / "docs/guides/transformers.md").read_text(encoding="utf-8").partition("## Differences")[2]
    named = set(re.findall(r"`(\w+)", table))
    # Without a GPU these only spare a warning, or follow from others.
    named |= {"use_cpu", "dataloader_pin_memory", "accelerator_config"}
    stock = TrainingArguments(tmp_path)

    def differing(args):
        model = OURS[0].from_pretrained(encoder, id2label=dict(enumerate(LABELS)))
        own = RetrievalTrainer(model, args, train_dataset=toy_rows()).args
        return {item.name for item in fields(stock) if getattr(own, item.name) != getattr(stock, item.name)}

    assert differing(stock) - {"use_cpu", "dataloader_pin_memory"} == {"hub_private_repo", "ddp_find_unused_parameters"}
    own = RetrievalTrainingArguments(tmp_path)
    for name in ("per_device_eval_batch_size", "warmup_steps", "weight_decay", "logging_steps"):
        assert f"`{name}={getattr(own, name)}`" in table
    derived = {"learning_rate", "per_device_train_batch_size", "num_train_epochs", "max_steps"}
    assert differing(RetrievalTrainingArguments(tmp_path)) - named <= derived
