"""What a file of weights shows besides their shapes: the names of its layers, and those without weights."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sigserve.formats.keras.applications.graph import Shape
from sigserve.formats.keras.era import Release, release_of
from sigserve.formats.keras.weight_index import OWN_WEIGHTS, Index

# The names of earlier releases and of Keras 3, and what tf-keras has in their place.
_RENAMED = (
    (r"^convolution2d", "conv2d"),
    (r"batch_?norm(alization)?(_v[12])?", "bn"),
    (r"^(fc1000|probs)$", "predictions"),
    (r"^mobl0_conv_(0_)?", "expanded_conv_"),
    (r"^bn0_conv_(0_)?bn_(\w+)", r"expanded_conv_\2_bn"),
    (r"^mobl(\d+)_conv_(\d+_)?", r"block_\1_"),
    (r"^bn(\d+)_conv_(\d+_)?bn_(\w+)", r"block_\1_\3_bn"),
    (r"reduction_1_", "reduction_right1_"),
)
# Few names have changed. To search for these two kinds together would take several times as long.
_RENAMED_AT_START = re.compile("|".join(pattern for pattern, _ in _RENAMED if pattern.startswith("^")))
_RENAMED_ANYWHERE = re.compile("|".join(pattern for pattern, _ in _RENAMED if not pattern.startswith("^")))
_PUNCTUATION = re.compile(r"[^a-z0-9]")
_OLD_RESNET = re.compile(r"(res|bn)([2-5])([a-f])_branch(1|2[abc])")
_BRANCHES = ("1", "2a", "2b", "2c")
_ANONYMOUS = re.compile(r"layer(_with_weights)?-\d+")
_MOST_IN_ONE_LAYER = 8


def plain_name(name: str) -> str:
    """Equal for the names that the releases have given one layer."""
    name = name.lower()
    if old := _OLD_RESNET.fullmatch(name):
        block, branch = "abcdef".index(old[3]) + 1, _BRANCHES.index(old[4])
        name = f"conv{old[2]}_block{block}_{branch}_{'conv' if old[1] == 'res' else 'bn'}"
    if _RENAMED_AT_START.match(name) or _RENAMED_ANYWHERE.search(name):
        for pattern, replacement in _RENAMED:
            name = re.sub(pattern, replacement, name)
    return _PUNCTUATION.sub("", name)


def numbered(name: str) -> tuple[str, int]:
    """`conv2d_7` is the kind `conv2d` and the number 7."""
    found = re.fullmatch(r"(.*?)(?:_(\d{1,9}))?", name, re.DOTALL)
    assert found
    return plain_name(found[1]), int(found[2] or 0)


class StoredLayer(NamedTuple):
    """A layer in the file, with the shapes of its weights, if it has any."""

    name: str
    shapes: list[Shape]


@dataclass
class Clues:
    """The evidence in one file."""

    index: Index

    @cached_property
    def layers(self) -> list[StoredLayer]:
        """In the model's order. If the file does not keep that, at least the first convolution is first."""
        if not self.index.by_path:
            listed = {name: own for name, own in self.index.layers.items() if own or name != OWN_WEIGHTS}
            return [StoredLayer(name, [each.shape for each in own]) for name, own in listed.items()]
        groups: dict[str, list[Shape]] = {}
        for path, weights in self.index.layers.items():
            name = next(iter(_parts(path)[1:]), path)
            groups.setdefault(name, []).extend(weight.shape for weight in weights)
        order = sorted(groups, key=lambda name: (numbered(name)[0] != "sequential", numbered(name)))
        return [StoredLayer(name, groups[name]) for name in order]

    @cached_property
    def names(self) -> frozenset[str]:
        """Those that the layers had in Keras, as far as they are stored, and at any depth."""
        if self.index.by_path:
            return frozenset(map(plain_name, self.index.names))
        scopes = [weight.name.rpartition("/")[0] for weight in self.index.weights]
        names = [*self.index.layers, *scopes, *(scope.rpartition("/")[2] for scope in scopes)]
        return frozenset(plain_name(name) for name in names if name and not _ANONYMOUS.fullmatch(name))

    @cached_property
    def is_nested(self) -> bool:
        """The network is one layer of a larger model, so its own layers are not listed."""
        return any(len(layer.shapes) > _MOST_IN_ONE_LAYER for layer in self.layers)

    @cached_property
    def weightless(self) -> list[str]:
        """The network's layers without weights. Empty if the file does not list them."""
        if not self.is_nested:
            return [layer.name for layer in self.layers if not layer.shapes]
        if not self.index.by_path:
            return []
        paths = {_parts(path): weights for path, weights in self.index.layers.items()}
        network = Counter(path[:-1] for path in paths).most_common(1)[0][0]
        return [path[-1] for path, weights in paths.items() if path[:-1] == network and not weights]

    @property
    def is_anonymous(self) -> bool:
        """A checkpoint shows where the layers without weights are, but not their names or classes."""
        return any(_ANONYMOUS.fullmatch(name) for name in self.weightless)

    @property
    def lists_names(self) -> bool:
        return bool(self.weightless) and not self.index.by_path and not self.is_anonymous

    @cached_property
    def kinds(self) -> Counter[str]:
        """Of the layers without weights."""
        return Counter(numbered(name)[0] for name in self.weightless)

    @property
    def release(self) -> Release:
        """That of Keras. Where none is stated, it is the latest that may have written the file."""
        if self.index.version:
            return release_of(self.index.version)
        if self.index.versions:
            return release_of(self.index.versions[1])
        return (1,) if self.index.has_keras_1_layout and self.lists_names else (3,)

    def has(self, *names: str, otherwise: bool) -> bool:
        """Whether the network had a layer of one of these names or kinds. `otherwise` is what is likely."""
        if not self.lists_names:
            return otherwise
        return any(plain_name(name) in self.names or plain_name(name) in self.kinds for name in names)

    def steps_before_kernels(self) -> int | None:
        """How many layers lie between the input and the first convolution, without those that pad."""
        if not self.weightless:
            return None
        if self.index.by_path:
            has_normalization = any("normalization" in _parts(path) for path in self.index.layers)
            return self.kinds["rescaling"] + has_normalization
        steps = 0
        for layer in self.layers[1:]:
            if any(len(shape) == 4 for shape in layer.shapes):
                break
            steps += "pad" not in layer.name
        return steps


def _parts(path: str) -> tuple[str, ...]:
    """On Windows, Keras joined the parts of a path with backslashes."""
    return tuple(path.replace("\\", "/").split("/"))
