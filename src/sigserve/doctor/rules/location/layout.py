"""The model is sound, but not where or how the stock tools look for it."""

from __future__ import annotations

from collections.abc import Iterator

from sigserve.doctor.rule import Examination, Fault, Rule, rule
from sigserve.formats.saved_model import BINARY_NAME, HUB_MODULE, SAVED_MODEL, TEXT_NAME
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
needs_tensorflow = Rule(
    "needs-tensorflow",
    "The model needs TensorFlow, and the installed distribution is sigserve-runtime.\n\n"
    "That takes bundles, TF Lite files and ONNX files. Where the full sigserve is installed, "
    "`sigserve convert MODEL --to bundle --output FOLDER` writes a bundle.",
    (),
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
    expected = TEXT_NAME if model.is_text else BINARY_NAME
    if model.format in (SAVED_MODEL, HUB_MODULE) and model.location.file.name != expected:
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
    if exam.model.format != SAVED_MODEL or location.version is not None or location.archive:
        return
    cause = (
        f"The folder name {quoted([location.folder.absolute().name])} is no version number, "
        "so the stock server would not find it."
    )
    if any(decision.rule == "no-version-dir" for decision in location.decisions):
        yield Fault(cause, "sigserve serves it as version 1.", already_done)
    else:
        yield Fault(
            cause,
            "sigserve serves it as version 1; `sigserve fix` writes the numbered layout.",
            severity="note",
        )


checkpoint_prefix = Rule(
    "checkpoint-prefix",
    "A checkpoint was named by its folder or its graph, and not by its prefix.\n\n"
    "sigserve takes the checkpoint that the `checkpoint` file names, even by a path on another machine.\n"
    "Failing that, it guesses the highest step. Steps of one run, such as `model.ckpt-100` and\n"
    "`model.ckpt-200`, are one model. Checkpoints with other names, or other variables, are several.\n"
    "A graph and a checkpoint that are not named after each other are paired by their variables.\n"
    "Give a prefix, or any file of it, to choose.",
    (
        "not an sstable (bad magic number): perhaps your file is in a different file format",
        "Unsuccessful TensorSliceReader constructor",
    ),
)
