"""Loading a model for a command, and editing a saved one in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import UsageError

if TYPE_CHECKING:
    from ..model.modeling import EncoderForRetrievalAugmentedClassification as Model


def start_transformers() -> None:
    import transformers
    from huggingface_hub.utils import enable_progress_bars

    # Reading and writing one weights file needs no bar; downloads keep theirs.
    transformers.logging.disable_progress_bar()
    enable_progress_bars()


def load_model(name: str) -> "Model":
    start_transformers()
    from ..model.auto import load

    return load(name)


def has_tags(name: str) -> bool:
    """Known before torch loads, so that a fault in the data comes back at once."""
    from ..core.locating import saved_config

    return bool(saved_config(name, {}).get("multi_label"))


@contextmanager
def editing(name: str) -> Iterator["Model"]:
    """The folder stays locked from load to save, so edits made at the same time queue up."""
    from ..core.atomic import folder_lock
    from ..core.folder import check_writable_folder

    if not (Path(name) / "config.json").is_file():
        raise UsageError(f"{name!r} is not a model folder. To edit a Hub model, save it to a folder first.")
    check_writable_folder(Path(name))
    start_transformers()
    with folder_lock(Path(name)):
        model = load_model(name)
        yield model
        model.save_pretrained(name)
