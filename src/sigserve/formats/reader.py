"""What a format must provide, to be found and read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from sigserve.errors import UnreadableModel
from sigserve.formats.finding.sniff import File
from sigserve.model.format import Format
from sigserve.model.model import Location, Model

if TYPE_CHECKING:
    from sigserve.formats.finding.folder import Folder


class Reader(ABC):
    """Recognises and reads one format. A model that is one file needs only `recognise` and `read`.

    Every command imports every reader, so a reader imports slow libraries, NumPy included, inside `read`.
    """

    formats: tuple[Format, ...]
    """Those of the models that `read` returns."""
    suffixes: tuple[str, ...] = ()
    """A failed download has no content to go by, so these endings get it reported and not overlooked."""
    export_names: tuple[str, ...] = ()
    """A folder that has a file of such a name is that one model, whatever else it holds."""
    part_names: tuple[str, ...] = ()
    """Files that lie beside such an export, and are no models themselves."""
    part_folders: tuple[str, ...] = ()
    """Folders of such an export whose files would otherwise pass for models."""

    @abstractmethod
    def recognise(self, file: File) -> str | None:
        """Complete the sentence "The file is ...", or return None if it is not in this format.

        This is asked of every file in a folder, so it must be quick, and must not raise for any content.
        """

    @abstractmethod
    def read(self, location: Location, tags: Collection[str] | None) -> Model:
        """Read a file that was recognised. `tags` are those of `--tags`.

        Raise UnreadableModel only if there is no model to be had; every other fault is the doctor's.
        """

    def find(self, folder: Folder) -> list[Location]:
        """The models of this format that lie directly in `folder`."""
        return [self.location(folder, name) for name in folder.recognised_by(self)]

    def location(self, folder: Folder, name: str, is_given: bool = False) -> Location:
        """The model in the recognised file `name`. `is_given` says that the user named this very file."""
        return Location(folder.given, folder.path / name)

    def find_by_part(self, folder: Folder, name: str) -> Location | Path | None:
        """The model that the user means by `name`, or a folder to search for it.

        No reader recognised a file of that name, and there may be none.
        """
        return None

    def find_remains(self, folder: Folder) -> list[Location]:
        """What is left of models that have lost their main file. Asked only if the folder has no model."""
        return []

    def choose(self, folder: Folder, models: list[Location]) -> Location | None:
        """The one that is meant among several models of a folder, if its files say so."""
        return None

    def why_unreadable(self, location: Location) -> UnreadableModel | None:
        """The error for a file that no reader recognised, if this format knows more about it."""
        return None
