"""Follows which entries of a tangent can be other than zero, so that one singular slope spoils no other entry.

The zeros of a unit vector are structural, and so are those of the constants that `where`, a branch or a write puts
among tangents. Where one meets an infinite slope the answer is 0, and not the NaN that `0 * inf` gives. This is to
forward mode what the masks of cotangents are to reverse mode.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, TypeGuard

import numpy as np

from computegraph import Linearized
from tidu._tracing.array.operands import broadcast
from tidu._tracing.record.fragments import CompiledFragment
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import is_all_true, trace_sparse
from tidu._tracing.record.tracer import Tracer
from tidu.ad._masks import has_nan
from tidu_rules.builder import apply
from tidu_rules.built_in import Elementwise, Movement
from tidu_rules.higher_order import call_rules
from tidu_rules.operation import ArrayGraph, ArrayNode, Operation
from tidu_rules.partitions import halves, presence, present, spread, union
from tidu_rules.primitives.conversion import cast, where
from tidu_rules.primitives.logic import logical_or
from tidu_rules.primitives.products import matmul
from tidu_rules.primitives.reductions import reduce_sum
from tidu_rules.primitives.sequences import cumulative
from tidu_rules.primitives.shapes import reshape
from tidu_rules.primitives.slices import embed
from tidu_rules.primitives.ties import tie
from tidu_rules.subgraphs import GraphPrimitive
from tidu_rules.values import PrimitiveValue, Value, type_of


class SupportedValue(PrimitiveValue):
    """`value` is zero wherever the boolean array `support` is false. `None` says nothing."""

    __slots__ = ("support", "value")

    def __init__(self, builder: SupportTracer, value: Value, support: Value | None) -> None:
        self.builder, self.type, self.value, self.support = builder, type_of(value), value, support


class SupportTracer(Tracer):
    """Its values are tangents or cotangents. It changes no number, except that it turns some NaNs into zeros."""

    def owns(self, value: Value) -> TypeGuard[SupportedValue]:
        return type(value) is SupportedValue and value.builder is self

    def follow(self, value: Value, support: Value | None = None) -> Value:
        return value if self.owns(value) or value.dtype.kind not in "fc" else SupportedValue(self, value, support)

    def release(self, value: Value) -> Value:
        return value.value if self.owns(value) else value

    def support_of(self, value: Value) -> Value | None:
        """Of any value. One that is not a tangent joins tangents only as their zero."""
        if self.owns(value):
            return value.support
        if isinstance(value, PrimitiveValue):
            return apply(cast.bind(dtype=np.dtype(bool)), [value])[0]
        return None if value.any() else broadcast(np.False_, value.shape)

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        primitive = operation.primitive
        if isinstance(primitive, GraphPrimitive) and operation.graphs:
            return self._through_graphs(operation, operands, primitive)
        inline = call_rules(operation).on_supports
        if inline and (inlined := inline(operands, **operation.params)) is not None:
            return inlined
        results = apply(operation, [self.release(x) for x in operands])
        support = self._support(operation, operands, results[0]) if len(results) == 1 else None
        if support is None or is_all_true(_all_examples(support)):
            return list(map(self.follow, results))
        if getattr(primitive, "scales", False) and _may_have_nan(results[0]):
            results = apply(where.bind(), (support, results[0], results[0].dtype.type(0)))
        return [self.follow(results[0], support)]

    def call(self, callee: CompiledFragment, operands: Sequence[Value]) -> Sequence[Value]:
        owned = tuple(map(self.owns, operands))
        given = self._parts(operands)

        def followed() -> tuple[CompiledFragment, list[bool], list[bool]]:
            in_results: list[bool] = []

            def run(*parts: Any) -> list[Value | None]:
                with SupportTracer(self.name) as tracer:
                    results = replay(callee.graph, tracer._joined(parts, owned))
                in_results[:] = map(tracer.owns, results)
                return tracer._parts(results)

            types = [*callee.graph.input_types, *[type.with_dtype(bool) for type in callee.graph.input_types]]
            recording, exists = trace_sparse(self.name, run, [t if x is not None else x for t, x in zip(types, given)])
            return callee.like(recording), exists, in_results

        if (found := callee.derived(("support", owned, *presence(given)), followed)) is None:
            return super().call(callee, operands)
        fragment, exists, in_results = found
        return self._joined(spread(fragment.traced(*present(given)), exists), in_results)

    def _parts(self, values: Sequence[Value]) -> list[Value | None]:
        """The values, followed by their supports."""
        return [*map(self.release, values), *[x.support if self.owns(x) else None for x in values]]

    def _joined(self, parts: Sequence[Any], owned: Sequence[bool]) -> list[Value]:
        return [SupportedValue(self, x, support) if flag else x for x, support, flag in zip(*halves(parts), owned)]

    def _support(self, operation: Operation, operands: Sequence[Value], result: Value) -> Value | None:
        primitive: Any = operation.primitive
        if not (isinstance(primitive, Movement | Elementwise) or primitive in (matmul, cumulative, tie)):
            return None
        active = tuple(map(self.owns, operands))
        if (group := primitive._linearity(active, **operation.params)) is None:
            return None
        supports = {i: self.support_of(x) for i, x in enumerate(operands) if i in group}
        known = present(supports.values())
        if primitive is tie:
            return supports[0]
        if not known and primitive is not embed:
            return None
        if isinstance(primitive, Movement) or primitive is where:
            moved = [_or_everywhere(supports[i], x) if i in supports else x for i, x in enumerate(operands)]
            return apply(operation, moved)[0]
        if primitive is cumulative:
            return apply(operation.with_params(combine="maximum"), known)[0]
        if primitive is matmul:
            axis = result.ndim - 1 - group[0]
            shape = tuple(1 if i == axis else n for i, n in enumerate(known[0].shape))
            known = list(apply(reshape.bind(shape=shape), apply(reduce_sum.bind(axes=(axis,)), known)))
        return broadcast(reduce(_either, known), result.shape) if len(known) == len(supports) else None

    def _through_graphs(
        self, operation: Operation, operands: Sequence[Value], primitive: GraphPrimitive
    ) -> list[Value]:
        """A loop, a branch or a call, in which each support follows its value as one more operand or result.

        The graphs take the last of the operands. Those of a loop are its constants, its carries, and then any others.
        """
        params = operation.params
        in_results = primitive.reach(list(map(self.owns, operands)), **params)
        first = params.get("constants", 0)
        carries = params.get("carries", len(in_results)) if "constants" in params else 0
        carried, owned = slice(first, first + carries), list(map(self.owns, operands))
        owned[carried] = union(owned[carried], in_results)
        supports = [self.support_of(x) if flag else None for x, flag in zip(operands, owned)]
        given, found = presence(supports), [*presence(supports[carried]), *[False] * (len(in_results) - carries)]

        def followed(graph: ArrayGraph, wanted: list[bool]) -> ArrayGraph:
            leading = len(operands) - len(graph.inputs)

            def run(*parts: Any) -> list[Value | None]:
                with SupportTracer(self.name) as tracer:
                    inputs = zip(parts[::2], parts[1::2], owned[leading:])
                    results = replay(graph, [tracer.follow(x, s) if flag else x for x, s, flag in inputs])
                if graph is params.get("test"):
                    return [*results]
                masks = [tracer.support_of(y) if flag else None for y, flag in zip(results, in_results)]
                found[:] = union(found, presence(masks))
                return _paired(list(map(tracer.release, results)), masks, wanted)

            types = zip(graph.input_types, given[leading:])
            parts = [part for type, flag in types for part in (type, type.with_dtype(bool) if flag else None)]
            return trace_sparse(self.name, run, parts)[0].graph

        while True:
            wanted = found.copy()
            given[carried] = wanted[:carries]
            changed = operation.with_graphs(partial(followed, wanted=wanted))
            if found == wanted:
                break
        counts = {"constants": first + sum(given[:first]), "carries": carries + sum(wanted[:carries])}
        changed = changed.with_params(**{name: count for name, count in counts.items() if name in params})
        parts = apply(changed, present(_paired(list(map(self.release, operands)), supports, given)))
        parts = spread(parts, [exists for flag in wanted for exists in (True, flag)])
        return [self.follow(y, s) if flag else y for y, s, flag in zip(parts[::2], parts[1::2], in_results)]


def leaves_zeros(node: ArrayNode) -> bool:
    """Whether a node of a linear graph may give structural zeros although its operands have none."""
    primitive, role = node.operation.primitive, node.role
    if not isinstance(role, Linearized):
        return False
    if node.operation.graphs or call_rules(node.operation).on_supports or primitive is embed:
        return True
    group = primitive._linearity and primitive._linearity(role.active_mask, **node.operation.params)
    return any(not flag and i in (group or ()) for i, flag in enumerate(role.active_mask))


def _paired(values: Sequence[Value], supports: Sequence[Value | None], wanted: Sequence[bool]) -> list[Value | None]:
    """Each value, followed by its support if that is wanted and otherwise by `None`."""
    triples = zip(values, supports, wanted)
    return [part for x, support, flag in triples for part in (x, _or_everywhere(support, x) if flag else None)]


def _or_everywhere(support: Value | None, value: Value) -> Value:
    return broadcast(np.True_, value.shape) if support is None else support


def _either(a: Value, b: Value) -> Value:
    return a if a is b else apply(logical_or.bind(), (a, b))[0]


def _all_examples(value: Value) -> Value:
    """The batch that `value` is one example of under `vmap`, which may be known."""
    while isinstance(value, PrimitiveValue) and hasattr(value, "batch"):
        value = value.batch
    return value


def _may_have_nan(value: Value) -> bool:
    return isinstance(value := _all_examples(value), PrimitiveValue) or has_nan(value)
