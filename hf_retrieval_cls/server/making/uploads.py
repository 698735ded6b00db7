"""Taking a file from a request into the model's folder. Its name gives only the suffix, so it cannot lead elsewhere."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from fastapi import Request

from ...data.sources import SUFFIXES
from ...data.uploads import Place
from ...support.errors import UsageError, quote_value


@dataclass
class Upload:
    name: str  # as the person knows it
    place: Place
    is_kept: bool = False

    @property
    def path(self) -> Path:
        return self.place.path


@asynccontextmanager
async def received(request: Request, folder: Path, given_name: str) -> AsyncIterator[Upload]:
    """Write the request's body to a new file, which is deleted again unless the caller takes over its place."""
    name = "".join(filter(str.isprintable, re.split(r"[/\\]", given_name)[-1]))
    suffix = Path(name).suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(
            f"{quote_value(name)} is not a kind of file that can be read. Save it as one of: {', '.join(SUFFIXES)}."
        )
    upload = Upload(name, Place(folder, suffix))
    try:
        with upload.path.open("xb") as output:
            async for block in request.stream():
                output.write(block)
        yield upload
    finally:
        if not upload.is_kept:
            upload.place.discard()
