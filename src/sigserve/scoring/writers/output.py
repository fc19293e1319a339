"""The output and the rejects file. They grow in a folder of their own, and move out when complete."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from sigserve.codecs.csv.options import Note
from sigserve.errors import Code, InputError
from sigserve.scoring import urls
from sigserve.scoring.columns import categories
from sigserve.scoring.columns.categories import Categories
from sigserve.scoring.pieces import Counts, Part
from sigserve.scoring.sources import PARTIAL_SUFFIX, Source
from sigserve.scoring.writers import arrow_types, file_writers
from sigserve.scoring.writers.journal import Journal
from sigserve.system import cache
from sigserve.system.object_stores import is_url

log = logging.getLogger("sigserve")
_JOURNAL, _PUBLISHING = "journal", "publishing"
_AGAIN = "Start again with --overwrite."


class _Target:
    """One file to write. If later rows need wider types than earlier ones, it is written again."""

    def __init__(self, name: str, draft: Path) -> None:
        self.name, self.draft = name, draft
        self.schema: pa.Schema = None
        self.rows = 0
        self.writer: file_writers.Writer | None = None

    def exists(self) -> bool:
        return urls.exists(self.name) if is_url(self.name) else os.path.lexists(self.name)

    def widen(self, batch: pa.RecordBatch) -> bool:
        """Whether the batch changed the schema. One without rows counts only until there are some."""
        before = self.schema
        if len(batch) or before is None:
            self.schema = arrow_types.common_schema(before, batch.schema) if self.rows else batch.schema
        self.rows += len(batch)
        return before is None or not before.equals(self.schema)

    def forget(self) -> None:
        self.close()
        self.schema, self.rows = None, 0

    def restart(self, kept: int) -> None:
        self.close()
        self.writer = file_writers.open_writer(self.draft, self.name, kept)

    def write(self, batch: pa.RecordBatch) -> None:
        if self.writer and len(batch):
            self.writer.write(arrow_types.conform(batch, self.schema))
        elif self.writer and not self.rows:  # so that a file without rows has its header
            self.writer.write(pa.record_batch([pa.nulls(0, kind) for kind in self.schema.types], self.schema))

    def close(self) -> None:
        writer, self.writer = self.writer, None
        if writer:
            writer.close()

    def publish(self) -> None:
        if is_url(self.name):
            urls.upload(self.draft, self.name)
            return
        arriving = Path(self.name + PARTIAL_SUFFIX + "~")  # on the target's own file system
        try:
            if self.draft.stat().st_dev != arriving.parent.stat().st_dev:
                self.draft = Path(shutil.copyfile(self.draft, arriving))
            with self.draft.open("rb+") as file:
                os.fsync(file.fileno())
            self.draft.replace(self.name)
        finally:
            arriving.unlink(missing_ok=True)

    def remove(self) -> None:
        if is_url(self.name):
            urls.delete(self.name)
        else:
            Path(self.name).unlink(missing_ok=True)


class Output:
    """The files of one job, and the journal from which they are written."""

    def __init__(
        self, name: str, rejects: str, *, resume: bool, overwrite: bool, keeps_rejects: bool
    ) -> None:
        self.lists_rejects = bool(rejects) or not keeps_rejects
        """Whether rejects get a file of their own."""
        self._resume, self._overwrite = resume, overwrite
        name = os.path.expanduser(name.removeprefix("file://"))
        rejects = os.path.expanduser(rejects or f"{file_writers.stem(name, '--output')}.rejects.csv")
        # These refuse an extension that names no format.
        file_writers.stem(name, "--output")
        file_writers.stem(rejects, "--rejects")
        if _address(name) == _address(rejects):
            raise InputError("--output and --rejects name the same file.")
        self._key = "scoring-" + hashlib.sha256(os.fsencode(_address(name))).hexdigest()[:32]
        self._folder = (cache.folder() / self._key) if is_url(name) else Path(name + PARTIAL_SUFFIX)
        self._rows = _Target(name, self._folder / "rows.draft")
        self._rejects = _Target(rejects, self._folder / "rejects.draft")
        self.name, self.rejects_name = name, rejects
        self._kept = 0
        self._identity: Mapping[str, str] = {}
        self._header: dict[str, Any] | None = None
        self.last: Part | None = None
        """The part that a resumed job had come to."""
        self.categories: list[Categories] = []
        """The totals so far."""
        self.special = Counts()

    @property
    def counts(self) -> tuple[int, int]:
        """The rows scored and rejected so far."""
        unscored = self.special.without_window + self.special.rejected_in_place
        return self._rows.rows - unscored, self._rejects.rows

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Refuse early what cannot be written, and keep other jobs away."""
        for target in (self._rows, self._rejects):
            if os.path.exists(target.name) and not os.path.isfile(target.name):
                raise InputError(f"{target.name} is not a plain file. Name a file to write.")
        with self._reporting_errors():
            self._folder.mkdir(parents=True, exist_ok=True)
            if not is_url(self.rejects_name):
                Path(self.rejects_name).parent.mkdir(parents=True, exist_ok=True)
            self._journal = Journal(self._folder / _JOURNAL)
        try:
            self._header = None if self._overwrite and not self._resume else self._journal.header()
            if self._header and not self._resume:
                raise InputError(
                    f"{self._folder} holds a job that did not finish. Finish it with --resume. {_AGAIN}",
                    Code.ALREADY_EXISTS,
                )
            if not (self._resume and not self._header and self._receipt()):
                self._require_free()
            yield
        finally:
            with contextlib.suppress(OSError):
                self._rows.close()
                self._rejects.close()
            self._journal.close()
            with contextlib.suppress(OSError, InputError):
                if not (self._folder / _JOURNAL).exists() or self._journal.header() is None:
                    self._clear()

    def _require_free(self) -> None:
        was_allowed = self._header and (self._header["overwrite"] or (self._folder / _PUBLISHING).exists())
        if self._overwrite or was_allowed:
            return
        for target in (self._rows, self._rejects):
            if target.exists():
                message = f"{target.name} exists. Pass --overwrite to replace it."
                raise InputError(message, Code.ALREADY_EXISTS)

    def require_apart_from(self, sources: Sequence[Source]) -> None:
        own = {_address(self.name), _address(self.rejects_name)}
        names = {os.path.basename(name) for name in own}
        for file in (file for source in sources for file in source.files):
            # Resolving every path of a large input would be slow, so the names are compared first.
            may_be_own = len(sources) == 1 or os.path.basename(file.address) in names
            if may_be_own and _address(file.address) in own:
                raise InputError(f"{file.name} is both an input and an output. Write elsewhere.")

    def earlier(self, topic: str) -> str:
        """A part of the identity of the job that is resumed. Empty if there is none."""
        earlier = self._header or (self._receipt() if self._resume and not self._overwrite else None)
        return str(earlier["identity"].get(topic, "")) if earlier else ""

    def begin(self, identity: Mapping[str, str], kept: int) -> bool:
        """Start, or accept the journal for `rewind`. False if the same job has already finished."""
        self._identity, self._kept = identity, kept
        receipt = self._receipt() if self._resume and not self._header else None
        if receipt and self._overwrite and receipt["identity"] != identity:
            receipt = None
        if earlier := self._header or receipt:
            changed = [topic for topic in identity if earlier["identity"].get(topic, "") != identity[topic]]
            if self._header and changed == ["recipe"] and "recipe" not in earlier["identity"]:
                log.warning("%s was begun without the recipe, so all rows are scored again.", self.name)
                self._overwrite = self._overwrite or self._header["overwrite"]
                self._header = None
            elif changed:
                raise InputError(
                    f"--resume: the {changed[0]} changed since {self.name} was begun. {_AGAIN}",
                    Code.FAILED_PRECONDITION,
                )
        if receipt:
            self.special = Counts(**receipt.get("special", {}))
            self._rows.rows, self._rejects.rows = receipt["counts"]
            self.categories = [Categories(**each) for each in receipt.get("categories", ())]
            return False
        if not self._header:
            with self._reporting_errors():
                (self._folder / _PUBLISHING).unlink(missing_ok=True)
                self._journal.start({"identity": identity, "overwrite": self._overwrite})
        return True

    def rewind(self, is_valid: Callable[[Part], bool]) -> int:
        """Keep the journal's parts up to the first that is not valid. Returns how many rows are dropped."""
        kept = dropped = 0
        is_dropping = False
        with self._reporting_errors():
            self._rows.forget()
            self._rejects.forget()
            self.last, self.categories, self.special = None, [], Counts()
            for part in self._journal.parts():
                is_dropping = is_dropping or not is_valid(part)
                if is_dropping:
                    dropped += part.size
                else:
                    self._count(part)
                    self.last = part
                    kept += 1
            self._journal.keep_first(kept)
            if kept:
                self._rewrite()
        return dropped

    def _count(self, part: Part) -> bool:
        """Whether the part widens a type, so that the drafts must be written again."""
        self.special = self.special.plus(part.counts)
        self.categories = categories.combined([*self.categories, *(part.categories or ())])
        return self._rows.widen(part.rows) | self._rejects.widen(part.rejects)  # not `or`: both must count

    def add(self, part: Part) -> None:
        with self._reporting_errors():
            self._journal.add(part)
            if self._count(part):
                self._rewrite()
            else:
                self._write(part)

    def _rewrite(self) -> None:
        self._rows.restart(self._kept)
        self._rejects.restart(len(self._rejects.schema))
        for part in self._journal.parts():
            self._write(part)

    def _write(self, part: Part) -> None:
        self._rows.write(part.rows)
        self._rejects.write(part.rejects)

    def finish(self) -> list[Note]:
        is_marked = self._rows.writer is not None and self._rows.writer.has_marked_text
        with self._reporting_errors():
            self._rows.close()
            self._rejects.close()
            self._require_free()
            (self._folder / _PUBLISHING).touch()
            if self._rejects.rows and self.lists_rejects:
                self._rejects.publish()
            else:
                self._rejects.remove()  # an earlier job's
            self._rows.publish()
            receipt = {
                "identity": self._identity,
                "counts": [self._rows.rows, self._rejects.rows],
                "special": self.special._asdict(),
                "file": self._stamp(),
                "categories": list(map(dataclasses.asdict, self.categories)),
            }
            cache.write(f"{self._key}.json", json.dumps(receipt).encode())
            self._journal.delete()
        text = (
            f"{self.name}: text that starts with =, +, - or @ has a ' before it, so that no spreadsheet "
            "takes it for a formula. Parquet and JSON Lines keep it as it is."
        )
        return [Note("formula", text)] if is_marked else []

    def _clear(self) -> None:
        for name in (_JOURNAL, _PUBLISHING, "rows.draft", "rejects.draft"):
            (self._folder / name).unlink(missing_ok=True)
        for scratch in self._folder.glob("*.scratch"):  # a workbook's, after a kill
            shutil.rmtree(scratch)
        self._folder.rmdir()

    def _stamp(self) -> list[Any]:
        if is_url(self.name):
            return urls.stamp(self.name)
        status = os.stat(self.name)
        return [status.st_size, status.st_mtime_ns]

    def _receipt(self) -> dict[str, Any] | None:
        """What is known of the job that wrote the output, since a kill can also come just after the end."""
        stored = cache.read(f"{self._key}.json")
        receipt = json.loads(stored) if stored and self._rows.exists() else None
        return receipt if receipt and receipt["file"] == self._stamp() else None

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = " Put that right, and go on with --resume." if self._rows.rows else ""
            raise InputError(
                f"{self.name} cannot be written: {error.strerror or error}.{advice}", Code.UNAVAILABLE
            ) from error


def _address(name: str) -> str:
    return name if is_url(name) else os.path.realpath(name)
