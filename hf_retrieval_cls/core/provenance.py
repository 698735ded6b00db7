"""Where a model has been, by which a save or a push knows whether it would overwrite someone else's edit."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

from .formats import JsonObject
from .manifest import Manifest

_MAX_VERSIONS = 1_000
# A folder, or a Hub repository with its branch.
Place = Path | tuple[str, str]


@dataclass
class Provenance:
    origin: str = field(default_factory=lambda: uuid.uuid4().hex)
    versions: list[str] = field(default_factory=list)
    places: dict[Place, Manifest] = field(default_factory=dict)  # as this model last left or found each, latest last
    base: JsonObject | None = None  # where an adapter on these weights can load them from

    def versions_up_to(self, stamp: str) -> list[str]:
        return [*(version for version in self.versions if version != stamp), stamp][-_MAX_VERSIONS:]

    def visit(self, place: Place, manifest: Manifest, stamp: str) -> None:
        self.places.pop(place, None)
        self.places[place] = manifest
        self.versions = self.versions_up_to(stamp)

    def take_over(self, place: Place, manifest: Manifest, stamp: str) -> None:
        """After loading from there."""
        self.origin, self.versions = manifest.origin, list(manifest.versions)
        self.visit(place, manifest, stamp)

    def has_changed(self, place: Place, found: Manifest) -> bool:
        """Whether someone else has written to `place` since this model was there."""
        return place in self.places and self.places[place].checksums != found.checksums

    def descends_from(self, found: Manifest) -> bool:
        """Whether this model has every edit of the saved one."""
        return found.origin == self.origin and (not found.versions or found.versions[-1] in self.versions)
