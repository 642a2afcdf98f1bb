"""Rules for elementwise operations. None assumes that a value is finite."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._compiler.simplify.rewriter import Rewriter, Rules
from tidu_rules.facts import Structure
from tidu_rules.operation import Operation
from tidu_rules.primitives import arithmetic, conversion, logic, sources
from tidu_rules.primitives.arithmetic import multiply
from tidu_rules.sizes import Shape


def _shape(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> Shape:
    return operation.result_types(tuple([r.types[id] for id in inputs]))[0].shape


def _uniform_constant(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    value = operation.params["literal"].value
    if value.ndim == 0 or value.size == 0:
        return None
    first = value[(0,) * value.ndim]
    if first.tobytes() != value[(-1,) * value.ndim].tobytes() or value.tobytes() != first.tobytes() * value.size:
        return None
    return r.broadcast(r.constant(first), value.shape)


def _before_broadcasting(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """Elementwise operations broadcast by themselves, and work on the smaller shape is less work."""
    narrow = tuple([r.broadcast_from.get(id, id) for id in inputs])
    return None if narrow == inputs else r.broadcast(r.emit_all(operation, narrow)[0], _shape(r, operation, inputs))


def _of_numbers(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    numbers = []
    for id in inputs:
        if (number := r.number(id)) is None:
            return None
        numbers.append(number)
    with np.errstate(all="ignore"):
        try:
            return r.constant(np.asarray(operation.evaluate(numbers)[0]))
        except ValueError:  # it is for the run to raise, if it gets here
            return None


def _times_one(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    for x, factor in (inputs, inputs[::-1]):
        if r.types[x].dtype.kind != "c" and r.number(factor) == 1:
            return x
    return None


def _over_power_of_two(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """The reciprocal is exact, so the product has the quotient's bits. Within these limits float16 holds it too."""
    divisor = r.number(inputs[1])
    if (
        divisor is None
        or divisor.dtype.kind != "f"
        or abs(np.frexp(divisor)[0]) != 0.5
        or not 1e-4 < abs(divisor) < 1e4
    ):
        return None
    return r.emit(multiply, inputs[0], r.constant(1 / divisor))


def _decided_choice(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    condition, chosen, other = inputs
    if (decision := r.number(condition)) is not None:
        return r.broadcast(chosen if decision else other, _shape(r, operation, inputs))
    if (inner := r.made_by(chosen, conversion.where)) and inner.inputs[0] == condition:
        return r.broadcast(r.emit(conversion.where, condition, inner.inputs[1], other), _shape(r, operation, inputs))
    negation = r.made_by(condition, logic.invert, logic.logical_not)
    if negation and r.types[negation.inputs[0]].dtype.kind == "b":
        return r.emit(conversion.where, negation.inputs[0], other, chosen)
    return None


def _decided_logic(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    if r.types[inputs[0]].dtype.kind != "b":
        return None
    for x, other in (inputs, inputs[::-1]):
        if (known := r.number(other)) is not None:
            is_and = operation.primitive in (logic.logical_and, logic.bitwise_and)
            return x if bool(known) == is_and else r.broadcast(other, r.types[x].shape)
    return inputs[0] if inputs[0] == inputs[1] else None


def _small_power(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    """Whole and half powers as products and roots, whose error stays within what is allowed for `power`."""
    (x, _), exponent, kind = inputs, r.number(inputs[1]), r.types[inputs[0]].dtype.kind
    if exponent is None or kind == "c" or (kind == "f" and r.exact) or not (-3 if kind == "f" else 0) <= exponent <= 4:
        return None
    whole, fraction = divmod(abs(float(exponent)), 1)
    if fraction not in (0, 0.5) or (fraction and whole > 1):
        return None
    number: Any = exponent.dtype.type
    if exponent == 0:
        return r.broadcast(r.constant(number(1)), r.types[x].shape)
    root = None
    if fraction:  # `power` takes -0 and -inf as if they had no sign
        is_minus_infinity = r.emit(logic.equal, x, r.constant(number(-np.inf)))
        x = r.emit(
            conversion.where,
            is_minus_infinity,
            r.constant(number(np.inf)),
            r.emit(arithmetic.add, x, r.constant(number(0))),
        )
    if exponent < 0 and whole:
        x = r.emit(arithmetic.reciprocal, x)
    if fraction:
        root = r.emit(arithmetic.sqrt, x)
        root = r.emit(arithmetic.reciprocal, root) if exponent < 0 and not whole else root
    square = r.emit(multiply, x, x)
    product = [None, x, square, r.emit(multiply, square, x), r.emit(multiply, square, square)][int(whole)]
    return product if root is None else root if product is None else r.emit(multiply, product, root)


def _same_dtype(r: Rewriter, operation: Operation, inputs: tuple[int, ...]) -> int | None:
    return inputs[0] if r.types[inputs[0]].dtype == operation.params["dtype"] else None


RULES: Rules = {
    sources.constant: [_uniform_constant],
    Structure.ELEMENTWISE: [_before_broadcasting, _of_numbers],
    arithmetic.multiply: [_times_one],
    arithmetic.divide: [_over_power_of_two],
    conversion.where: [_decided_choice],
    **dict.fromkeys((logic.logical_and, logic.logical_or, logic.bitwise_and, logic.bitwise_or), (_decided_logic,)),
    arithmetic.power: [_small_power],
    conversion.cast: [_same_dtype],
}
