"""Loading a model for a command, and editing a saved one in place. An exported one brings in no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..support.errors import UsageError

if TYPE_CHECKING:
    from ..inference.classifier import Model
    from ..model.modeling import EncoderForRetrievalAugmentedClassification as TorchModel


def start_transformers() -> None:
    import transformers
    from huggingface_hub.utils import enable_progress_bars

    # Reading and writing one weights file needs no bar; downloads keep theirs.
    transformers.logging.disable_progress_bar()
    enable_progress_bars()


def has_tags(name: str) -> bool:
    """Known before torch loads, so that a fault in the data comes back at once."""
    from ..storage.reader import saved_config

    return bool(saved_config(name, {}).get("multi_label"))


def is_exported(name: str) -> bool:
    from ..storage.reader import saved_config

    return "runtime" in saved_config(name, {})


def load_torch_model(name: str) -> "TorchModel":
    if is_exported(name):
        raise UsageError(f"{name!r} is an exported model. Give the one that it was exported from.")
    start_transformers()
    from ..loading import load

    return cast("TorchModel", load(name))


def load_model(name: str, *, on_device: bool = False) -> "Model":
    """`on_device` joins the other processes of a launch, and moves a torch model to this one's accelerator."""
    if is_exported(name):
        from ..loading import load

        return load(name)
    model = load_torch_model(name)
    if not on_device:
        return model
    from ..preparation.processes import join_processes

    return model.to(join_processes().device)


@contextmanager
def editing(name: str, *, on_device: bool = False) -> Iterator["Model"]:
    """The folder stays locked from load to save, so edits made at the same time queue up."""
    from ..storage.atomic import folder_lock
    from ..storage.writer import check_writable_folder

    if not (Path(name) / "config.json").is_file():
        raise UsageError(f"{name!r} is not a model folder. To edit a Hub model, save it to a folder first.")
    check_writable_folder(Path(name))
    if not is_exported(name):
        start_transformers()  # seconds, for which the folder need not be locked
    with folder_lock(Path(name)):
        model = load_model(name, on_device=on_device)
        before = model.classifier.store.snapshot()
        yield model
        if model.classifier.store.snapshot() is not before:
            model.save_pretrained(name)
