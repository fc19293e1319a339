"""The record of a job in progress, from which its output can be written again at any time.

It is a TFRecord file that is only appended to, so whatever a kill or a power cut leaves of it is a run of
whole records, and then perhaps a damaged one that is dropped. docs/scoring.md describes the records.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from sigserve.codecs.files import tfrecord
from sigserve.errors import Code, InputError
from sigserve.scoring.columns.categories import Categories
from sigserve.scoring.pieces import Counts, Part, Position
from sigserve.system import files

FORMAT = "sigserve-scoring"
EXTRA_TOPICS = ("recipe", "hooks", "place of rejects")
"""The parts of a job's identity that release 0.1 did not have. Each is empty unless the job uses it."""


def version_for(identity: Mapping[str, str]) -> int:
    """2 keeps a release that knows none of these topics from finishing the job without them."""
    return 2 if any(identity.get(topic) for topic in EXTRA_TOPICS) else 1


class Journal:
    """An open journal. Opening it locks out every other job with the same output."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("ab")
        try:
            files.lock(self._file, wait=False)
        except BlockingIOError as error:
            self._file.close()
            raise InputError(f"Another job is at work in {path.parent}.", Code.ABORTED) from error
        except OSError:
            pass  # a file system without locks

    def header(self) -> dict[str, Any] | None:
        """None if there is nothing to resume."""
        records = self._records()
        first = next(records, None)
        if first is None or next(records, None) is None:
            return None
        try:
            header = json.loads(first)
            is_known = (header["format"], header["version"]) == (FORMAT, version_for(header["identity"]))
        except (ValueError, TypeError, KeyError, AttributeError):
            is_known = False
        if not is_known:
            raise InputError(
                f"{self._path} is from another release of sigserve. Finish the job with that release, "
                "or start again with --overwrite."
            )
        return dict(header)

    def start(self, header: dict[str, Any]) -> None:
        self._file.truncate(0)
        version = version_for(header["identity"])
        self._append(json.dumps({"format": FORMAT, "version": version, **header}).encode())

    def keep_first(self, parts: int) -> None:
        """Drop the parts after these, and any damage."""
        records = itertools.islice(self._records(), 1 + parts)  # the first is the header
        self._file.truncate(sum(len(record) + 16 for record in records))  # a record's frame has 16 bytes

    def add(self, part: Part) -> None:
        rows, rejects = _packed(part.rows), _packed(part.rejects)
        facts = {
            "source": part.end.source,
            "rows": part.end.rows,
            "share": part.share,
            "split": len(rows),
            "categories": list(map(dataclasses.asdict, part.categories or ())),
            "tensorflow": part.is_from_tensorflow,
            "counts": part.counts._asdict(),
        }
        self._append(b"".join([json.dumps(facts).encode(), b"\n", rows, rejects]))

    def parts(self) -> Iterator[Part]:
        for record in itertools.islice(self._records(), 1, None):
            line, _, tables = record.partition(b"\n")
            facts = json.loads(line)
            yield Part(
                _unpacked(tables[: facts["split"]]),
                _unpacked(tables[facts["split"] :]),
                Position(facts["source"], facts["rows"]),
                facts["share"],
                [],
                [Categories(**each) for each in facts["categories"]] if "categories" in facts else None,
                facts.get("tensorflow", False),
                Counts(**facts.get("counts", {})),
            )

    def _append(self, record: bytes) -> None:
        self._file.write(tfrecord.frame(record))
        self._file.flush()

    def _records(self) -> Iterator[bytes]:
        with contextlib.suppress(InputError):  # the journal ends at its first damaged record
            yield from tfrecord.read_records(self._path)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk, which `add` has reported
            self._file.close()

    def delete(self) -> None:
        self.close()
        os.unlink(self._path)


def _packed(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _unpacked(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()
