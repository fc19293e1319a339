"""Read the index of a V1 or V2 checkpoint, without TensorFlow and without its weights."""

from __future__ import annotations

import functools
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from sigserve.errors import UnreadableModel
from sigserve.formats.checkpoint import sstable
from sigserve.formats.finding import sniff
from sigserve.model import dtypes
from sigserve.model.model import Checkpoint, Damage, StoredTensor
from sigserve.protos.core import BundleEntry, BundleHeader, SavedTensorSlices, TensorShapeProto
from sigserve.text import count, quoted

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
V1_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})", re.DOTALL)
V2_SHARD = re.compile(r"(.*)\.data-(\d{5})-of-(\d{5})", re.DOTALL)
_MOST_SHARDS = 99_999


class Entry(NamedTuple):
    """Where the bytes of a tensor, or of one slice of it, lie in a V2 checkpoint."""

    name: str
    shard: Path
    proto: BundleEntry


def read_checkpoint(prefix: str) -> Checkpoint | None:
    """The checkpoint at `prefix`, with the damage that file sizes reveal; None if no file of it exists."""
    folder, stem = os.path.split(prefix)
    parent = Path(folder)
    siblings = sorted(parent.iterdir()) if parent.is_dir() else []

    def shards(pattern: re.Pattern[str]) -> list[Path]:
        matches = (pattern.fullmatch(path.name) for path in siblings)
        return [parent / found[0] for found in matches if found and found[1] == stem]

    index = Path(prefix + ".index")
    if index.is_file():
        return _read_v2(prefix, index)
    if data := shards(V2_SHARD):
        return Checkpoint(prefix, 2, data, damage=[Damage("half-copied", index, "is missing")])
    if stem and Path(prefix).is_file():
        return _read_v1(prefix, [Path(prefix)])
    if pieces := shards(V1_SHARD):
        total = int(pieces[-1].name[-5:])
        expected = [Path(f"{prefix}-{number:05d}-of-{total:05d}") for number in range(total)]
        return _read_v1(f"{prefix}-?????-of-{total:05d}", expected)
    return None


def v2_entries(checkpoint: Checkpoint) -> Iterator[Entry]:
    shards = 1

    @functools.cache
    def shard_path(number: int, total: int) -> Path:
        path = Path(f"{checkpoint.prefix}.data-{number:05d}-of-{total:05d}")
        return checkpoint.renamed.get(path, path)

    for key, value in sstable.read_entries(checkpoint.files[0]):
        if not key:  # the header, which sorts first
            shards = BundleHeader.FromString(value).num_shards
            if not 0 < shards <= _MOST_SHARDS:
                raise ValueError(f"it claims to have {shards} shards")
            continue
        proto = BundleEntry.FromString(value)
        # The slices of a partitioned variable have keys of the form 00 name 00 01 extents.
        name = key[1:].partition(b"\0\1")[0] if key.startswith(b"\0") else key
        yield Entry(name.decode(errors="replace"), shard_path(proto.shard_id, shards), proto)


def _read_v2(prefix: str, index: Path) -> Checkpoint:
    checkpoint = Checkpoint(prefix, 2, [index])
    ends: dict[Path, dict[str, int]] = {}  # by shard, where the bytes of each tensor end
    try:
        for name, shard, proto in v2_entries(checkpoint):
            # A partitioned variable's own entry sorts after its slices, and has the full shape.
            checkpoint.tensors[name] = _stored(proto.dtype, proto.shape)
            if not proto.slices:
                in_shard = ends.setdefault(shard, {})
                in_shard[name] = max(in_shard.get(name, 0), proto.offset + proto.size)
    except (ValueError, DecodeError) as error:
        checkpoint.damage.append(unreadable(index, error))
        return checkpoint
    for shard, needs in sorted(ends.items()):
        if not shard.is_file():
            found = "is missing" + _other_name(shard, max(needs.values()))
            checkpoint.damage.append(Damage("half-copied", shard, found, tuple(needs)))
            continue
        checkpoint.files.append(shard)
        size, expected = shard.stat().st_size, max(needs.values())
        if sniff.lfs_size(shard) is not None:
            checkpoint.damage.append(unreadable(shard, "")._replace(tensors=tuple(needs)))
        elif size < expected:
            lost = tuple(name for name, end in needs.items() if end > size)
            found = f"is cut short: it has {count(size, 'byte')} of {expected:,}"
            checkpoint.damage.append(Damage("damaged-file", shard, found, lost))
    return checkpoint


def _other_name(shard: Path, size: int) -> str:
    """Browsers and uploads add a number to the name of a file, or cut it short."""
    start = glob.escape(shard.name.partition(".")[0])
    for path in sorted(shard.parent.glob(f"{start}*data*")):
        own = V2_SHARD.fullmatch(path.name)
        has_index = own is not None and path.with_name(f"{own[1]}.index").exists()
        if path.is_file() and path.stat().st_size == size and not has_index:
            return f" ({quoted([path.name])} has its size: if that is the file, rename it)"
    return ""


def _read_v1(prefix: str, shards: list[Path]) -> Checkpoint:
    checkpoint = Checkpoint(prefix, 1, [shard for shard in shards if shard.is_file()])
    for shard in shards:
        if not shard.is_file():
            checkpoint.damage.append(Damage("half-copied", shard, "is missing"))
            continue
        try:
            _, header = next(sstable.read_entries(shard), (b"", b""))
            for tensor in SavedTensorSlices.FromString(header).meta.tensor:
                checkpoint.tensors[tensor.name] = _stored(tensor.type, tensor.shape)
        except (ValueError, DecodeError) as error:
            checkpoint.damage.append(unreadable(shard, error))
    return checkpoint


def _stored(dtype: int, shape: TensorShapeProto) -> StoredTensor:
    return StoredTensor(dtypes.from_number(dtype), tuple(dim.size for dim in shape.dim))


def unreadable(file: Path, reason: object) -> Damage:
    if (size := sniff.lfs_size(file)) is not None:
        return Damage("lfs-pointer", file, f"is a Git LFS pointer to a file of {count(size, 'byte')}")
    if sniff.sniff(file) is sniff.Content.WEB_PAGE:
        reason = "it is a web page, saved in place of the download"
    return Damage("damaged-file", file, f"cannot be read: {reason}")


def damage_error(damage: Damage) -> UnreadableModel:
    """For a checkpoint that has no graph beside it, so that no model is left to diagnose."""
    remedy = "Copy the checkpoint again: its .index file, and all its .data files, which hold the weights."
    if damage.rule == "lfs-pointer":
        remedy = "Run `git lfs pull` in the repository that it came from."
    return UnreadableModel(damage.rule, f"{damage.file} {damage.description}.", remedy)
