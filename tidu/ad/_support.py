"""Follows which entries of a tangent can be other than zero, so that one singular slope spoils no other entry.

A Jacobian pushes unit vectors through a linear map. Their zeros are structural: where one meets an infinite slope
the answer is 0, and not the NaN that `0 * inf` gives.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from tidu._tracing.array.operands import broadcast
from tidu._tracing.record.fragments import CompiledFragment
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace_sparse
from tidu._tracing.record.tracer import Tracer
from tidu_rules.builder import apply
from tidu_rules.built_in import Elementwise, Movement
from tidu_rules.operation import Operation
from tidu_rules.partitions import halves, presence, present, spread
from tidu_rules.primitives.conversion import where
from tidu_rules.primitives.logic import logical_or
from tidu_rules.values import PrimitiveValue, Value, type_of


class SupportedValue(PrimitiveValue):
    """`value` is zero wherever the boolean array `support` is false. `None` says nothing."""

    __slots__ = ("support", "value")

    def __init__(self, builder: SupportTracer, value: Value, support: Value | None) -> None:
        self.builder, self.type, self.value, self.support = builder, type_of(value), value, support


class SupportTracer(Tracer):
    """Its values are tangents, so every operation that it sees is linear in them, and adds only zeros to them."""

    def owns(self, value: Value) -> TypeGuard[SupportedValue]:
        return type(value) is SupportedValue and value.builder is self

    def release(self, value: Value) -> Value:
        return value.value if self.owns(value) else value

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        results = apply(operation, [self.release(x) for x in operands])
        support = self._support(operation, operands, results[0]) if len(results) == 1 else None
        if support is not None and getattr(operation.primitive, "scales", False):
            results = apply(where.bind(), (support, results[0], results[0].dtype.type(0)))
        return [SupportedValue(self, result, support) for result in results]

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
        active = tuple(map(self.owns, operands))
        supports: list[Any] = [x.support for x in operands if self.owns(x)]
        if any(support is None for support in supports) or not isinstance(primitive, Movement | Elementwise):
            return None
        group = primitive._linearity(active, **operation.params)  # type: ignore[misc]
        if group is None:
            return None
        if isinstance(primitive, Elementwise) and primitive is not where:
            return broadcast(functools.reduce(lambda a, b: apply(logical_or.bind(), (a, b))[0], supports), result.shape)
        moved: list[Any] = [
            x.support if self.owns(x) else broadcast(np.False_, x.shape) if i in group else x
            for i, x in enumerate(operands)
        ]
        (support,) = apply(operation, moved)
        return support if support.dtype == np.bool_ else None
