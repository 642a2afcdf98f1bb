"""What the builders of forward and reverse mode share: computing each operation, and finding its derivative."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeGuard

from tidu._tracing.record.tracer import Tracer
from tidu.ad._derivative import Derivative, is_reusable
from tidu.ad._heap import expect_large_arrays
from tidu.ad._unknown_slopes import UnknownSlope, is_effect_without_rule, unknown_among
from tidu_rules.builder import apply
from tidu_rules.caches import BoundedCache
from tidu_rules.higher_order import call_rules
from tidu_rules.operation import Operation
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

_DERIVATIVES: BoundedCache[tuple[Any, ...], Derivative] = BoundedCache(1 << 15)


class ActiveValue(PrimitiveValue):
    """A value that depends on what is differentiated. `link` is its tangent, or its place on the tape."""

    __slots__ = ("link", "value")

    def __init__(self, builder: Differentiator, type: ArrayType, value: Value, link: Any) -> None:
        self.builder, self.type, self.value, self.link = builder, type, value, link

    def primal(self) -> Value:
        return self.value


class Differentiator(Tracer):
    """Values that do not depend on the inputs, or depend on them only in steps, leave as they are."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        expect_large_arrays()
        self.plain = SCOPE.get() is None  # whether nothing further out is traced
        self.first_input: tuple[Value, Any] | None = None  # its value and its link
        self.has_unknown_slopes = False

    def link(self, derivative: Derivative, saved: tuple[Value, ...], links: list[Any]) -> Sequence[Any]:
        """The links of an operation's active outputs, from those of its active inputs."""
        raise NotImplementedError

    def owns(self, value: Value) -> TypeGuard[ActiveValue]:
        return type(value) is ActiveValue and value.builder is self

    def primal(self, value: Value) -> Value:
        return value.value if self.owns(value) else value

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        values, links = [], []
        key: list[Any] = [operation]
        for x in operands:
            if type(x) is ActiveValue and x.builder is self:
                values.append(x.value)
                links.append(x.link)
                key.append(x.type)
            else:
                values.append(x)
                key.append((x.shape, x.dtype))
        derivative = _DERIVATIVES.get(tuple(key))
        if derivative is not None and derivative.primal is None:
            results = operation.evaluate(values) if self.plain else apply(operation, values)
            return self._linked(derivative, (*values, *results), results, links)

        if is_effect_without_rule(operation):
            self.has_unknown_slopes, link = True, UnknownSlope(operation.name, current_source())
            results = apply(operation, values)
            return [ActiveValue(self, type_of(y), y, link) if y.dtype.kind in "fc" else y for y in results]
        types, active = [type_of(value) for value in values], tuple(map(self.owns, operands))
        if (linearization := call_rules(operation).linearization) is not None:
            results, function = linearization(values, active, **operation.params)
            subject, inputs = f"the derivative of {operation.name}", list(compress(types, active))
            derivative = Derivative.of_function(subject, function, inputs, list(map(type_of, results)))
            return self._linked(derivative, tuple(map(self.primal, derivative.captured)), results, links)
        derivative = derivative or Derivative.of_operation(operation, types, active)
        if is_reusable(operation):
            _DERIVATIVES.keep(tuple(key), derivative)
        captured = list(map(self.primal, derivative.captured))
        results = derivative.primal.traced(*values, *captured) if derivative.primal else apply(operation, values)
        return self._linked(derivative, (*values, *results, *captured), results[: len(derivative.types)], links)

    def _linked(
        self, derivative: Derivative, known: tuple[Value, ...], results: Sequence[Value], links: list[Any]
    ) -> list[Value]:
        """`results`, made active. `known` has the values that the derivative's `saved` picks from."""
        outputs = list(results)
        if derivative.active_outputs:
            if self.has_unknown_slopes and (unknown := unknown_among(links, derivative.has_linear_effect)):
                new_links: Sequence[Any] = [unknown] * len(derivative.active_outputs)
            else:
                new_links = self.link(derivative, derivative.save(known), links)
            for position, link in zip(derivative.active_outputs, new_links):
                type = derivative.types[position]
                y = outputs[position]
                outputs[position] = ActiveValue(self, type_of(y) if type.symbolic else type, y, link)
        return outputs
