"""Finding a checkpoint that is whole. The Trainer takes the newest folder, even one whose save was cut short."""

import json
import re
from pathlib import Path
from typing import Any

from ..model.checksums import verify_file
from ..model.errors import UsageError, logger


def resolve_checkpoint(request: str | Path | bool, args: Any, config: Any) -> Path:
    if request is not True:
        _check(Path(str(request)), args, config)
        return Path(str(request))
    folders = [
        path for path in Path(args.output_dir).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)
    ]
    for folder in sorted(folders, key=lambda path: -int(path.name.partition("-")[2])):
        try:
            _check(folder, args, config)
            return folder
        except UsageError as error:
            logger.warning("Passing over a checkpoint: %s", error)
    raise UsageError(f"{args.output_dir} has no complete checkpoint. Train without resuming, and set --save-steps.")


def _check(folder: Path, args: Any, config: Any) -> None:
    fix = "Resume from an earlier checkpoint."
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
