"""The list of a saved model's own files, and the rule that a save or a push touches no others."""

import json
import zlib
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .errors import UsageError, listed
from .format_1 import own_files
from .formats import FORMAT_VERSION, check_format
from .memory_files import HISTORY_FILES, MEMORY_FILES

MANIFEST, CONFIG, CARD = "saved_files.json", "config.json", "README.md"
# Loading would read these, so they are in the way even where a save does not write them.
RESERVED = (
    *(CONFIG, MANIFEST, "tokenizer.json", "tokenizer_config.json", *MEMORY_FILES, *HISTORY_FILES),
    *("model.safetensors", "model.safetensors.index.json", "adapter_config.json", "adapter_model.safetensors"),
)
RESTORE = "Restore the model from a copy, or download it again."


@dataclass(frozen=True)
class Manifest:
    files: dict[str, str | None]  # with a checksum where loading verifies the file
    origin: str  # shared by every version that descends from one model
    versions: list[str] = field(default_factory=list)  # stamps of the memories that led here; this one's is last
    weights: str | None = None  # a checksum of the tensors, by which a save knows that it need not write them
    edited: bool = False
    format_version: int = FORMAT_VERSION

    @property
    def checksums(self) -> dict[str, str]:
        return {name: checksum for name, checksum in self.files.items() if checksum}

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")


def read_manifest(place: str, present: Collection[str], locate: Callable[[str], Path]) -> Manifest | None:
    """None where `place`, which has the files `present`, holds no model of ours."""
    try:
        config = json.loads(locate(CONFIG).read_bytes()) if CONFIG in present else None
    except ValueError:
        config = None
    if config is not None:
        if not isinstance(config, dict) or "file_checksums" not in config:
            return None
        check_format(config.get("format_version"), f"The model in {place}")
        if config["format_version"] == 1:
            checksums = config["file_checksums"] or {}
            origin = f"{zlib.crc32(json.dumps(checksums).encode()):08x}"
            files = {**dict.fromkeys(own_files(config, present)), **checksums}
            return _checked(Manifest(files, origin, format_version=1), place)
    if MANIFEST not in present:
        return None
    content = locate(MANIFEST).read_bytes()
    try:
        return _checked(Manifest(**json.loads(content)), place)
    except (json.JSONDecodeError, UnicodeError, TypeError) as error:
        raise UsageError(f"{MANIFEST} of {place} is damaged. {RESTORE}") from error


def check_only_ours(
    place: str,
    present: Collection[str],
    previous: Manifest | None,
    written: Collection[str],
    is_same: Callable[[str], bool] = lambda name: False,
) -> None:
    """Refuse to write where someone else's file is in the way, unless it `is_same` as the one that we would write."""
    ours = previous.files if previous else {}
    taken = [name for name in sorted({*RESERVED, *written} - {CARD}) if name in present and name not in ours]
    if in_the_way := [name for name in taken if not (name in written and is_same(name))]:
        raise UsageError(
            f"{place} holds {listed(in_the_way, 4)}, which no save of a classifier wrote and a model needs for itself. "
            "Choose another place, or move what is in the way."
        )


def _checked(manifest: Manifest, place: str) -> Manifest:
    for name in manifest.files:
        if Path(name).name != name or name == "..":
            raise UsageError(f"{place} lists the file {name!r}, which is outside it. {RESTORE}")
    return manifest
