"""Holds the settings that a server is started with, and its limits."""

import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path

from ..storage.manifest import COLLECTED, DESK, UPLOADS
from ..storage.reader import file_names
from ..support import JsonObject

TOKEN_VARIABLE = "RETRIEVAL_CLS_TOKEN"
MOST_BODY_BYTES = 5_000_000
MOST_UPLOAD_BYTES = 50_000_000
MOST_TEXTS = 1_000
# Finding a text's words can take two seconds.
MOST_TEXTS_WITH_WORDS = 16


@dataclass(frozen=True)
class Settings:
    model: str
    inbox: str | None = None
    reading: JsonObject = field(default_factory=dict)  # the options that the inbox is read with
    read_only: bool = False
    collect: bool = False
    encoder: str | None = None  # for the trainings that the page starts


def is_unstarted(name: str) -> bool:
    """Say whether this is an empty folder, but for hidden files and what a server leaves there."""
    if not (name and Path(name).is_dir()):
        return False
    return all(file.startswith((".", DESK, COLLECTED, UPLOADS)) for file in file_names(Path(name)))


def token() -> str | None:
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
