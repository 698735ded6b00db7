"""Writing a complete model folder: weights, memory, corpus, tokenizer, code and card."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from transformers.dynamic_module_utils import custom_object_save

from .adapters import ADAPTER_WEIGHTS, base_checksum, has_adapter, save_adapter
from .atomic import folder_lock, replacing
from .card import CARD_MARK, model_card
from .checksums import file_checksum
from .configuration import FORMAT_VERSION
from .editing import without_texts
from .errors import UsageError
from .memory import locked

_OURS = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|adapter_(config\.json|model\.safetensors)|corpus-\w+\.(bin|faiss)"
)


def save(model: Any, folder: Path, save_weights: Callable[[Path], None], *, include_texts: bool, address: str) -> None:
    """`address` is the name under which the model will be loaded."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder to save the model in.")
    if not include_texts:
        check_textless(model)
    folder.mkdir(parents=True, exist_ok=True)
    # A corpus built into this very folder is the user's, not an earlier save's.
    keeps_corpus = (folder / "corpus.json").exists()
    with folder_lock(folder), locked(), ExitStack() as stack:
        _check_unchanged(model, folder)
        if not include_texts:
            stack.enter_context(_textless(model))
        with replacing(
            folder, lambda name: bool(_OURS.fullmatch(name)) and not (keeps_corpus and name.startswith("corpus"))
        ) as staging:
            _write(model, staging, save_weights, address)
            card = folder / "README.md"
            if not card.exists() or CARD_MARK in card.read_text(encoding="utf-8", errors="replace"):
                model_card(model, address).save(staging / "README.md")
        remember_folder(model, folder)


def check_textless(model: Any) -> None:
    config = model.config
    if config.fusion == "concat" or (config.objective == "static" and not config.has_static_keys):
        reason = "fusion='concat'" if config.fusion == "concat" else f"static_metric={config.static_metric!r}"
        raise UsageError(f"A model with {reason} reads its texts to predict. Keep the texts, in a private repository.")


def remember_folder(model: Any, folder: Path) -> None:
    vars(model).setdefault("_folders", {})[folder.resolve()] = model.config.file_checksums


def _check_unchanged(model: Any, folder: Path) -> None:
    """Saving over someone else's newer edit would lose it."""
    known = getattr(model, "_folders", {}).get(folder.resolve())
    try:
        current = json.loads((folder / "config.json").read_text(encoding="utf-8"))["file_checksums"]
    except (OSError, ValueError, KeyError):
        return
    if known is not None and current != known:
        raise UsageError(
            f"{folder} has changed since this model was loaded from it or saved to it, and saving would undo that "
            "change. Load it again and repeat your edit, or save to another folder."
        )


def _write(model: Any, staging: Path, save_weights: Callable[[Path], None], address: str) -> None:
    config, model_class = model.config, type(model)
    config.format_version = FORMAT_VERSION
    config.memory_size = len(model._state())
    config.fusion_architecture = model.fusion.architecture() if hasattr(model, "fusion") else None
    config.architectures = [model_class.__name__]

    # A class registers for one Auto class only, so the second entry is written by hand.
    model_class.register_for_auto_class("AutoModel")
    type(config).register_for_auto_class("AutoConfig")
    reference = f"{model_class.__module__.rpartition('.')[2]}.{model_class.__name__}"
    config.auto_map = {"AutoModel": reference, "AutoModelForSequenceClassification": reference}

    if has_adapter(model):
        source = getattr(model, "_base_source", None)
        config.adapter_base = {**(source or {"encoder": config.encoder_name}), "checksum": base_checksum(model)}
        save_adapter(model, staging, address)
        custom_object_save(model, staging, config=config)
        weights = [staging / ADAPTER_WEIGHTS]
    else:
        config.adapter_base = None
        save_weights(staging)
        weights = sorted(staging.glob("*.safetensors"))
    config.file_checksums = {path.name: file_checksum(path) for path in weights}
    config.save_pretrained(staging)
    model.tokenizer.save_pretrained(staging)
    if hasattr(model, "corpus"):
        _link_corpus(model, staging)


def _link_corpus(model: Any, staging: Path) -> None:
    for name, source in model.corpus.files().items():
        try:
            os.link(source, staging / name)
        except OSError:
            if not source.is_file():
                raise UsageError(f"The corpus file {source} is gone. Put it back, then save again.") from None
            shutil.copyfile(source, staging / name)


@contextmanager
def _textless(model: Any) -> Iterator[None]:
    original = model.memory.read()
    model.memory.write(without_texts(original))
    try:
        with ExitStack() as stack:
            if hasattr(model, "corpus"):
                stack.enter_context(model.corpus.without_texts())
            yield
    finally:
        model.memory.write(original)
