"""Where a converted file goes, and putting it there whole or not at all."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sigserve.api.convert.job import Job
from sigserve.errors import Code, InputError, ModelError
from sigserve.formats.finding.versions import staging_prefix

_SUFFIXES = (".onnx", ".tflite", ".keras")


def file_path(job: Job) -> Path:
    """In a folder, the file is called `model`, as a server looks for it in a version."""
    suffix = f".{job.to}"
    path = job.output / f"model{suffix}" if job.output_is_folder else job.output
    if path.suffix.lower() in _SUFFIXES and path.suffix.lower() != suffix:
        raise InputError(f"--to is {job.to}, and {path} ends in {path.suffix}. Make the two agree.")
    _require_free(path, job)
    return path


def _require_free(path: Path, job: Job) -> None:
    if not os.path.lexists(path):
        return
    sources = [*job.model.source_files(), job.model.location.archive]
    if os.path.realpath(path) in {os.path.realpath(each) for each in sources if each}:
        raise InputError(
            f"{path} is part of the model itself, which is never changed. Give another --output."
        )
    if not job.force:
        raise ModelError(
            f"{path} exists. Give another --output, or --force to replace it.", Code.ALREADY_EXISTS
        )


@contextlib.contextmanager
def staging_for(path: Path) -> Iterator[Path]:
    """A hidden folder on the same disk as `path`, which is gone afterwards."""
    # Not in a folder that has yet to be made: a server would take an empty version for a broken one.
    nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    try:
        with tempfile.TemporaryDirectory(prefix=staging_prefix(os.getpid()), dir=nearest) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise ModelError(
            f"Cannot write {path}: {error.strerror or error}. Give a place that you can write to."
        ) from error


def publish(staged: Path, path: Path, job: Job) -> None:
    """Move the file `staged` to `path`, after the files that lie beside it."""
    files = sorted(staged.parent.iterdir(), key=lambda file: file == staged)
    for file in files:
        _require_free(path.with_name(file.name), job)
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())
    path.parent.mkdir(parents=True, exist_ok=True)
    for file in files:
        file.replace(path.with_name(file.name))
