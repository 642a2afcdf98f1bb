"""What the builders of forward and reverse mode share: computing each operation, and finding its derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tidu._record.tracer import Tracer
from tidu._transforms.derivative import Derivative, is_reusable
from tidu._transforms.heap import expect_large_arrays
from tidu_rules.builder import apply
from tidu_rules.operation import Operation
from tidu_rules.scope import SCOPE
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

_MOST_REMEMBERED = 1 << 15
_DERIVATIVES: dict[tuple[Any, ...], Derivative] = {}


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

    def link(self, derivative: Derivative, saved: list[Value], links: list[Any]) -> Sequence[Any]:
        """The links of an operation's active outputs, from those of its active inputs."""
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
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
        if derivative is None:
            derivative, outputs, known = self._derive(operation, values, key)
        else:
            outputs = list(operation.evaluate(values) if self.plain else apply(operation, values))
            known = values + outputs
        if derivative.active_outputs:
            new_links = self.link(derivative, [known[position] for position in derivative.saved], links)
            for position, link in zip(derivative.active_outputs, new_links):
                outputs[position] = ActiveValue(self, derivative.types[position], outputs[position], link)
        return outputs

    def _derive(
        self, operation: Operation, values: list[Value], key: list[Any]
    ) -> tuple[Derivative, list[Value], list[Value]]:
        """The derivative, the outputs, and the values that the derivative's `saved` picks from."""
        types, active = [type_of(value) for value in values], tuple(type(part) is ArrayType for part in key[1:])
        linearization = operation.primitive._linearization
        if linearization is not None:
            outputs, function = linearization(values, active, **operation.params)
            inputs = [type for type, flag in zip(types, active) if flag]
            subject = f"the derivative of {operation.name}"
            derivative, known = Derivative.of_function(subject, function, inputs, list(map(type_of, outputs))), []
        else:
            derivative = Derivative.of_operation(operation, types, active)
            outputs = apply(operation, values)
            known = [*values, *outputs]
        if linearization is None and is_reusable(operation):
            if len(_DERIVATIVES) >= _MOST_REMEMBERED:
                _DERIVATIVES.clear()
            _DERIVATIVES[tuple(key)] = derivative
        return derivative, list(outputs), [*known, *map(self.primal, derivative.captured)]
