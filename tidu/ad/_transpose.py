"""Reverse mode on a graph: the linear flow, walked backwards."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from computegraph import Linearized, LocalValueId, Node
from tidu._tracing.array.operands import as_value
from tidu.ad._rule_builder import LinearMap, RuleBuilder, Separation, Withheld
from tidu_rules.subgraphs import GraphPrimitive
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, PrimitiveTransposeInput, Residual


class Cotangent(NamedTuple):
    """A cotangent, and for arrays a mask of the entries that are in use. `None` is all of them."""

    value: Any
    mask: Any = None


class CotangentAlgebra(Protocol):
    """How cotangents pass through a node, and how they are summed where a value fans out."""

    def pull(
        self,
        builder: RuleBuilder,
        node: Node[Any],
        cotangents: list[Cotangent | None],
        inputs: list[PrimitiveTransposeInput],
        totals: dict[LocalValueId | None, Cotangent],
    ) -> list[Cotangent]:
        """It may take an input's cotangent so far out of `totals`, and include that in its result."""

    def add(self, builder: RuleBuilder, a: Cotangent, b: Cotangent) -> Cotangent: ...


class _Plain(NamedTuple):
    sum: Callable[[RuleBuilder, Any, Any], Any]

    def pull(self, builder: RuleBuilder, node: Node[Any], cotangents: Any, inputs: Any, totals: Any) -> list[Cotangent]:
        return list(map(Cotangent, node.operation.transpose(builder, [c and c.value for c in cotangents], inputs)))

    def add(self, builder: RuleBuilder, a: Cotangent, b: Cotangent) -> Cotangent:
        return Cotangent(self.sum(builder, a.value, b.value))


class Masked:
    """An entry that `where`, indexing or an overwrite discarded contributes nothing, even if it is NaN."""

    def pull(self, builder: RuleBuilder, node: Node[Any], cotangents: Any, inputs: Any, totals: Any) -> list[Cotangent]:
        values, masks = [c and c.value for c in cotangents], [c and c.mask for c in cotangents]
        primitive, params = node.operation.primitive, node.operation.params
        transpose = primitive._transpose_masked
        if isinstance(primitive, GraphPrimitive):
            # A loop that reads a few entries of an array adds to that array's total, at the cost of those entries.
            offered = zip(node.inputs, inputs, primitive.accumulated(len(inputs), **params))
            earlier = [totals.pop(id, None) if takes and x.type.ndim else None for id, x, takes in offered]
            transpose = partial(transpose, totals=earlier)
        return list(map(Cotangent, *transpose(builder, values, masks, inputs, params)))

    def add(self, builder: RuleBuilder, a: Cotangent, b: Cotangent) -> Cotangent:
        return Cotangent(a.value + b.value, None if a.mask is None or b.mask is None else operator.or_(a.mask, b.mask))


def _pull_back(
    linear: LinearMap, builder: RuleBuilder, seeds: Sequence[Cotangent | None], algebra: CotangentAlgebra
) -> list[Cotangent | None]:
    """Appends the transpose of `linear` to `builder`: from a cotangent for each output, one for each input."""
    graph = linear.graph
    linear_ids = {
        *linear.inputs,
        *(id for node in graph.nodes if isinstance(node.role, Linearized) for id in node.outputs),
    }
    totals: dict[LocalValueId | None, Cotangent] = {}

    def contribute(id: LocalValueId | None, cotangent: Cotangent) -> None:
        totals[id] = algebra.add(builder, totals[id], cotangent) if id in totals else cotangent

    def transpose_input(id: LocalValueId) -> PrimitiveTransposeInput:
        if id in linear_ids:
            return Linear(graph.keys[id], graph.types[id], builder.present(Withheld(builder, graph.types[id])))
        return Residual(graph.keys[id], graph.types[id], builder.present(builder.external(graph, id)))

    for id, seed in zip(linear.outputs, seeds, strict=True):
        if id is not None and seed is not None:
            contribute(id, seed)
    for node in reversed(graph.nodes):
        cotangents = [totals.pop(id, None) for id in node.outputs]
        if all(cotangent is None for cotangent in cotangents):
            if not _is_array_effect(node):
                continue
            cotangents = [
                Cotangent(builder.present(builder.linear_zeros(t))) if t.inexact else None for t in node.types
            ]
        rule = getattr(getattr(node.operation, "primitive", None), "_transpose_rule", None)
        with builder.running("transpose", node):
            results = algebra.pull(builder, node, cotangents, [transpose_input(id) for id in node.inputs], totals)
            for id, (value, mask) in zip(node.inputs, results, strict=True):
                if id in linear_ids and (value := builder.linear_result(value, rule)) is not None:
                    contribute(id, Cotangent(builder.present(value), mask))
    return [None if id is None else totals.get(id) for id in linear.inputs]


def _is_array_effect(node: Node[Any]) -> bool:
    """Such a node is transposed even for a zero cotangent: if it is a collective, other processes wait for it."""
    is_linear_effect = node.operation.effectful and isinstance(node.role, Linearized)
    return is_linear_effect and any(isinstance(type, ArrayType) and type.inexact for type in node.types)


def transpose(linear: LinearMap, add: Callable[[Any, Any, Any], Any] | None = None) -> LinearMap:
    """The map from cotangents of the outputs of `linear` to cotangents of its inputs.

    Each linear operation needs a method `transpose(builder, cotangents, inputs)`. For an operation set other than
    tidu's own, `add(builder, a, b)` sums two cotangents.

    >>> import numpy as np, tidu
    >>> reverse = transpose(tidu.ad.linearize(tidu.make_graph(np.sum)(np.ones(3))))
    >>> [node.operation.name for node in reverse.graph.nodes]
    ['broadcast']
    """
    if add is None and not all(isinstance(type, ArrayType) for type in linear.graph.types):
        raise TypeError("transpose needs add=, a function that sums two cotangents of this operation set")
    return transposed_map(linear, Masked() if add is None else _Plain(add), Separation.DEFERRED)


def transposed_map(linear: LinearMap, algebra: CotangentAlgebra, separation: Separation) -> LinearMap:
    with RuleBuilder("transpose") as builder:
        builder.separation, types = separation, linear.graph.types
        inputs = [None if id is None else builder.add_linear_input(types[id]) for id in linear.outputs]
        given = linear._masks or [None] * len(inputs)
        masks = [None if id is None else builder.present(builder.external(linear.graph, id)) for id in given]
        seeds = [None if x is None else Cotangent(builder.present(x), mask) for x, mask in zip(inputs, masks)]
        results = _pull_back(linear, builder, seeds, algebra)
        in_use = tuple(None if c is None or c.mask is None else builder.id_of(as_value(c.mask)) for c in results)
        reverse = builder.linear_map(inputs, [None if c is None else as_value(c.value) for c in results])
        return dataclasses.replace(reverse, _masks=in_use)
