"""A primitive together with its static parameters: what a node of an array graph holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from computegraph import Graph, Node
from tidu_rules.caches import BoundedCache
from tidu_rules.sizes import Dim, Size, names_in, substitute
from tidu_rules.sparse import Contents, is_sparse
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveTransposeInput, Value, type_of

if TYPE_CHECKING:
    from tidu_rules.builder import PrimitiveBuilder
    from tidu_rules.primitive import Primitive


class Operation:
    """Made by `Primitive.bind`, which gives one object for equal parameters."""

    __slots__ = ("__weakref__", "derived", "effectful", "graphs", "kernel", "name", "params", "primitive", "staged")

    def __init__(self, primitive: Primitive, params: Mapping[str, Any]) -> None:
        self.primitive, self.params, self.name = primitive, params, primitive.name
        values = [v for value in params.values() for v in (value if type(value) is tuple else (value,))]
        graphs = [value for value in values if isinstance(value, Graph)]
        self.graphs: list[ArrayGraph] = [] if primitive._hides_graphs else graphs  # such as a loop's body
        self.effectful = primitive.effectful or any(graph.effectful for graph in graphs)
        # Neither an effect nor a symbolic size can be computed ahead of time, even from constants.
        self.staged = self.effectful or _is_symbolic(tuple(params.values()))
        self.kernel = primitive._kernel(params)
        # What has been worked out about this operation, such as its result types for some operand types.
        self.derived: BoundedCache[Hashable, Any] = BoundedCache(1024)

    def infer(self, operands: Sequence[Value]) -> tuple[ArrayType, ...]:
        return self.result_types(tuple([type_of(operand) for operand in operands]))

    def result_types(self, types: tuple[ArrayType, ...]) -> tuple[ArrayType, ...]:
        results = self.derived.get(types)
        if results is None:
            results = self.primitive._result_types(types, self.params)
            if self.primitive._built_in:
                self.derived.keep(types, results)
        return results

    def kernel_for(self, dtype: np.dtype[Any]) -> Callable[..., Any]:
        """`kernel`, or a quicker one with the same bits if the result has this dtype."""
        return (dtype.char in "fd" and self.primitive._operator) or self.kernel

    def evaluate(self, inputs: Sequence[Any]) -> Sequence[Any]:
        results = self.kernel(*inputs)
        return results if isinstance(results, tuple) else (results,)

    def jvp(self, builder: PrimitiveBuilder, primals: list[Any], outputs: list[Any], tangents: list[Any]) -> list[Any]:
        return self.primitive._jvp(builder, primals, outputs, tangents, self.params)

    def transpose(
        self, builder: PrimitiveBuilder, cotangents: list[Any], inputs: list[PrimitiveTransposeInput]
    ) -> list[Any]:
        return self.primitive._transpose(builder, cotangents, inputs, self.params)

    def with_params(self, /, **changes: Any) -> Operation:
        return self.primitive.bind(**{**self.params, **changes})

    def with_graphs(self, change: Callable[[ArrayGraph], ArrayGraph]) -> Operation:
        """This operation with `change` applied to each of its graphs, in their order in `graphs`."""

        def changed(value: Any) -> Any:
            return change(value) if isinstance(value, Graph) else value

        if not self.graphs:
            return self
        params = self.params.items()
        return self.with_params(**{k: tuple(map(changed, v)) if type(v) is tuple else changed(v) for k, v in params})

    def with_sizes(self, sizes: Mapping[str, Dim]) -> Operation:
        """This operation with values for the named sizes in its parameters."""
        if not self.staged:
            return self
        return self.primitive.bind(**{name: _with_sizes(value, sizes) for name, value in self.params.items()})

    def __repr__(self) -> str:
        params = ", ".join(
            f"{name}={value!s}" if name == "dtype" else f"{name}={value!r}" for name, value in self.params.items()
        )
        return f"{self.name}[{params}]" if params else self.name


ArrayGraph: TypeAlias = Graph[Operation]
ArrayNode: TypeAlias = Node[Operation]


def graph_with_sizes(graph: ArrayGraph, sizes: Mapping[str, Dim]) -> ArrayGraph:
    """`graph`, node for node, with values for its named sizes."""
    types = tuple(type.with_sizes(sizes) for type in graph.types)
    nodes = tuple(
        node._replace(operation=node.operation.with_sizes(sizes), types=tuple(types[i] for i in node.outputs))
        for node in graph.nodes
    )
    return dataclasses.replace(graph, nodes=nodes, types=types)


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(_is_symbolic(item) for item in value if type(item) is not int)
    if isinstance(value, Operation):
        return value.staged
    if isinstance(value, Graph):
        return any(type.symbolic for type in value.input_types) or any(node.operation.staged for node in value.nodes)
    return isinstance(value, Size) or (isinstance(value, ArrayType) and value.symbolic)


def named_sizes(value: Any) -> frozenset[str]:
    """Those that a type, an operation or a graph mentions, at any depth."""
    if isinstance(value, Operation):
        value = tuple(value.params.values()) if value.staged else ()
    elif isinstance(value, Graph):
        value = (*set(value.types), *[node.operation for node in value.nodes])
    elif isinstance(value, ArrayType):
        value = value.shape
    if isinstance(value, tuple):
        return frozenset().union(*map(named_sizes, value))
    return frozenset(names_in(value) if isinstance(value, Size) else ())


def has_sparse_parameter(value: Any) -> bool:
    """Of an operation or a graph, at any depth."""
    if isinstance(value, Operation):
        value = tuple(value.params.values())
    elif isinstance(value, Graph):
        value = tuple({node.operation for node in value.nodes})
    return any(map(has_sparse_parameter, value)) if isinstance(value, tuple) else is_sparse(value)


def _with_sizes(value: Any, sizes: Mapping[str, Dim]) -> Any:
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)([_with_sizes(item, sizes) for item in value])
    if isinstance(value, Graph):
        return graph_with_sizes(value, sizes)
    return value.with_sizes(sizes) if isinstance(value, ArrayType | Operation) else substitute(value, sizes)


def exact_key(value: Any) -> Any:
    """A key under which values are equal by type and bits: `1`, `1.0` and `True` differ, as do `0.0` and `-0.0`."""
    if isinstance(value, tuple):
        return type(value), *map(exact_key, value)
    if isinstance(value, frozenset):
        return type(value), frozenset(map(exact_key, value))
    if isinstance(value, float | complex | np.number):
        return type(value), np.asarray(value).tobytes()
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and value.__dataclass_params__.eq:  # type: ignore[attr-defined]
        compared = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
        return value, *(exact_key(item) for item in compared if isinstance(item, Hashable))
    return Contents(value) if is_sparse(value) else (type(value), value)
