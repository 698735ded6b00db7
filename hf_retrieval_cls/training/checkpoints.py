"""Finding a checkpoint that is whole. The Trainer takes the newest folder, even one whose save was cut short."""

import json
import re
from pathlib import Path
from typing import Any

from safetensors import safe_open

from ..model.checksums import verify_file
from ..model.errors import UsageError, logger


def resolve_checkpoint(request: str | Path | bool, args: Any, model: Any) -> Path:
    if request is not True:
        _check(Path(str(request)), args, model)
        return Path(str(request))
    folders = [
        path for path in Path(args.output_dir).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)
    ]
    for folder in sorted(folders, key=lambda path: -int(path.name.partition("-")[2])):
        try:
            _check(folder, args, model)
            return folder
        except UsageError as error:
            logger.warning("Passing over a checkpoint: %s", error)
    raise UsageError(f"{args.output_dir} has no complete checkpoint. Train without resuming, and set --save-steps.")


def _check(folder: Path, args: Any, model: Any) -> None:
    config, fix = model.config, "Resume from an earlier checkpoint."
    try:
        # The trainer's state is the last file that it writes.
        json.loads((folder / "trainer_state.json").read_text(encoding="utf-8"))
        saved = type(config).from_dict(json.loads((folder / "config.json").read_text(encoding="utf-8")))
    except (OSError, json.JSONDecodeError) as error:
        raise UsageError(f"{folder} is not a complete checkpoint ({error}). {fix}") from error
    for name, checksum in saved.file_checksums.items():
        verify_file(folder / name, checksum, fix)
    random_states = [f"rng_state_{args.process_index}.pth"] if args.world_size > 1 else []
    if not args.save_on_each_node and args.world_size > 1:
        random_states = [f"rng_state_{rank}.pth" for rank in range(args.world_size)]
    for name in ("optimizer.pt", "scheduler.pt", *(random_states or ["rng_state.pth"])):
        if not (folder / name).is_file():
            raise UsageError(f"{folder} lacks {name}. {fix} Use the same number of processes as before.")
    if saved.key_settings() != config.key_settings() or saved.id2label != config.id2label:
        raise UsageError(f"{folder} was trained with other flags or classes. Resume with the same command as before.")
    if not all(_same_examples(folder / name, model._state()) for name in saved.file_checksums):
        raise UsageError(f"{folder} was trained on other examples. Resume with the same data and seed as before.")


def _same_examples(weights: Path, state: Any) -> bool:
    with safe_open(weights, "pt") as file:
        names = file.keys()
        matches = filter(None, (re.search(r"\bmemory\.(fingerprints|labels)\._extra_state$", name) for name in names))
        return all(file.get_tensor(match.string).equal(getattr(state, match[1])) for match in matches)
