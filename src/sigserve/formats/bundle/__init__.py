"""The bundle that `convert --to bundle` writes: converted models, with all that is needed to serve them.

`manifest` is the stored description, `checksums` guards the files, and `model` reads and writes both.
`engines.bundle` makes and runs bundles, and docs/runtime.md documents the layout.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from sigserve.errors import UnreadableModel
from sigserve.formats.finding.sniff import File
from sigserve.formats.reader import Reader
from sigserve.model.format import Format
from sigserve.model.model import Location, Model

if TYPE_CHECKING:
    from sigserve.formats.finding.folder import Folder

BUNDLE = Format(
    name="bundle",
    title="sigserve bundle",
    engine="onnxruntime",
    runner="sigserve.engines.bundle.runner:BundleRunner",
    is_sealed=True,
)
MANIFEST = "sigserve_bundle.json"
SIGNATURES = "signatures.pb"
CHECKSUMS = "checksums.sha256"
VERSION_KEY = "sigserve_bundle"
COPY_WHOLE = "Copy the whole folder again, or convert the model again."


class BundleReader(Reader):
    """Reads a folder by its manifest."""

    formats = (BUNDLE,)
    export_names = (MANIFEST,)
    part_folders = ("models", "samples")

    def recognise(self, file: File) -> str | None:
        is_manifest = file.path.name == MANIFEST and f'"{VERSION_KEY}"' in file.text
        return "the manifest of a sigserve bundle" if is_manifest else None

    def read(self, location: Location, tags: Collection[str] | None) -> Model:
        from sigserve.formats.bundle.model import read_bundle

        return read_bundle(location)

    def find(self, folder: Folder) -> list[Location]:
        """A bundle that has lost its manifest is found too, or the files in it would pass for models."""
        is_bundle = MANIFEST in folder.files or {SIGNATURES, CHECKSUMS} <= set(folder.files)
        return [Location(folder.given, folder.path / MANIFEST)] if is_bundle else []

    def choose(self, folder: Folder, models: list[Location]) -> Location | None:
        return next((each for each in models if each.file.name == MANIFEST), None)

    def why_unreadable(self, location: Location) -> UnreadableModel | None:
        if location.file.name != MANIFEST:
            return None
        fault = "is damaged" if location.file.exists() else "is missing"
        return UnreadableModel("damaged-file", f"{location.file} {fault}.", COPY_WHOLE)
