"""Which versions of a model are on disk."""

from __future__ import annotations

import logging
import os
from itertools import islice
from pathlib import Path

from sigserve.errors import UnreadableModel
from sigserve.formats.folder import Folder
from sigserve.formats.locate import locate
from sigserve.formats.server_config import ModelConfig
from sigserve.formats.versions import list_versions
from sigserve.model.model import version_number
from sigserve.text import quoted

log = logging.getLogger("sigserve")
_MOST_WATCHED_FILES = 10_000

Fingerprint = frozenset[tuple[str, int, int]]


class Source:
    def __init__(self, config: ModelConfig, is_drop_in: bool) -> None:
        self.config, self._is_drop_in = config, is_drop_in
        self._has_seen_versions = False
        self._sole_version: int | None = None
        self._complaint = ""

    def wanted(self) -> dict[int, Path] | None:
        """The versions that should be loaded; None if the base path cannot be read, which changes nothing."""
        name, base, policy = self.config.name, self.config.base_path, self.config.policy
        try:
            on_disk = {} if base.is_file() else list_versions(base)
            self._has_seen_versions |= bool(on_disk)
            on_disk = on_disk or self._unversioned()
            listed = sorted(os.listdir(base)) if not on_disk and base.is_dir() else []
        except OSError as error:
            self._complain(
                f"Could not find base path {base} for servable {name} with error NOT_FOUND: {error.strerror}"
            )
            return None
        wanted = policy.wanted(on_disk)
        if not on_disk:
            advice = (
                f" It holds {quoted(listed)}. `sigserve serve {base}` takes any layout."
                if listed
                else " It is empty."
            )
            self._complain(
                f"No versions of servable {name} found under base path {base}. "
                f"Did you forget to name your leaf directory as a number (eg. '/1/')?{advice}"
            )
        elif absent := sorted((policy.specific or set()) - wanted):
            self._complain(
                f"Version {absent[0]} of servable {name}, which was requested to be served as a "
                "'specific' version, was not found in the file system"
            )
        else:
            self._complaint = ""
        return {number: on_disk[number] for number in wanted}

    def _unversioned(self) -> dict[int, Path]:
        """A base path that is itself a model is served as its one version."""
        base = self.config.base_path
        if self._has_seen_versions:
            return {}
        # Under the stock command line, a folder with another name may be a version that is still being
        # copied.
        if self._sole_version is None and (
            base.is_file() or not self._is_drop_in or Folder(base, base).models()
        ):
            try:
                self._sole_version = version_number(base.name) if self._is_drop_in else locate(base).version
            except UnreadableModel:
                return {}
            self._sole_version = 1 if self._sole_version is None else self._sole_version
            if self._is_drop_in:
                log.warning(
                    "The base path %s is itself a model, so it is served as version %d.",
                    base,
                    self._sole_version,
                )
        return {} if self._sole_version is None else {self._sole_version: base}

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            log.warning("%s", text)
        self._complaint = text


def fingerprint(path: Path) -> Fingerprint:
    """Something that changes when the files of a version do."""
    found = set()
    files = (
        [path]
        if path.is_file()
        else (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    )
    for file in islice(files, _MOST_WATCHED_FILES):
        try:
            status = file.stat()
        except OSError:
            continue
        found.add((str(file), status.st_size, status.st_mtime_ns))
    return frozenset(found)
