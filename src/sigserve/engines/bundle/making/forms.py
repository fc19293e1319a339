"""Find out from TensorFlow which requests a signature takes, since its declared shapes tell only a part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from sigserve.analysis.lookups import tables_of
from sigserve.codecs import arrays, examples
from sigserve.engines.bundle.making.cases import CALL_SECONDS, CaseMaker
from sigserve.engines.runner import Runner
from sigserve.engines.selection.verification import Refused
from sigserve.engines.table_keys import keys_of
from sigserve.errors import SigserveError
from sigserve.formats.bundle.manifest import Parser
from sigserve.model import dtypes
from sigserve.model.features import Feature, string_contents
from sigserve.model.model import Model
from sigserve.model.shapes import compatible
from sigserve.model.signature import Signature
from sigserve.probing import probes
from sigserve.probing.probes import Feeds
from sigserve.probing.variations import Shapes, resized, with_rows
from sigserve.text import one_line, shorten

_MOST_WORDS = 200
_MOST_OTHER_FORMS = 3


def known_words(model: Model, signature: Signature) -> list[bytes]:
    """Keys of the model's lookup tables. Made-up words alone would all be unknown to it."""
    tables = [each for each in tables_of(model, signature) if each.key_type == dtypes.STRING.number]
    keys = keys_of(model, tables) if tables else {}
    words = [
        word for table in sorted(keys) for word in sorted(keys[table])[:: 1 + len(keys[table]) // _MOST_WORDS]
    ]
    return [word for word in words if word.decode(errors="ignore").encode() == word]


def accepted_requests(
    model: Model,
    signature: Signature,
    reference: Runner,
    given: Sequence[Feeds],
    parser: Parser | None,
    words: Sequence[bytes],
) -> list[Feeds]:
    """The user's requests, and the made-up ones that TensorFlow takes. Raises if there are none."""
    fetches = probes.fetches_of(signature)
    for feeds in given:
        try:
            reference.run(feeds, fetches, CALL_SECONDS * 10)
        except SigserveError as error:
            raise Refused(
                f"TensorFlow refuses a request that was given: {one_line(shorten(error.message))}"
            ) from error
    accepted, complaint = list(given), ""
    for seed, rows in ((0, 1), (1, 3), (2, 2), (None, 1)):
        try:
            feeds = probes.sampled(model, signature, seed, rows)
            for each in (
                feeds,
                *(
                    _with_fewer_features(model, signature, feeds, parser, words or [b"word"])
                    if parser
                    else ()
                ),
            ):
                reference.run(each, fetches, CALL_SECONDS * 10)
                accepted.append(each)
        except SigserveError as error:
            complaint = one_line(shorten(error.message))
    if not accepted:
        raise Refused(
            f"It took no made-up input, so nothing could be verified: {complaint} Give one with --request."
        )
    return accepted


def _with_fewer_features(
    model: Model, signature: Signature, feeds: Feeds, parser: Parser, words: Sequence[bytes]
) -> Iterator[Feeds]:
    """Records that leave out what is optional, and whose lists differ in length."""
    (features,) = (each.features for each in string_contents(model, signature).values() if each.features)
    random = np.random.default_rng(len(feeds[parser.input]))

    def values_for(feature: Feature) -> list[object]:
        shape = (-1,) if feature.shape is None else feature.shape
        size = math.prod(int(random.integers(1, 4)) if each < 0 else each for each in shape)
        if feature.dtype is dtypes.STRING:
            return [words[index] for index in random.integers(len(words), size=size)]
        numbers = random.uniform(0, 4, size) if feature.dtype.kind == "float" else random.integers(0, 2, size)
        return list(numbers.tolist())

    for share in (1, 0.5, 0):
        records = []
        for _ in feeds[parser.input]:
            kept = [each for each in features if each.required or random.random() < share]
            records.append(examples.serialize({each.name: values_for(each) for each in kept}, features))
        yield {**feeds, parser.input: arrays.strings(records, [len(records)])}


def usual_shapes(signature: Signature, taken: Sequence[Feeds], maker: CaseMaker) -> Shapes:
    """The declared shapes. Where the rank is unknown, each size that TensorFlow lets vary is free."""
    specs = signature.dense_inputs.values()
    declared = (
        feeds for feeds in taken if all(compatible(each.shape, feeds[each.tensor].shape) for each in specs)
    )
    example = next(declared, None)
    if example is None:
        raise Refused("It took no request of the shapes that its signature has. Give one with --request.")
    shapes = probes.free_axes(signature, example)
    for spec in specs:
        value = example[spec.tensor]
        for axis in range(1, value.ndim) if spec.shape is None else ():
            longer = resized(value, [size + (at == axis) for at, size in enumerate(value.shape)])
            if spec.tensor in maker.structure or _takes(maker, {**example, spec.tensor: longer}):
                shapes[spec.tensor] = (*shapes[spec.tensor][:axis], -1, *shapes[spec.tensor][axis + 1 :])
    return shapes


def _takes(maker: CaseMaker, feeds: Feeds) -> bool:
    return maker.case("misshapen", feeds).expected is not None


def other_forms(maker: CaseMaker, taken: Sequence[Feeds], usual: Shapes) -> Iterator[tuple[Shapes, Feeds]]:
    """Shapes that TensorFlow takes too, each with a request: those of the user's, and other ranks.

    The best known request for a model that takes (-1, 1) is `[1.0, 2.0, 5.0]`.
    """
    two_rows = with_rows(taken[0], usual, 2)
    candidates = [
        *taken,
        {name: value[..., 0] if value.shape[1:] == (1,) else value for name, value in two_rows.items()},
        {name: value[:, None] if value.ndim == 1 else value for name, value in two_rows.items()},
        {name: value[0, ...] if usual[name] == (-1,) else value for name, value in two_rows.items()},
    ]
    seen = [usual]
    for feeds in candidates:
        ranks = {name: value.ndim for name, value in feeds.items()}
        if len(seen) > _MOST_OTHER_FORMS or ranks in map(probes.ranks_of, seen) or not _takes(maker, feeds):
            continue
        shapes = {}
        for name, value in feeds.items():
            tries = (
                resized(value, [size + (at == axis) for at, size in enumerate(value.shape)])
                for axis in range(value.ndim)
            )
            shapes[name] = tuple(
                -1 if axis == 0 or _takes(maker, {**feeds, name: longer}) else value.shape[axis]
                for axis, longer in enumerate(tries)
            )
        seen.append(shapes)
        yield shapes, feeds


def answers_no_rows(maker: CaseMaker, example: Feeds, shapes: Shapes) -> bool:
    if not probes.takes_rows(shapes):
        return False
    none, one = (maker.case("empty", with_rows(example, shapes, rows)).expected for rows in (0, 1))
    if none is None or one is None:
        return False
    return all(
        full.ndim and empty.shape == (0, *full.shape[1:]) for empty, full in zip(none, one, strict=True)
    )
