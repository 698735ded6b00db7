"""The files of a saved model, whether it is a folder or a Hub repository."""

import json
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from ..storage.atomic import locked_for_reading
from ..storage.manifest import CONFIG, MANIFEST, RESTORE, Manifest, Place, read_manifest
from ..storage.writer import folder_manifest
from ..support.errors import UsageError
from ..support.formats import JsonObject

# How to reach the Hub, as opposed to where in one repository to look.
ACCESS_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")


class Source:
    def __init__(self, name: str | os.PathLike[str], options: Mapping[str, Any], first_file: str = CONFIG) -> None:
        self.name = str(name)
        self.access = {key: options[key] for key in ACCESS_OPTIONS if options.get(key) is not None}
        self.subfolder = options.get("subfolder") or ""
        self.revision = options.get("revision") or "main"
        folder = Path(self.name, self.subfolder)
        self.folder = folder if folder.is_dir() else None
        self.commit: str | None = None
        if self.folder is None:
            # The cache keeps a file under its commit. All other files must come from the same one.
            self.commit = self.file(first_file).parents[len(Path(self.subfolder).parts)].name

    @property
    def options(self) -> dict[str, Any]:
        """For transformers' loaders."""
        return {**self.access, "subfolder": self.subfolder, "revision": self.commit or self.revision}

    @property
    def place(self) -> Place:
        return self.folder.resolve() if self.folder else (self.name, str(self.revision))

    def locked(self) -> AbstractContextManager[None]:
        return locked_for_reading(self.folder) if self.folder else nullcontext()

    def file(self, name: str) -> Path:
        if Path(name).name != name:
            raise UsageError(f"{self.name} lists the file {name!r}, which is outside it. {RESTORE}")
        if self.folder is not None:
            return self.folder / name
        try:
            return Path(cached_file(self.name, name, **self.options))
        except OSError as error:
            raise UsageError(f"Cannot get {name} of {self.name!r}: {str(error).splitlines()[0]}") from error

    def has(self, name: str) -> bool:
        try:
            return self.file(name).is_file()
        except UsageError:
            return False

    def config(self) -> JsonObject:
        path = self.file(CONFIG)
        try:
            values = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} is missing or damaged. {RESTORE}") from error
        if not isinstance(values, dict) or "format_version" not in values:
            raise UsageError(
                f"{self.name!r} is not a retrieval classifier. To start from an encoder, use `from_encoder`."
            )
        if "runtime" in values:
            raise UsageError(f"{self.name!r} is an exported model, which has no torch weights. Open it with `load`.")
        return values

    def manifest(self) -> Manifest:
        found = folder_manifest(self.folder) if self.folder else read_manifest(self.name, (CONFIG, MANIFEST), self.file)
        if found is None:
            raise UsageError(f"{self.file(MANIFEST)} is missing. {RESTORE}")
        return found
