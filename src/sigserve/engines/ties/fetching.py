"""Let a TensorFlow session answer for NEAR_TIES."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from sigserve.analysis.rows.tracing import row_flow
from sigserve.engines.ties.flags import NEAR_TIES
from sigserve.engines.ties.inlining import NoMargin
from sigserve.engines.ties.watching import Watch, watch
from sigserve.model.model import Model
from sigserve.probing import probes
from sigserve.protos.core import GraphDef


class Watches:
    """The nodes for a signature are added when they are first asked for, so that no load pays for them."""

    def __init__(self, model: Model, add_nodes: Callable[[GraphDef, Sequence[str]], None]) -> None:
        """`add_nodes` also gets the tensors of the session's graph that the nodes read."""
        self._model, self._add_nodes = model, add_nodes
        self._added: dict[str, Watch | None] = {}
        self._lock = threading.Lock()

    def tensors_for(self, feeds: Sequence[str], fetches: Sequence[str]) -> Sequence[str]:
        if fetches[-1] != NEAR_TIES:
            return fetches
        for key, signature in self._model.signatures.items():
            fed = {spec.tensor for spec in signature.dense_inputs.values()}
            fits = fed == set(feeds) and set(fetches[:-1]) <= set(probes.fetches_of(signature))
            if fits and (found := self._watch(key)):
                return [found.tensors[name] for name in fetches]
        return fetches

    def _watch(self, key: str) -> Watch | None:
        model, signature = self._model, self._model.signatures[key]
        with self._lock:
            if key not in self._added:
                ranks = probes.ranks_of(probes.input_shapes(model, signature))
                try:
                    found = watch(model, signature, ranks, row_flow(model, signature, ranks))
                except NoMargin:  # it is another signature with these outputs that is joined
                    found = None
                if found:
                    self._add_nodes(found.nodes, found.reads)
                self._added[key] = found
            return self._added[key]
