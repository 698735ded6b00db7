"""Finding a checkpoint that is whole. The Trainer takes the newest folder, even one whose save was cut short."""

import json
import re
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from transformers import TrainingArguments

from ..memory.memory import Memory
from ..model.configuration import RetrievalAugmentedConfig
from ..storage.manifest import RESTORE, TRAINING_KEYS
from ..storage.reader import Source, folder_manifest
from ..storage.writer import check_writable_folder
from ..support import UsageError, flag, logger

_FIX = "Resume from an earlier checkpoint."


def resolve_checkpoint(
    request: str | Path | bool, args: TrainingArguments, config: RetrievalAugmentedConfig, memory: Memory
) -> tuple[Path, np.ndarray]:
    """Return the checkpoint to resume from, and the keys that the memory had in training there."""
    if request is not True:
        return Path(str(request)), _checked_keys(Path(str(request)), args, config, memory)
    for folder in _checkpoints(Path(args.output_dir)):
        try:
            return folder, _checked_keys(folder, args, config, memory)
        except UsageError as error:
            logger.warning("Passing over a checkpoint: %s", error)
    raise UsageError(
        f"{args.output_dir} has no complete checkpoint. Train without resuming, and set {flag('save_steps')}."
    )


def check_checkpoint_folder(output_dir: Path) -> None:
    """Refuse other folders that are named like checkpoints, since the Trainer overwrites and deletes those."""
    check_writable_folder(output_dir)
    for folder in _checkpoints(output_dir):
        if any(folder.glob("[!.]*")) and folder_manifest(folder) is None:
            raise UsageError(f"{folder} is no checkpoint of a classifier, and training could delete it. Move it away.")


def _checkpoints(output_dir: Path) -> list[Path]:
    """List the checkpoints, the newest first."""
    folders = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(folders, key=lambda path: -int(path.name.partition("-")[2]))


def _checked_keys(
    folder: Path, args: TrainingArguments, config: RetrievalAugmentedConfig, memory: Memory
) -> np.ndarray:
    try:
        # The trainer's state is the last file that it writes.
        json.loads((folder / "trainer_state.json").read_text(encoding="utf-8"))
        saved = type(config).from_dict(json.loads((folder / "config.json").read_text(encoding="utf-8")))
    except (OSError, json.JSONDecodeError) as error:
        raise UsageError(f"{folder} is not a complete checkpoint ({error}). {_FIX}") from error
    if folder_manifest(folder) is None:
        raise UsageError(f"{folder} is not a checkpoint of a classifier. {_FIX}")
    try:
        found = Source(folder).read().memory
    except UsageError as error:
        raise UsageError(str(error).replace(RESTORE, _FIX)) from error
    ranks = [args.process_index] if args.save_on_each_node else range(args.world_size)
    random_states = [f"rng_state_{rank}.pth" for rank in ranks] if args.world_size > 1 else ["rng_state.pth"]
    for name in ("optimizer.pt", "scheduler.pt", *random_states):
        if not (folder / name).is_file():
            raise UsageError(f"{folder} lacks {name}. {_FIX} Use the same number of processes as before.")
    if saved.key_settings() != config.key_settings() or saved.id2label != config.id2label:
        raise UsageError(f"{folder} was trained with other flags or classes. Resume with the same command as before.")
    same_texts = np.array_equal(found.rows.fingerprints, memory.rows.fingerprints)
    if not (same_texts and np.array_equal(found.targets, memory.targets)):
        raise UsageError(f"{folder} was trained on other examples. Resume with the same data and seed as before.")
    if not (folder / TRAINING_KEYS).is_file():  # earlier releases went on with the checkpoint's own
        return found.rows.keys
    return load_file(folder / TRAINING_KEYS)["keys"]


def save_training_keys(memory: Memory, folder: Path) -> None:
    save_file({"keys": np.ascontiguousarray(memory.rows.keys)}, folder / TRAINING_KEYS)
