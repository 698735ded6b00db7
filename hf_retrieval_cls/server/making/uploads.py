"""Taking a file from a request into the model's folder. Its name gives only the suffix, so it cannot lead elsewhere."""

import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from fastapi import Request

from ...data.sources import SUFFIXES
from ...storage.manifest import UPLOADS
from ...support.errors import UsageError, quote_value

_OUR_FILE = re.compile(rf"{UPLOADS}/[0-9a-f]{{32}}/table\.\w+")


@dataclass
class Upload:
    name: str  # as the person knows it
    file: str  # inside the model's folder
    path: Path
    is_kept: bool = False


@asynccontextmanager
async def received(request: Request, folder: Path, given_name: str) -> AsyncIterator[Upload]:
    """Write the request's body to a new file, which is deleted again unless the caller sets `is_kept`."""
    name = "".join(filter(str.isprintable, re.split(r"[/\\]", given_name)[-1]))
    suffix = Path(name).suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(
            f"{quote_value(name)} is not a kind of file that can be read. Save it as one of: {', '.join(SUFFIXES)}."
        )
    if (folder / UPLOADS).is_symlink():
        raise UsageError(f"{UPLOADS} in the model's folder is a link to another place. Remove that link.")
    file = f"{UPLOADS}/{uuid4().hex}/table{suffix}"
    upload = Upload(name, file, folder / file)
    (folder / UPLOADS).mkdir(exist_ok=True)
    upload.path.parent.mkdir()
    try:
        with upload.path.open("xb") as output:
            async for block in request.stream():
                output.write(block)
        yield upload
    finally:
        if not upload.is_kept:
            discard(folder, file)


def discard(folder: Path, file: str) -> None:
    """Delete an earlier upload. The desk that names it may have come from elsewhere, so the name is checked."""
    if _OUR_FILE.fullmatch(file):
        shutil.rmtree((folder / file).parent, ignore_errors=True)
