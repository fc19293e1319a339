"""Call a model from a state that the caller keeps, so that one session can serve many sequences."""

from __future__ import annotations

import pickle
from collections.abc import Mapping

from sigserve.analysis.state import TABLE_OPS, state_of
from sigserve.codecs.arrays import Array
from sigserve.engines.splitting.stages import Session
from sigserve.errors import Code, InputError, ModelError
from sigserve.model import dtypes
from sigserve.model.editing import add_constant, add_node, add_placeholder, type_attr
from sigserve.model.graph import Graph
from sigserve.model.model import Model
from sigserve.protos.core import AttrValue, GraphDef, NodeDef
from sigserve.text import quoted

_SCOPE = "sigserve_state"


class StateSwapper:
    """Puts a state into the variables and tables before a call, and reads the next one afterwards.

    It needs a session that nobody else calls, and one call at a time. A state is bytes, since a tensor may
    share its memory with the array that it was made from, and be changed in place.
    """

    def __init__(self, model: Model, signatures: list[str]) -> None:
        """Raises ModelError if these signatures keep state where it cannot be copied."""
        if model.has_hidden_state:
            raise ModelError(
                f"The state of a {model.format.title} model cannot be copied, so it cannot have sequences. "
                "Use the model that it was converted from.",
                Code.FAILED_PRECONDITION,
            )
        nodes = set().union(*(model.nodes_for(model.signatures[key]) for key in signatures))
        holders, other_ops = state_of(model.graph, nodes)
        if other_ops:
            raise ModelError(
                f"The model cannot have sequences: it runs {quoted(other_ops)}, whose state cannot be "
                "copied. Only that of variables and mutable tables can.",
                Code.FAILED_PRECONDITION,
            )
        self.holders = [f"{holder.name}:0" for holder in holders]
        self._nodes = Graph(GraphDef(versions=model.graph.proto.versions))
        self._feeds: list[str] = []
        self._fetches: list[str] = []
        writes = [
            self._add_table(holder) if holder.op in TABLE_OPS else self._add_variable(holder)
            for holder in holders
        ]
        done = add_constant(self._nodes, f"{_SCOPE}/written", dtypes.BY_NAME["bool"], [True], ())
        self._nodes.nodes[done].input.extend(f"^{write.name}" for write in writes)
        self._written = (f"{done}:0",)
        self._saved: bytes | None = None

    def run(
        self,
        session: Session,
        state: bytes | None,
        feeds: Mapping[str, Array],
        fetches: tuple[str, ...],
        timeout: float | None = None,
    ) -> tuple[list[Array], bytes]:
        """The results and the next state. With no `state`, the call starts from that of the saved model."""
        self.put(session, state)
        results = session.run(feeds, fetches, timeout)
        return results, self.read(session)

    def put(self, session: Session, state: bytes | None) -> None:
        session.extend(self._nodes.proto, self.holders)
        if self._saved is None:
            self._saved = self.read(session)
        values = pickle.loads(state or self._saved)  # only `read` makes these bytes
        session.run(dict(zip(self._feeds, values, strict=True)), self._written)

    def read(self, session: Session) -> bytes:
        try:
            return pickle.dumps(session.run({}, tuple(self._fetches)))
        except InputError as error:
            raise ModelError(f"The model's state cannot be read: {error.message}", error.code) from error

    def _add(self, op: str, inputs: list[str], **attributes: AttrValue) -> NodeDef:
        return add_node(self._nodes, f"{_SCOPE}/{op}", op, inputs, **attributes)

    def _add_value(self, dtype: AttrValue, read: str) -> str:
        fed = str(add_placeholder(self._nodes, f"{_SCOPE}/value", dtypes.from_number(dtype.type), None))
        self._feeds.append(fed)
        self._fetches.append(read)
        return fed

    def _add_variable(self, variable: NodeDef) -> NodeDef:
        """Returns the node that writes to it."""
        handle, dtype = f"{variable.name}:0", type_attr(dtypes.from_number(variable.attr["dtype"].type))
        if variable.op == "VarHandleOp":
            read = self._add("ReadVariableOp", [handle], dtype=dtype)
            value = self._add_value(dtype, f"{read.name}:0")
            return self._add("AssignVariableOp", [handle, value], dtype=dtype)
        value = self._add_value(dtype, handle)
        return self._add("Assign", [handle, value], T=dtype, validate_shape=AttrValue(b=False))

    def _add_table(self, table: NodeDef) -> NodeDef:
        """Returns the node that replaces its entries."""
        handle, key_type, value_type = f"{table.name}:0", table.attr["key_dtype"], table.attr["value_dtype"]
        release = "V2" if table.op.endswith("V2") else ""
        read = self._add(f"LookupTableExport{release}", [handle], Tkeys=key_type, Tvalues=value_type)
        entries = self._add_value(key_type, f"{read.name}:0"), self._add_value(value_type, f"{read.name}:1")
        return self._add(f"LookupTableImport{release}", [handle, *entries], Tin=key_type, Tout=value_type)
