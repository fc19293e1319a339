"""The model is sound, but not where or how the stock tools look for it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from sigserve.doctor.rule import Examination, Fault, Rule, rule
from sigserve.formats.folder import SAVED_MODEL_NAMES, Folder
from sigserve.model.model import Format, version_number
from sigserve.text import quoted


def already_done() -> None:
    """The repair of a fault that reading the model has overcome."""


remote_fs = Rule(
    "remote-fs",
    "The path is a URL of an object store.\n\nThe servers read S3 and GCS, and the other commands local "
    "files. "
    "Copy whole version folders here, or mount the store.",
    ("File system scheme X not implemented",),
)
server_config = Rule(
    "server-config",
    "A model server's configuration file has a mistake.\n\n"
    "`sigserve check` takes such a file. It tests every base path, version and label, "
    "and then checks each model.",
    (
        "Request to assign label to version X which is not currently available for inference",
        "Illegal setting neither ModelServerConfig::model_type (deprecated) nor "
        "ModelServerConfig::model_platform",
        "to have an absolute path or URI",
        "Error parsing text-format tensorflow.serving.ModelServerConfig",
    ),
)


@rule(
    "archive-or-nested",
    "SavedModel file does not exist at: X",
    "no SavedModel bundles found!",
    "No versions of servable X found under base path",
)
def archive_or_nested(exam: Examination) -> Iterator[Fault]:
    """The model is inside an archive, or some folders below the path that was given.

    sigserve looks three levels down, and unpacks zip and tar archives to a temporary folder.
    It leaves out links, and refuses members that would land outside that folder.
    """
    location = exam.model.location
    if location.archive:
        yield Fault(
            f"The model is packed in {location.archive}, as {location.member}.",
            "sigserve reads it from there.",
            already_done,
        )
        return
    top = location.folder.parent if location.version is not None else location.folder
    if location.given in top.parents:
        yield Fault(
            f"The model is further down, in {location.folder}.",
            "sigserve uses that.",
            already_done,
            severity="note",
        )


@rule(
    "wrong-path",
    "SavedModel file does not exist at: X",
    "Could not find base path X for servable",
    "Specified file path does not appear to contain a",
    "Error parsing message",
)
def wrong_path(exam: Examination) -> Iterator[Fault]:
    """The path leads to no model, or a file's name belies its content.

    sigserve tells formats apart by content. Given any file of a model, it finds the rest.
    Where a folder holds several models it lists them, and does not pick one.
    """
    model = exam.model
    expected = SAVED_MODEL_NAMES[model.is_text]
    if model.format in (Format.SAVED_MODEL, Format.HUB_MODULE) and model.location.file.name != expected:
        form = "text" if model.is_text else "binary"
        cause = (
            f"{model.location.file} is a SavedModel in {form} form, which the stock tools read only as "
            f"{expected}."
        )
        yield Fault(cause, "sigserve reads it by its content.", already_done)


@rule(
    "no-version-dir",
    "No versions of servable X found under base path",
    "Did you forget to name your leaf directory as a number",
)
def no_version_dir(exam: Examination) -> Iterator[Fault]:
    """The model is not in a folder whose name is a version number.

    The stock server takes a base path, and loads only its children with names such as `1`. sigserve serves a
    model found anywhere else as version 1. Of siblings such as `v1` and `v2` it takes the highest.
    """
    location = exam.model.location
    if exam.model.format is not Format.SAVED_MODEL or location.version is not None or location.archive:
        return
    siblings = (
        Folder(location.given, location.given).subfolders if location.given == location.folder.parent else []
    )
    others = [
        name
        for name in siblings
        if name != location.folder.name and Folder(location.given / name, location.given).exported_model()
    ]
    cause = (
        f"The folder name {quoted([location.folder.absolute().name])} is no version number, "
        "so the stock server would not find it."
    )
    if others and all(version_number(name) is None for name in others):
        remedy = (
            "sigserve takes the one with the highest number in its name. "
            "Give a folder's own path to choose another."
        )
        yield Fault(cause, remedy, already_done, guess=True, alternatives=others)
    else:
        yield Fault(
            cause,
            "sigserve serves it as version 1; `sigserve fix` writes the numbered layout.",
            severity="note",
        )


@rule(
    "checkpoint-prefix",
    "not an sstable (bad magic number): perhaps your file is in a different file format",
    "Unsuccessful TensorSliceReader constructor",
)
def checkpoint_prefix(exam: Examination) -> Iterator[Fault]:
    """A checkpoint was named by one of its files or by its folder, and not by its prefix.

    sigserve takes the checkpoint that the `checkpoint` file names, even by a path on another machine.
    Failing that, it takes the highest step. Give a prefix, or any file of it, to choose another.
    """
    location = exam.model.location
    if exam.model.format is not Format.CHECKPOINT or location.checkpoint in (None, str(location.given)):
        return
    folder = Folder(location.folder, location.given)
    chosen = (location.checkpoint or "").rpartition("/")[2]
    others = [prefix for prefix in folder.prefixes if prefix != chosen]
    named = location.given.is_file() and Path(location.given).name.startswith(chosen) and not location.archive
    guess = bool(others) and not named and folder.recorded_prefix != chosen
    recorded = 'the one that the file "checkpoint" names' if others else "the only one"
    why = "the highest step" if guess else "the one that was named" if named else recorded
    yield Fault(
        f"The weights are those of the checkpoint {quoted([chosen])}, {why}.",
        "Give another checkpoint's prefix to use that." if others else "",
        already_done,
        guess=guess,
        severity="note",
        alternatives=others[-8:],
    )
