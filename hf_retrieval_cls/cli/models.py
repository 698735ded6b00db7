"""Loading a model for a command, and editing a saved one in place. An exported one brings in no torch."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..data.table import ReadOptions, read_options
from ..encoding.processes import join_processes
from ..loading import Model, load
from ..memory.memory import Memory
from ..storage.atomic import folder_lock
from ..storage.manifest import CONFIG
from ..storage.reader import Source
from ..storage.writer import check_writable_folder
from ..support import UsageError
from .flags import given_options

if TYPE_CHECKING:
    from ..model.modeling import EncoderForRetrievalAugmentedClassification


def start_transformers() -> None:
    import transformers
    from huggingface_hub.utils import enable_progress_bars

    # Reading and writing one weights file needs no bar; downloads keep theirs.
    transformers.logging.disable_progress_bar()
    enable_progress_bars()


def reading_for(args: argparse.Namespace) -> ReadOptions:
    """Return how to read data for the command's model. It needs no torch, so a fault in the data shows at once."""
    source = Source(args.model)
    multi_label = bool(source.config().get("multi_label"))
    return replace(read_options(given_options(args), source.fields()), multi_label=multi_label)


def _is_exported(name: str) -> bool:
    return "runtime" in Source(name).config()


def load_torch_model(name: str) -> "EncoderForRetrievalAugmentedClassification":
    if _is_exported(name):
        raise UsageError(f"{name!r} is an exported model. Give the one that it was exported from.")
    start_transformers()
    return cast("EncoderForRetrievalAugmentedClassification", load(name))


def load_model(name: str, *, on_device: bool = False) -> Model:
    """Load either kind. `on_device` joins the other processes of a launch, and moves a torch model to its device."""
    if _is_exported(name):
        return load(name)
    model = load_torch_model(name)
    return model.to(join_processes().device) if on_device else model


@contextmanager
def editing(name: str, *, on_device: bool = False, dry_run: bool = False) -> Iterator[Model]:
    """Keep the folder locked from load to save, so that edits made at the same time queue up. A dry run only loads."""
    if dry_run:
        yield load_model(name, on_device=on_device)
        return
    if not (Path(name) / CONFIG).is_file():
        raise UsageError(f"{name!r} is not a model folder. To edit a Hub model, save it to a folder first.")
    check_writable_folder(Path(name))
    if not _is_exported(name):
        start_transformers()  # seconds, for which the folder need not be locked
    with folder_lock(Path(name)):
        model = load_model(name, on_device=on_device)
        before = model._parts.store.snapshot()
        yield model
        if model._parts.store.snapshot() is not before or model.provenance.before_save:
            model.save_pretrained(name)


def precision_status(memory: Memory) -> int:
    """Return the exit status of a command that has measured a model: 3 if it lacks the precision that was asked for."""
    return 3 if "missed_precision" in memory.report.get("answers", {}) else 0
