"""Tiny encoders built on the spot, a toy task, and ways to run code in another process."""

import json
import multiprocessing
import os
import random
import string
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from tokenizers import pre_tokenizers

from hf_retrieval_cls import (
    EncoderForRetrievalAugmentedClassification,
    RetrievalTrainer,
    RetrievalTrainingArguments,
    UsageError,
    fit,
)

ROOT = Path(__file__).parent.parent
FAMILIES = ("roberta", "bert", "mpnet", "xlm-roberta", "distilbert", "modernbert")
TOPICS = {
    "food": ["soup", "bread", "rice", "cake", "tea"],
    "sport": ["ball", "goal", "team", "race", "coach"],
    "weather": ["rain", "snow", "wind", "sun", "storm"],
}
FILLERS = ["the", "a", "some", "more", "good", "today", "was", "it", "no", "my"]
NEW_TOPIC = ["piano", "song", "drum", "band"]
WORDS = [*TOPICS, *(word for words in TOPICS.values() for word in words), *FILLERS, *NEW_TOPIC]
LABELS = list(TOPICS)
TEXTS = ["soup today", "", "the team was good it was a goal", "no rain", "a <mask> </s> [SEP] cake"]


def toy_rows(per_class=4, seed=0, pairs=False):
    generator = random.Random(seed)
    rows = {}
    for label, words in TOPICS.items():
        goal = len(rows) + per_class
        while len(rows) < goal:
            text = " ".join(generator.sample(FILLERS, generator.randint(1, 3)) + generator.sample(words, 2))
            rows[text] = {"text": text, "label": label} | ({"text_pair": generator.choice(words)} if pairs else {})
    return list(rows.values())


def _tokenizer(family):
    letters = list("abcdefghijklmnopqrstuvwxyz0123456789<>/[].,?:!")
    if family in ("roberta", "modernbert"):
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        base = transformers.RobertaTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])
        return base.train_new_from_iterator([f"{word} {word}" for word in WORDS] * 3, 600, show_progress=False)
    if family == "xlm-roberta":
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *letters, *(f"▁{word}" for word in WORDS), "<mask>"]
        return transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    specials = (
        ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"]
        if family == "mpnet"
        else ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    )
    tokens = dict.fromkeys([*specials, *letters, *(f"##{letter}" for letter in letters), *WORDS])
    kind = transformers.MPNetTokenizer if family == "mpnet" else transformers.BertTokenizer
    return kind(vocab={token: index for index, token in enumerate(tokens)})


def _build_writer(folder, family):
    """A model that writes text: T5, or a Llama with a chat template."""
    if family == "t5":
        letters = [*string.ascii_letters, *string.digits, *string.punctuation]
        pieces = ["<pad>", "</s>", "<unk>", "▁", *letters, *(f"▁{word}" for word in WORDS), "<extra_id_0>"]
        tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in dict.fromkeys(pieces)], extra_ids=1)
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
        kind = transformers.AutoModelForSeq2SeqLM
    else:
        tokens = ["<|end|>", "<|assistant|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        special = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|end|>")
        vocabulary = {token: index for index, token in enumerate(tokens)}
        tokenizer = transformers.GPT2Tokenizer(vocab=vocabulary, merges=[], **special)
        tokenizer.add_special_tokens({"extra_special_tokens": ["<|assistant|>"]})
        tokenizer.add_tokens(["<think>"])
        tokenizer.chat_template = "user: {{ messages[0].content }}<|end|><|assistant|>"
        tokenizer.chat_template += "{% if enable_thinking is not false %}<think>{% endif %}"
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes |= {"initializer_range": 0.2}
        kind = transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    kind.from_config(transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **sizes)).save_pretrained(
        folder
    )
    tokenizer.save_pretrained(folder)
    return str(folder)


def build_encoder(folder, family, width=16, dropout=0.0, seed=0):
    if family in ("t5", "llama"):
        return _build_writer(folder, family)
    tokenizer = _tokenizer(family)
    settings = {"vocab_size": len(tokenizer), "max_position_embeddings": 66, "initializer_range": 0.2}
    settings |= {"pad_token_id": tokenizer.pad_token_id}
    if family == "distilbert":
        settings |= {
            "dim": width,
            "n_layers": 2,
            "n_heads": 2,
            "hidden_dim": 32,
            "dropout": dropout,
            "attention_dropout": 0,
        }
    else:
        settings |= {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
        if family == "modernbert":
            settings |= dict.fromkeys(("bos_token_id", "cls_token_id"), 0) | dict.fromkeys(
                ("eos_token_id", "sep_token_id"), 2
            )
        else:
            settings |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": 0}
    torch.manual_seed(seed)
    model = transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(family, **settings))
    for name, weight in model.named_parameters():
        # Or a random encoder's mask vector would tell little but the length of the text.
        if "position_embeddings" in name or "token_type_embeddings" in name:
            weight.data *= 0.05
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def new_model(encoder, labels=LABELS, **flags):
    transformers.set_seed(0)
    if flags.get("fusion", "none") != "none":
        flags.setdefault("fusion_k", 3)
    return EncoderForRetrievalAugmentedClassification.from_encoder(encoder, labels, **{"head": "prototype", **flags})


def new_trainer(model, folder, rows=None, eval_rows=None, callbacks=None, **settings):
    settings = {
        "max_steps": 4,
        "learning_rate": 3e-3,
        "per_device_train_batch_size": 6,
        "disable_tqdm": True,
        **settings,
    }
    args = RetrievalTrainingArguments(str(folder), **settings)
    return RetrievalTrainer(model, args, train_dataset=rows or toy_rows(), eval_dataset=eval_rows, callbacks=callbacks)


def logged(trainer, name):
    return {line["step"]: line[name] for line in trainer.state.log_history if name in line}


def trained(encoder, folder, rows=None, steps=4, **flags):
    model = new_model(encoder, **flags)
    eval_rows = toy_rows(2, seed=9) if flags.get("fusion") == "search" else None
    new_trainer(model, folder, rows, eval_rows, max_steps=steps).train()
    return model


def instant(encoder, rows=None, **options):
    return fit(rows or toy_rows(), encoder=encoder, disable_tqdm=True, **{"quality": "instant", **options})


def scores(model, texts=TEXTS, pairs=None, **options):
    return torch.tensor([list(prediction.scores.values()) for prediction in model.predict(texts, pairs, **options)])


def keys_of(model):
    return torch.from_numpy(model._parts.store.memory.rows.keys)


def fresh_keys(model):
    memory = model._parts.store.memory
    return torch.from_numpy(model.encode(memory.required_texts("This"), memory.text_pairs))


def filled(model, folder, rows=None, **settings):
    """A trainer that has filled the model's memory, and taken no step."""
    trainer = new_trainer(model, folder, rows, **settings)
    trainer.get_train_dataloader()
    return trainer


def batch_of(model, rows):
    pairs = [row["text_pair"] for row in rows] if "text_pair" in rows[0] else None
    inputs = model.tokenizer([row["text"] for row in rows], pairs, padding=True, return_tensors="pt")
    return {**inputs, "labels": torch.tensor([model.labels.index(row["label"]) for row in rows])}


def assert_same_state(first, second, tolerance=0.0):
    first, second = (part if isinstance(part, dict) else part.state_dict() for part in (first, second))
    torch.testing.assert_close(dict(first), dict(second), atol=tolerance, rtol=0)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def run_python(*words, cwd=ROOT, env=None, check=True):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), **(env or {})}
    result = subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=600,
    )
    assert not check or result.returncode == 0, result.stderr[-4000:]
    return result


def in_other_processes(*calls):
    """The exit status of each (function, arguments). Forked where that is safe, which saves importing torch again."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    processes = [context.Process(target=function, args=arguments) for function, *arguments in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join(600)
    return [process.exitcode for process in processes]


def run_without_package(code, folder, env=None):
    """The JSON that `code` prints last, in a process where importing the package fails."""
    script = folder / "outsider.py"
    script.write_text(f"import sys, json\nsys.modules['hf_retrieval_cls'] = None\n{code}", encoding="utf-8")
    output = run_python(script, cwd=folder, env={"HF_MODULES_CACHE": str(folder / "modules"), **(env or {})}).stdout
    return json.loads(output.splitlines()[-1])


def tagged_rows(count=40, seed=0):
    generator, rows = random.Random(seed), {}
    while len(rows) < count:
        tags = sorted(generator.sample(LABELS, generator.choice([0, 1, 1, 2, 2])))
        words = generator.sample(FILLERS, 2) + [word for tag in tags for word in generator.sample(TOPICS[tag][:3], 2)]
        rows[" ".join(words)] = tags
    return [{"text": text, "labels": tags} for text, tags in rows.items()]


def each_undo(model):
    """Undo every edit that is in force, and yield the entry of each."""
    while True:
        try:
            yield model.undo()
        except UsageError as error:
            assert "no edit to undo" in str(error)
            return
