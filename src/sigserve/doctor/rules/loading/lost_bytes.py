"""Files that are missing, damaged, or only Git LFS pointers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from sigserve.doctor.rule import Examination, Fault, rule, top_level
from sigserve.doctor.rules.loading.unrestored_variables import variables_restored_from
from sigserve.formats.finding import sniff
from sigserve.model.model import Damage, Model
from sigserve.model.restoring import Binding, keys_read, needed_bindings, restore_only, restored_variables
from sigserve.text import count, quoted

_PULL = "Run `git lfs pull` in the repository that it came from."


@rule(
    "lfs-pointer",
    "Error parsing message",
    "file signature not found",
    "Can't parse X as binary proto",
    "file is too short to be an sstable",
)
def lfs_pointer(exam: Examination) -> Iterator[Fault]:
    """A file is a short text stub, because the repository was cloned without Git LFS.

    sigserve checks the graph, the weights and the assets, and names each stub. `git lfs pull` fetches the
    real files.
    """
    yield from _faults(exam, "lfs-pointer", _PULL, "git lfs pull")
    for asset in exam.model.assets:
        if (size := sniff.lfs_size(asset.path)) is not None:
            yield Fault(
                f"{asset.path} is a Git LFS pointer to a file of {count(size, 'byte')}.",
                _PULL,
                needs="git lfs pull",
                stock_error="",
            )


@rule(
    "half-copied",
    "No such file or directory",
    "Attempting to use uninitialized value",
    "Container localhost does not exist",
    "The specified SavedModel has no variables; no checkpoints were restored",
    "contains neither 'saved_model.pb' nor 'saved_model.pbtxt'",
)
def half_copied(exam: Examination) -> Iterator[Fault]:
    """Some of the model's files are missing.

    With no `variables.index`, the stock server reports the version as available and fails each request.
    sigserve refuses to load it, so a running server keeps the previous version. If a missing shard holds
    nothing that the outputs need, sigserve loads the model without it.
    """
    model = exam.model
    if model.checkpoint is None and (lost := sorted(restored_variables(model).keys() & exam.needed())):
        if model.location.file.name.startswith("saved_model"):
            found = f"{model.location.folder / 'variables/variables.index'} is missing"
        else:
            found = f"There is no checkpoint next to {model.location.file}"
        yield Fault(
            f"{found}, so the values of {count(len(lost), 'variable')} are lost: {quoted(lost, 3)}.",
            "Copy the whole folder again.",
            stock_error="Attempting to use uninitialized value X",
            nodes=top_level(lost),
        )
    yield from _faults(exam, "half-copied", "Copy the whole folder again.")


@rule(
    "damaged-file",
    "Error parsing message",
    "Checksum does not match: stored X vs. calculated on the restored bytes",
    "file is too short to be an sstable",
    "Read less bytes than requested",
    "Truncated message",
    "truncated file: eof =",
)
def damaged_file(exam: Examination) -> Iterator[Fault]:
    """A file is truncated or corrupt, or is a web page that was saved in its place.

    sigserve verifies the checksum of each tensor, and names those that are lost.
    If no output needs them, as with optimizer slots, it restores only the rest.
    """
    yield from _faults(exam, "damaged-file", "Copy or download it again, in binary mode.")


def _faults(exam: Examination, rule_name: str, remedy: str, needs: str = "") -> Iterator[Fault]:
    model = exam.model
    if model.checkpoint is None:
        return
    every = [*model.checkpoint.damage, *exam.survey.damage]
    own = [damage for damage in every if damage.rule == rule_name]
    if not own:
        return
    bindings = needed_bindings(model) if model.signatures else None
    needed = keys_read(model) if bindings is None else {binding.key for binding in bindings.values()}
    for damage in own:
        fault = Fault(f"{damage.file} {damage.description}.", remedy)
        if lost := set(damage.tensors):
            fault.cause += (
                f" It holds {count(len(damage.tensors), 'lost tensor')}: {quoted(damage.tensors, 5)}."
            )
            fault.nodes = top_level(variables_restored_from(model, lost))
        if "checksums" in fault.cause:
            fault.stock_error = "Checksum does not match: stored X vs. calculated on the restored bytes X"
        suspect = lost or needed  # damage that lists no tensors may have hit any of them
        if bindings is None or not needed.isdisjoint(suspect):
            fault.needs = needs
        else:
            fault.remedy = "No output needs what is lost, so sigserve restores only the rest."
            fault.repair = partial(_skip_lost, model, damage, bindings)
        yield fault


def _skip_lost(model: Model, damage: Damage, bindings: dict[str, Binding]) -> None:
    restore_only(model, bindings)
    model.meta_graph.ClearField("object_graph_def")
    if model.checkpoint:
        model.checkpoint.lost.update(damage.tensors or model.checkpoint.tensors or [""])
