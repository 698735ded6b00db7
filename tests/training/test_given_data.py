"""What a caller hands the Trainer is honoured or refused, and never dropped."""

import copy
import random

import datasets
import numpy as np
import pandas
import pytest
import torch
from peft import PrefixTuningConfig, get_peft_model
from transformers import (
    AutoConfig,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
    default_data_collator,
    set_seed,
)

from hf_retrieval_cls import (
    RetrievalTrainer,
    RetrievalTrainingArguments,
    RobertaForRetrievalAugmentedClassification,
    UsageError,
    fit,
    load,
)
from tests.support import (
    LABELS,
    assert_same_state,
    fresh_keys,
    keys_of,
    new_model,
    new_trainer,
    scores,
    tagged_rows,
    toy_rows,
)

Model = RobertaForRetrievalAugmentedClassification
MAIL = "soup today\n\nOn Monday, Ann <ann@example.com> wrote:\n> the team was good"
AWKWARD = [MAIL, "rain 12345678 today ", "some cake\nmore tea", "a goal was good " * 30 + "\n\nmore rain today"]


def numbered(rows):
    return [row | {"label": LABELS.index(row["label"])} for row in rows]


def tokenized(rows, tokenizer, **options):
    def tokenize(row):
        return tokenizer(row["text"], row.get("text_pair"), **options)

    return datasets.Dataset.from_list(numbered(rows)).map(tokenize)


def run(encoder, folder, data, flags=None, settings=None, **parts):
    set_seed(0)
    model = Model.from_pretrained(encoder, **{"id2label": dict(enumerate(LABELS)), **(flags or {})})
    settings = {"max_steps": 4, "learning_rate": 3e-3, "save_strategy": "no", **(settings or {})}
    trainer = RetrievalTrainer(model, TrainingArguments(folder, **settings), train_dataset=data, **parts)
    trainer.loss = trainer.train().training_loss
    return trainer


@pytest.fixture
def tokenizer(encoder):
    return AutoTokenizer.from_pretrained(encoder)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("family", ["roberta", "bert"])
def test_tokenized_and_raw_data_give_the_same_model(encoders, tmp_path, family, pairs):
    encoder = encoders(family, dropout=0.1)
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    rows = toy_rows(pairs=pairs)
    rows += [row | {"text": text} for row, text in zip(rows[::3], AWKWARD, strict=True)]
    flags = {"objective": "em-l", "pairs": pairs}
    raw = run(encoder, tmp_path, rows, flags).model
    tokenizer.model_max_length = 64
    for data, collator in [
        (tokenized(rows, tokenizer, truncation=True), DataCollatorWithPadding(tokenizer)),
        (tokenized(rows, tokenizer, padding="max_length", max_length=200), default_data_collator),
        (tokenized(rows, tokenizer).with_format("torch", ["input_ids", "attention_mask", "label"]), None),
    ]:
        model = run(encoder, tmp_path, data, flags, data_collator=collator, processing_class=tokenizer).model
        assert_same_state(model, raw)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("form", ["dataset", "list", "stream", "columns", "frame", "torch", "one split"])
def test_where_only_tokens_are_given_the_memory_holds_their_text(encoder, tokenizer, tmp_path, form, pairs):
    rows = toy_rows(pairs=pairs)
    data = tokenized(rows, tokenizer).select_columns(["input_ids", "attention_mask", "label"])
    forms = {
        "dataset": data,
        "one split": datasets.DatasetDict(few=data),
        "list": list(data.rename_column("label", "labels")),
        "stream": data.to_iterable_dataset(),
        "columns": data.to_dict(),
        "frame": data.to_pandas(),
        "torch": torch.utils.data.Subset(data.with_format("torch"), range(len(data))),
    }
    model = run(encoder, tmp_path, forms[form], processing_class=tokenizer).model
    assert [{name: row[name] for name in rows[0]} for row in model.examples()] == rows
    assert_same_state(dict(model.named_parameters()), dict(run(encoder, tmp_path, rows).model.named_parameters()))


def seen_tokens(encoder, folder, data, **parts):
    """The texts of the tokens that reach `forward` in one step over all rows."""
    model, seen = Model.from_pretrained(encoder, id2label=dict(enumerate(LABELS))), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    settings = {"max_steps": 1, "per_device_train_batch_size": 12, **parts.pop("settings", {})}
    RetrievalTrainer(model, RetrievalTrainingArguments(folder, **settings), train_dataset=data, **parts).train()
    assert len(model.examples()) == 12
    (inputs,) = seen
    return model.tokenizer.batch_decode(inputs["input_ids"][inputs["example_ids"].argsort()], skip_special_tokens=True)


def test_other_tokens_than_the_text_s_reach_the_model(encoder, tokenizer, tmp_path):
    cut = tokenized(toy_rows(), tokenizer, truncation=True, max_length=3)
    first_words = [row["text"].split()[0] for row in toy_rows()]
    assert seen_tokens(encoder, tmp_path, cut) == first_words

    def tokenizing(batch):
        return {**tokenizer([text.split()[0] for text in batch["text"]]), "label": batch["label"]}

    assert (
        seen_tokens(encoder, tmp_path, datasets.Dataset.from_list(toy_rows()).with_transform(tokenizing)) == first_words
    )


def test_a_transform_runs_on_every_read(encoder, tmp_path):
    reads = iter(range(1000))

    def after_the_first_pass(batch):
        return batch if next(reads) < 12 else batch | {"text": ["tea"] * len(batch["text"])}

    data = datasets.Dataset.from_list(toy_rows()).with_transform(after_the_first_pass)
    assert seen_tokens(encoder, tmp_path, data) == ["tea"] * 12


def test_a_column_reaches_the_collator_and_an_example_keeps_its_id(encoder, tokenizer, tmp_path):
    def collate(items):
        batch = tokenizer([item["hint"] for item in items], padding=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor([item["label"] for item in items])}

    rows = [row | {"hint": row["label"]} for row in toy_rows()]
    found = seen_tokens(encoder, tmp_path, rows, data_collator=collate, settings={"remove_unused_columns": False})
    assert found == [row["label"] for row in rows]


@pytest.mark.parametrize(
    "form", [list, pandas.DataFrame, lambda rows: datasets.Dataset.from_list(rows).with_format("pandas")]
)
def test_row_weights_weigh_the_loss(encoder, tmp_path, form):
    weighted = (form([row | {"row_weights": weight} for row in toy_rows()]) for weight in (1.0, 2.0))
    plain, doubled = (run(encoder, tmp_path, rows, settings={"max_steps": 1}).loss for rows in weighted)
    assert doubled == pytest.approx(2 * plain)


@pytest.mark.parametrize(
    ("names", "expected"), [(["a", "b", "c"], LABELS), (["sport", "food", "weather"], ["sport", "food", "weather"])]
)
@pytest.mark.parametrize("with_tokens", [False, True])
def test_a_class_label_goes_by_name_or_else_by_position(encoder, tokenizer, tmp_path, names, expected, with_tokens):
    data = tokenized(toy_rows(1), tokenizer).cast_column("label", datasets.ClassLabel(names=names))
    data = data if with_tokens else data.select_columns(["text", "label"])
    unnamed = run(encoder, tmp_path, data, {"id2label": None, "num_labels": 3}).model
    assert [row["label"] for row in unnamed.examples()] == ["LABEL_0", "LABEL_1", "LABEL_2"]
    if with_tokens or names == expected:
        assert [row["label"] for row in run(encoder, tmp_path, data).model.examples()] == expected
    else:  # nothing says that their order is the model's
        with pytest.raises(UsageError, match="no class 'a'"):
            run(encoder, tmp_path, data)


def test_tags_as_transformers_takes_them(encoder, tokenizer, tmp_path):
    rows = tagged_rows(12)
    data = [{**tokenizer(row["text"]), "labels": [float(tag in row["labels"]) for tag in LABELS]} for row in rows]
    trainer = run(encoder, tmp_path, data, {"problem_type": "multi_label_classification"})
    assert [row["labels"] for row in trainer.model.examples()] == [row["labels"] for row in rows]
    assert trainer.predict(data + data).label_ids.tolist() == [row["labels"] for row in data + data]


@pytest.mark.parametrize("form", ["raw", "tokenized", "class label"])
def test_predict_has_a_row_for_each(encoder, tokenizer, tmp_path, form):
    trainer = run(encoder, tmp_path, toy_rows())
    texts = ["soup", "", "a goal", "soup"]

    def predicted(labels):
        data = datasets.Dataset.from_dict({"text": texts} | ({"label": labels} if labels else {}))
        if labels and form == "class label":
            data = data.cast_column("label", datasets.ClassLabel(names=LABELS))
        found = trainer.predict(data.map(lambda row: tokenizer(row["text"])) if form == "tokenized" else data)
        assert np.exp(found.predictions) == pytest.approx(scores(trainer.model, texts).numpy(), abs=1e-5)
        return found

    assert predicted(None).label_ids is predicted([-1] * 4).label_ids is None
    assert predicted([0, 1, 2, 0]).label_ids.tolist() == [0, 1, 2, 0]
    some = predicted([0, -1, -1, 1])
    assert some.label_ids.tolist() == [0, -100, -100, 1]
    assert some.metrics["test_accuracy"] == (some.predictions[[0, 3]].argmax(1) == [0, 1]).mean()
    assert len(trainer.predict(texts).predictions) == 4


@pytest.mark.parametrize("is_filled", [False, True])
def test_the_stock_trainer_is_refused_at_the_first_step(encoder, tokenizer, model, tmp_path, is_filled):
    model = model if is_filled else Model.from_pretrained(encoder, num_labels=3, objective="em-l")
    before, data = copy.deepcopy(model.state_dict()), tokenized(toy_rows(), tokenizer)
    trainer = Trainer(model, TrainingArguments(tmp_path), train_dataset=data, processing_class=tokenizer)
    with pytest.raises(UsageError, match="RetrievalTrainer"):
        trainer.train()
    assert_same_state(model, before)
    assert not is_filled or trainer.predict(data).predictions.shape == (12, 3)


def test_save_steps_gives_checkpoints_and_evaluating_changes_no_weight(encoder, tmp_path):
    def weights(**settings):
        trainer = new_trainer(new_model(encoder), tmp_path, eval_rows=toy_rows(2, seed=9), **settings)
        trainer.train()
        return trainer.model

    plain = weights(train_sampling_strategy="sequential")
    assert not list(tmp_path.glob("checkpoint-*"))
    assert_same_state(weights(train_sampling_strategy="sequential", save_steps=1, eval_strategy="epoch"), plain)
    assert len(list(tmp_path.glob("checkpoint-*"))) == 4


def test_erasing_a_text_takes_its_key_from_the_checkpoints(encoder, tmp_path):
    model = fit(toy_rows(), encoder=encoder, max_steps=2, save_steps=2, output_dir=tmp_path)
    assert (tmp_path / "checkpoint-2" / "training_keys.safetensors").exists()
    model.erase(toy_rows()[0]["text"])
    model.save_pretrained(tmp_path)
    assert not (tmp_path / "checkpoint-2" / "training_keys.safetensors").exists()


def test_plain_arguments_push_each_save_to_a_private_repository(encoder, tmp_path, hub):
    settings = {"push_to_hub": True, "hub_model_id": "me/run", "save_strategy": "steps", "save_steps": 2}
    trainer = run(encoder, tmp_path, toy_rows(), settings=settings)
    assert len(hub.repos["me/run"].commits) == 3  # the empty repository, and two saves
    assert hub.repos["me/run"].private and len(load("me/run").examples()) == 12
    trainer.push_to_hub(tags="reviews")
    files = hub.repos["me/run"].files()
    assert b"- reviews" in files["README.md"] and not [name for name in files if name.endswith((".bin", ".pt"))]
    assert torch.equal(scores(load("me/run")), scores(load(tmp_path)))
    with pytest.raises(UsageError, match="cannot take 'license'"):
        trainer.push_to_hub(license="mit")


def test_what_cannot_be_honoured_is_refused(encoder, encoders, tokenizer, tmp_path):
    def refused(message, data=None, model=None, **parts):
        with pytest.raises(UsageError, match=message):
            args = RetrievalTrainingArguments(tmp_path, **parts.pop("settings", {}))
            RetrievalTrainer(model or new_model(encoder), args, train_dataset=data or toy_rows(), **parts).train()

    labels = iter([0] * 12 + [1] * 100)
    data = tokenized(toy_rows(), tokenizer)
    refused("compute_loss_func", compute_loss_func=print)
    refused("ids are not the model's", processing_class=AutoTokenizer.from_pretrained(encoders("bert")))
    refused("tokens that the model's tokenizer lacks", [{"input_ids": [0, 9999, 2], "label": 0}])
    refused("The label 3 is no class's number", [{"input_ids": [0, 9, 2], "label": 3}])
    refused("position_ids", data.map(lambda _: {"position_ids": [0]}))
    refused("differs from one read", data.with_transform(lambda batch: batch | {"label": [next(labels)]}))
    refused("their order", data_collator=lambda items: {"labels": torch.tensor(sorted(one["labels"] for one in items))})
    refused("Give a dict", [("soup", "food")])
    renamed = new_model(encoder)
    renamed.config.id2label = dict(enumerate("abc"))
    refused("renames no class", model=renamed)
    refused("T5 overflows", model=new_model(encoders("t5"), question="What?"), settings={"fp16": True})
    prompted = PrefixTuningConfig(num_virtual_tokens=2, token_dim=16, num_layers=2, num_attention_heads=2)
    prompted.task_type = "SEQ_CLS"
    refused("Prompt learning", model=get_peft_model(new_model(encoder), prompted))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_labels": 1}, "no regression"),
        ({"num_labels": 3, "id2label": {0: "a", 1: "b"}}, "the same 3 classes"),
        ({"id2label": {0: "a", 1: "b"}, "label2id": {"a": 1, "b": 0}}, "the same 2 classes"),
        ({"classifier_dropout": 0.5}, "no head of this model has dropout"),
        ({"objectiv": "em-l"}, "Did you mean 'objective'"),
    ],
)
def test_mistakes_in_from_pretrained(encoder, options, message):
    with pytest.raises(UsageError, match=message):
        Model.from_pretrained(encoder, **options)


def test_from_pretrained_builds_what_from_encoder_does(encoder):
    stock_config = AutoConfig.from_pretrained(encoder, id2label=dict(enumerate(LABELS)))
    expected = Model.from_encoder(encoder, LABELS, objective="em-l")
    for options in ({"label2id": {label: number for number, label in enumerate(LABELS)}}, {"config": stock_config}):
        model = Model.from_pretrained(encoder, objective="em-l", **options)
        assert_same_state(model, expected)
        assert model.config.key_settings() == expected.config.key_settings() and model.labels == LABELS


def test_the_memory_takes_the_columns_that_were_tokenized_whatever_their_names(encoder, tokenizer, tmp_path):
    rows = toy_rows(pairs=True)
    table = [{"text": "my card", "title": "a", "aspect": "b", "B": row["text_pair"], "A": row["text"]} for row in rows]

    def remembered(tokenize):
        data = [{**own, **tokenize(own), "label": row["label"]} for own, row in zip(table, rows, strict=True)]
        model = run(encoder, tmp_path, data).model
        return model, [(row["text"], row.get("text_pair")) for row in model.examples()]

    model, texts = remembered(lambda row: tokenizer(row["A"], row["B"]))
    assert texts == [(row["text"], row["text_pair"]) for row in rows]
    assert model.predict(table[0]) == model.predict(rows[0]["text"], rows[0]["text_pair"])
    cut = remembered(lambda row: tokenizer(row["A"], truncation=True, max_length=4))[1]
    assert cut == [(row["text"], None) for row in rows]
    redacted = remembered(lambda row: tokenizer(row["A"].replace("soup", "xxx")))[1]
    assert redacted == [(row["text"].replace("soup", "xxx"), None) for row in rows] != cut


def test_a_random_augmentation_leaves_the_memory_its_texts(encoder, tokenizer, tmp_path):
    generator = random.Random(0)

    def shuffled(batch):
        texts = [" ".join(generator.sample(text.split(), 3)) for text in batch["text"]]
        return {**tokenizer(texts), "label": batch["label"]}

    model = run(encoder, tmp_path, datasets.Dataset.from_list(toy_rows()).with_transform(shuffled)).model
    assert [row["text"] for row in model.examples()] == [row["text"] for row in toy_rows()]


def test_classes_that_are_numbers_go_by_name_beside_tokens_too(encoder, tokenizer, tmp_path):
    model = new_model(encoder, [2, 1, 0])
    new_trainer(model, tmp_path, tokenized(toy_rows(1), tokenizer)).train()
    assert [row["label"] for row in model.examples()] == [0, 1, 2]


def test_a_subclass_s_loss_keeps_the_term_the_keys_and_the_accumulation(encoder, tmp_path):
    class Own(RetrievalTrainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss

    def weights(trainer_class):
        model = new_model(encoder)
        settings = {"max_steps": 3, "per_device_train_batch_size": 5, "gradient_accumulation_steps": 3, "optim": "sgd"}
        trainer_class(model, RetrievalTrainingArguments(tmp_path, **settings), train_dataset=toy_rows()).train()
        return model

    assert_same_state(weights(Own), weights(RetrievalTrainer))


def test_a_stock_trainer_with_its_own_loss_is_refused_too(encoder, tokenizer, tmp_path):
    class Weighted(Trainer):
        def compute_loss(self, model, inputs, **_):
            labels = inputs.pop("labels")
            return torch.nn.functional.cross_entropy(model(**inputs).logits, labels)

    model, data = Model.from_pretrained(encoder, num_labels=3), tokenized(toy_rows(), tokenizer)
    with pytest.raises(UsageError, match="RetrievalTrainer"):
        Weighted(model, TrainingArguments(tmp_path), train_dataset=data, processing_class=tokenizer).train()


def test_arguments_that_are_set_later_and_an_optimizer_s_rate_count(encoder, tmp_path):
    settings = {"optimizer_cls_and_kwargs": (torch.optim.SGD, {"lr": 0.125}), "train_dataset": toy_rows()}
    trainer = RetrievalTrainer(new_model(encoder), RetrievalTrainingArguments(tmp_path), **settings)
    trainer.args.num_train_epochs = 2
    assert trainer.train().global_step == 2
    assert {group["initial_lr"] for group in trainer.optimizer.param_groups} == {0.125}


def test_a_token_added_to_a_filled_model_renews_its_keys(model, tmp_path):
    before = keys_of(model)
    model.tokenizer.add_tokens(["oup"])
    with pytest.raises(UsageError, match="call resize_token_embeddings"):
        model.save_pretrained(tmp_path)
    model.resize_token_embeddings(len(model.tokenizer))
    assert torch.equal(keys_of(model), fresh_keys(model)) and not torch.allclose(keys_of(model), before)
    model.save_pretrained(tmp_path)
    assert torch.equal(scores(load(tmp_path)), scores(model))

    model.tokenizer.add_special_tokens({"extra_special_tokens": ["[E1]"]})
    with pytest.raises(UsageError, match="add it with `add_tokens`"):
        model.resize_token_embeddings(len(model.tokenizer))


def test_a_text_that_a_transform_hides_stays_out_of_the_memory(encoder, tmp_path):
    def redacted(batch):
        return {"sentence": [text.replace("soup", "xxx") for text in batch["text"]], "label": batch["label"]}

    model = run(encoder, tmp_path, datasets.Dataset.from_list(toy_rows()).with_transform(redacted)).model
    assert "xxx" in str(model.examples()) and "soup" not in str(model.examples())
