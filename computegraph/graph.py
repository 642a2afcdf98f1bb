"""A frozen list of applications, and the builder that makes one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from computegraph.dot import to_dot
from computegraph.keys import ValueKey, derived_key, input_key
from computegraph.listing import Listing, list_graph
from computegraph.operation import PRIMARY, GraphOperation, OperationRole

Op = TypeVar("Op", bound=GraphOperation)

# Names a value inside one graph: an index into its `types` and `keys`.
LocalValueId: TypeAlias = int


class Local(NamedTuple):
    """A value of this graph."""

    id: LocalValueId


class External(NamedTuple):
    """A value of another graph."""

    key: ValueKey
    type: Any = None


ValueRef: TypeAlias = Local | External


class Node(NamedTuple, Generic[Op]):
    """One application. `origin` is the id of the node, in an earlier stage's graph, that this one came from."""

    id: int
    operation: Op
    inputs: tuple[LocalValueId, ...]
    outputs: tuple[LocalValueId, ...]
    types: tuple[Any, ...]
    role: OperationRole = PRIMARY
    source: Any = None
    origin: int | None = None

    @property
    def type(self) -> Any:
        """The type of the result, or a tuple if there are several."""
        return self.types[0] if len(self.types) == 1 else self.types


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Generic[Op]):
    """Nodes in an order in which they can run. Types and sources are carried along, and never looked into.

    A value of another graph gets a local id too, listed in `externals`, so that every operand is a list index.
    """

    inputs: tuple[LocalValueId, ...]
    nodes: tuple[Node[Op], ...]
    outputs: tuple[LocalValueId, ...]
    types: tuple[Any, ...]
    input_keys: tuple[ValueKey, ...]
    externals: Mapping[LocalValueId, ValueKey]

    @cached_property
    def keys(self) -> tuple[ValueKey, ...]:
        """The key of each value, by local id."""
        keys: dict[LocalValueId, ValueKey] = {**dict(zip(self.inputs, self.input_keys)), **self.externals}
        for node in self.nodes:
            operands = tuple([keys[i] for i in node.inputs])
            for slot, output in enumerate(node.outputs):
                keys[output] = derived_key(node.operation, operands, node.role, slot)
        return tuple([keys[i] for i in range(len(self.types))])

    @cached_property
    def producers(self) -> Mapping[LocalValueId, Node[Op]]:
        """The node that computes each value, other than inputs and externals."""
        return {output: node for node in self.nodes for output in node.outputs}

    @cached_property
    def effectful(self) -> bool:
        return any(node.operation.effectful for node in self.nodes)

    @property
    def input_types(self) -> tuple[Any, ...]:
        return tuple(self.types[i] for i in self.inputs)

    @property
    def output_types(self) -> tuple[Any, ...]:
        return tuple(self.types[i] for i in self.outputs)

    def ref(self, id: LocalValueId) -> ValueRef:
        return External(self.externals[id], self.types[id]) if id in self.externals else Local(id)

    def __repr__(self) -> str:
        return f"<graph of {len(self.nodes)} nodes>"

    def __str__(self) -> str:
        return str(list_graph(self, abridged=False))

    def __rich__(self) -> Listing:
        return list_graph(self, abridged=True)

    def _repr_html_(self) -> str:
        return list_graph(self, abridged=True)._repr_html_()

    def to_dot(self) -> str:
        """This graph in Graphviz's language."""
        return to_dot(self)


class GraphBuilder(Generic[Op]):
    """Appends to a graph, then freezes it with `build`."""

    def __init__(self) -> None:
        self.nodes: list[Node[Op]] = []
        self.types: list[Any] = []
        self._inputs: dict[LocalValueId, ValueKey] = {}
        self._externals: dict[ValueKey, LocalValueId] = {}

    def _new_value(self, type: Any) -> LocalValueId:
        self.types.append(type)
        return len(self.types) - 1

    def add_input(self, type: Any = None, key: ValueKey | None = None) -> LocalValueId:
        id = self._new_value(type)
        self._inputs[id] = key or input_key()
        return id

    def local_id(self, ref: ValueRef) -> LocalValueId:
        """The id by which nodes of this graph name `ref`."""
        if isinstance(ref, Local):
            return ref.id
        if ref.key not in self._externals:
            self._externals[ref.key] = self._new_value(ref.type)
        return self._externals[ref.key]

    def add_operation(
        self,
        operation: Op,
        inputs: Sequence[LocalValueId],
        types: Sequence[Any] = (None,),
        role: OperationRole = PRIMARY,
        source: Any = None,
        origin: int | None = None,
    ) -> tuple[LocalValueId, ...]:
        """Appends an application with one output for each of `types`."""
        first = len(self.types)
        for id in inputs:
            if not 0 <= id < first:
                raise ValueError(f"%{id} is not a value of this graph")
        outputs = (first,) if len(types) == 1 else tuple(range(first, first + len(types)))
        self.types.extend(types)
        self.nodes.append(Node(len(self.nodes), operation, tuple(inputs), outputs, tuple(types), role, source, origin))
        return outputs

    def build(self, outputs: Iterable[LocalValueId], inputs: Iterable[LocalValueId] | None = None) -> Graph[Op]:
        """Freezes the graph. `inputs` lists the inputs in another order than that in which they were added."""
        order = tuple(self._inputs if inputs is None else inputs)
        keys = tuple(self._inputs[id] for id in order)
        externals = {id: key for key, id in self._externals.items()}
        return Graph(order, tuple(self.nodes), tuple(outputs), tuple(self.types), keys, externals)
