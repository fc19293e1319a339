"""The keys of a model's lookup tables, and inputs for trials that are made of them.

TensorFlow is asked for the keys, since they may come from constants, files or a checkpoint.
"""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Collection, Sequence
from typing import Any

from sigserve.analysis.lookups import Table, find_lookups, tables_of
from sigserve.engines.open import open_runner
from sigserve.engines.runner import Runner, takes
from sigserve.engines.selection.portable import Portable
from sigserve.errors import InputError, SigserveError
from sigserve.model import dtypes, editing
from sigserve.model.graph import VARIABLE_OPS, Tensor
from sigserve.model.model import Model
from sigserve.model.signature import DEFAULT_KEY, Signature, signature_def
from sigserve.probing.probes import Feeds, Prober, fetches_of
from sigserve.probing.strings import Known, StringProber

_MOST_KEYS = 1000  # of one table, for trials


def prober_for(model: Model, signature: Signature, examples: Sequence[Feeds], runner: Runner) -> Prober:
    """The model has taken the first of `examples`."""
    if all(spec.dtype is not dtypes.STRING and not spec.parts for spec in signature.inputs.values()):
        return Prober(signature, examples[0])
    accepts = functools.partial(takes, runner, fetches=fetches_of(signature))
    return StringProber(model, signature, examples, _known(model, signature), accepts)


def _known(model: Model, signature: Signature) -> Known:
    keys: dict[Table, list[Any]] = {}
    if tables := tables_of(model, signature):
        with contextlib.suppress(SigserveError):  # then the trial has only plain words
            keys = {table: _some(found) for table, found in keys_of(model, tables).items()}

    def listed(chosen: Collection[Table]) -> list[Any]:
        return [key for table in sorted(chosen) for key in keys.get(table, ())]

    lookups = find_lookups(model, signature) if keys else {}
    of_fields = {table for columns in lookups.values() for lookup in columns for table in lookup.tables}
    of_strings = {table for table in keys if table.key_type == dtypes.STRING.number}
    return Known(
        {field: [listed(lookup.tables) for lookup in columns] for field, columns in lookups.items()},
        listed(of_strings - of_fields),
        listed(keys.keys() - of_strings),
    )


def _some(keys: Collection[Any]) -> list[Any]:
    return random.Random(0).sample(sorted(keys), min(len(keys), _MOST_KEYS))


def keys_of(model: Model, tables: Collection[Table]) -> dict[Table, frozenset[Any]]:
    """From a copy of the model that has nothing but its tables. One that cannot be listed is left out."""
    copy = Portable(model).unpack()
    exports = {table: _add_export(copy, table) for table in tables}
    copy.meta_graph.ClearField("signature_def")
    copy.changed()
    outputs = {tensor.node: tensor for tensor in exports.values()}
    editing.put_signature(copy, DEFAULT_KEY, signature_def(copy.graph, {}, outputs))
    copy.broken_signatures = {}
    if not _tables_need_weights(model):
        copy.checkpoint = None
    keys = {}
    with contextlib.closing(open_runner(copy)) as runner:
        for table, export in exports.items():
            with contextlib.suppress(InputError):
                keys[table] = frozenset(runner.run({}, (str(export),))[0].ravel().tolist())
    return keys


def _add_export(model: Model, table: Table) -> Tensor:
    node = editing.add_node(
        model.graph,
        "sigserve/keys",
        "LookupTableExportV2" if table.is_resource else "LookupTableExport",
        [str(table.handle)],
        Tkeys=editing.type_attr(dtypes.from_number(table.key_type)),
        Tvalues=editing.type_attr(dtypes.from_number(table.value_type)),
    )
    return Tensor(node.name)


def _tables_need_weights(model: Model) -> bool:
    """Most do not, and the weights may take long to load."""
    is_any_restored = any("Mutable" in op for op in model.graph.all_ops())
    return is_any_restored or bool(model.graph.within(model.init_nodes(), VARIABLE_OPS))
