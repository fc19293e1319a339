"""Read whatever is at a location into a `Model`."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from pathlib import Path

from sigserve.errors import Code, UnreadableModel
from sigserve.formats import registry
from sigserve.formats.finding.locate import unreadable_path
from sigserve.formats.finding.sniff import Content, lfs_size, sniff
from sigserve.formats.proto_file import COPY_AGAIN
from sigserve.model.model import Location, Model
from sigserve.system import installation
from sigserve.text import count


def read_model(location: Location, tags: Collection[str] | None = None) -> Model:
    """Raises UnreadableModel only if there is no graph to be had; every other fault is the doctor's."""
    try:
        reader = registry.identify(location.file).reader if location.file.exists() else None
        if reader is None:
            raise _why_unreadable(location)
        if not installation.has_tensorflow() and not any(each.engine for each in reader.formats):
            raise _needs_tensorflow(location)
        model = reader.read(location, tags)
    except OSError as error:
        raise unreadable_path(error, location.file) from error
    except UnreadableModel as error:
        cause = location.in_user_terms(error.cause)
        raise UnreadableModel(error.rule, cause, error.remedy, error.code) from error
    for decision in location.decisions:
        # A frozen graph reads none of the checkpoints that may lie beside it.
        if model.checkpoint or model.needs_build or decision.rule != "checkpoint-prefix":
            model.decisions.append(decision)
    return model


def _needs_tensorflow(location: Location) -> UnreadableModel:
    command = ["sigserve", "convert", str(location.given), "--to", "bundle", "--output", "converted"]
    cause = f"{location} needs TensorFlow, which sigserve-runtime does not have."
    remedy = f"Where the full sigserve is installed, run `{shlex.join(command)}`. Then give that folder here."
    return UnreadableModel("needs-tensorflow", cause, remedy, Code.FAILED_PRECONDITION)


def _why_unreadable(location: Location) -> UnreadableModel:
    file = location.file
    if (size := lfs_size(file)) is not None:
        cause = f"{file} is a Git LFS pointer to a file of {count(size, 'byte')}."
        remedy = "Run `git lfs pull` in the repository that it came from."
        return UnreadableModel("lfs-pointer", cause, remedy)
    for reader in registry.readers():
        if error := reader.why_unreadable(location):
            return error
    return _not_a_model(file)


def _not_a_model(file: Path) -> UnreadableModel:
    content = sniff(file)
    if content is Content.WEB_PAGE:
        cause = f"{file} is a web page, saved in place of the download."
        return UnreadableModel("damaged-file", cause, "Download the raw file, not the page that shows it.")
    if content is Content.EMPTY:
        return UnreadableModel("damaged-file", f"{file} is {content}.", COPY_AGAIN)
    if content is Content.UNKNOWN and file.name in registry.export_names():
        cause = f"{file} is {content}: it is cut short or damaged."
        return UnreadableModel("damaged-file", cause, COPY_AGAIN)
    remedy = (
        "Give a TensorFlow model: a SavedModel, a SessionBundle, a frozen graph, a checkpoint or a Keras "
        "file."
    )
    return UnreadableModel("wrong-path", f"{file} is {content}.", remedy, Code.INVALID_ARGUMENT)
