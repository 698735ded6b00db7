"""The list of a saved model's own files, their checksums, and the versions that it descends from.

A save or a push touches no file that is not on the list. Checksums catch damage and mix-ups, not tampering.
"""

import json
import secrets
import zlib
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from ..support import FORMAT_VERSION, JsonObject, UsageError, check_format, quote_values
from .memory_files import HISTORY_FILES, MEMORY_FILES

MANIFEST = "saved_files.json"
CONFIG = "config.json"
CARD = "README.md"
CARD_IS_OLD = "\nThe model has been saved again since this card was written, so its figures may no longer hold.\n"
GRAPH = "encoder.onnx"
WEIGHTS = "model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_PREFIX = "base_model.model."  # PEFT puts it before the name of each tensor in that file
# These are in a model's folder, and no part of a save.
TRAINING_KEYS = "training_keys.safetensors"  # in a checkpoint, the keys that its training goes on with
EARLIER_ENCODERS = "earlier_encoders"
COLLECTED = "collected.sqlite"
DESK = "review.sqlite"
UPLOADS = "review_uploads"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_MAIN_FILES = (CONFIG, MANIFEST, WEIGHTS, f"{WEIGHTS}.index.json", ADAPTER_CONFIG, ADAPTER_WEIGHTS)
# Loading would read these, so they are in the way even where a save does not write them.
RESERVED = _MAIN_FILES + TOKENIZER_FILES + MEMORY_FILES + HISTORY_FILES
RESTORE = "Restore the model from a copy, or download it again."
_MAX_VERSIONS = 1_000
# A folder, or a Hub repository with its branch.
Place = Path | tuple[str, str]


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

    @property
    def beside_memory(self) -> dict[str, str]:
        """The checksums of all files but those of the memory and its history."""
        return {name: checksum for name, checksum in self.checksums.items() if name not in MEMORY_FILES + HISTORY_FILES}

    @property
    def is_export(self) -> bool:
        return GRAPH in self.files

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")


def read_manifest(place: str, present: Collection[str], locate: Callable[[str], Path]) -> Manifest | None:
    """Read the manifest of `place`, which has the files `present`. Return None if it holds no model of ours."""
    try:
        config = json.loads(locate(CONFIG).read_bytes()) if CONFIG in present else None
    except ValueError:
        config = None
    if config is not None:
        if not isinstance(config, dict) or "file_checksums" not in config:
            return None
        check_format(config.get("format_version"), f"The model in {place}")
    try:
        if config and config["format_version"] == 1:
            from .migrations import manifest_fields

            manifest = Manifest(**manifest_fields(config, present))
        elif MANIFEST in present:
            manifest = Manifest(**json.loads(locate(MANIFEST).read_bytes()))
        else:
            return None
        outside = [name for name in manifest.files if Path(name).name != name or name == ".."]
    except (json.JSONDecodeError, UnicodeError, TypeError) as error:
        raise UsageError(f"{MANIFEST} of {place} is damaged. {RESTORE}") from error
    if outside:
        raise UsageError(f"{place} lists the file {outside[0]!r}, which is outside it. {RESTORE}")
    return manifest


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
            f"{place} holds {quote_values(in_the_way, 4)}, which no save of a classifier wrote and a model needs for "
            "itself. Choose another place, or move what is in the way."
        )


def file_checksum(path: Path) -> str:
    """Return the size and the CRC-32. JSON counts without carriage returns, which git adds on Windows."""
    is_text = path.suffix in (".json", ".jsonl")
    size = 0
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            if is_text:
                block = block.replace(b"\r", b"")
            size += len(block)
            crc = zlib.crc32(block, crc)
    return f"{size}:{crc:08x}"


def verify_file(path: Path, expected: str, fix: str) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is missing. {fix}")
    size = path.stat().st_size
    wanted = int(expected.split(":")[0])
    if size < wanted:
        raise UsageError(f"{path} is cut off or replaced: it has {size:,} bytes, not {wanted:,}. {fix}")
    if file_checksum(path) != expected:
        raise UsageError(f"{path} is damaged or replaced: its checksum is not the one it was saved with. {fix}")


class BeforeSave(dict[Path, list[Callable[[], object]]]):
    """What is to be done in a folder when a model is next saved there. A copy is empty: it may hold erased words."""

    def add(self, folder: Path, step: Callable[[], object]) -> None:
        self.setdefault(folder, []).append(step)

    def __reduce__(self) -> tuple[type["BeforeSave"], tuple[()]]:
        return type(self), ()


@dataclass
class Provenance:
    """Where a model has been, by which a save or a push knows whether it would overwrite someone else's edit."""

    origin: str = field(default_factory=partial(secrets.token_hex, 16))
    versions: list[str] = field(default_factory=list)
    places: dict[Place, Manifest] = field(default_factory=dict)  # as this model last left or found each, latest last
    base: JsonObject | None = None  # where an adapter on these weights can load them from
    before_save: BeforeSave = field(default_factory=BeforeSave, repr=False)

    def folders(self) -> list[Path]:
        """Return the folders that it has been in and that are still there, less those of earlier encoders."""
        folders = (place for place in self.places if isinstance(place, Path) and place.is_dir())
        return [folder for folder in folders if EARLIER_ENCODERS not in folder.parts]

    def versions_up_to(self, stamp: str) -> list[str]:
        return [*(version for version in self.versions if version != stamp), stamp][-_MAX_VERSIONS:]

    def visit(self, place: Place, manifest: Manifest, stamp: str) -> None:
        self.places.pop(place, None)
        self.places[place] = manifest
        self.versions = self.versions_up_to(stamp)

    def take_over(self, place: Place, manifest: Manifest, stamp: str) -> None:
        """Become the model that was just loaded from `place`."""
        self.origin = manifest.origin
        self.versions = list(manifest.versions)
        self.visit(place, manifest, stamp)

    def has_changed(self, place: Place, found: Manifest) -> bool:
        """Say whether someone else has written to `place` since this model was there."""
        return place in self.places and self.places[place].checksums != found.checksums

    def descends_from(self, found: Manifest) -> bool:
        """Say whether this model has every edit of the saved one."""
        return found.origin == self.origin and (not found.versions or found.versions[-1] in self.versions)


def card_mark(body: str) -> str:
    """Return the first line of a generated card, whose checksum shows whether anyone has edited the rest."""
    checksum = zlib.crc32(" ".join(body.replace(CARD_IS_OLD, "").split()).encode())
    return f"<!-- Generated on every save, until you edit it. {checksum:08x} -->"
