"""Reads products and quotients of small arrays, whatever their order and grouping."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from computegraph import LocalValueId
from tidu._compiler.recognise.index import GraphIndex
from tidu_rules.operation import ArrayNode
from tidu_rules.primitives import arithmetic, conversion, logic, reductions
from tidu_rules.sizes import Shape, element_count

DEEPEST_PRODUCT = 3


class Aligned(NamedTuple):
    """`value`, which reshaped to `shape` broadcasts against the large array."""

    value: LocalValueId
    shape: Shape

    def padded(self, ndim: int) -> Shape:
        return (1,) * (ndim - len(self.shape)) + self.shape


class Factor(NamedTuple):
    base: Aligned
    power: float


def aligned(index: GraphIndex, value: LocalValueId, nodes: list[int]) -> Aligned:
    return Aligned(index.squeezed(value, nodes), index.types[value].shape)


def operands_of(index: GraphIndex, node: ArrayNode, shape: Shape, nodes: list[int]) -> list[Aligned] | None:
    """The operands of an elementwise node whose result has been reshaped to `shape`."""
    parts, size = [], node.type.size
    for value in node.inputs:
        part, own = aligned(index, value, nodes), index.types[value].size
        if node.type.shape != shape and own not in (1, size):
            return None
        parts.append(part._replace(shape=shape) if own == size else part._replace(shape=()) if own == 1 else part)
    return parts


def factors_of(index: GraphIndex, whole: Factor, nodes: list[int], depth: int = 0) -> list[Factor]:
    """`whole` as a product of powers. A root is not looked into, and the constant 1 is left out."""
    (value, shape), power = whole
    if index.number(value) == 1:
        return []
    node = index.producer(
        value, arithmetic.multiply, arithmetic.divide, arithmetic.reciprocal, arithmetic.sqrt, arithmetic.power
    )
    passed: list[int] = []
    parts = operands_of(index, node, shape, passed) if node and depth < DEEPEST_PRODUCT else None
    if node is None or parts is None:
        return [whole]
    primitive = node.operation.primitive
    if primitive in (arithmetic.sqrt, arithmetic.power):
        exponent = 0.5 if primitive is arithmetic.sqrt else index.number(parts[1].value)
        if exponent not in (0.5, -0.5):
            return [whole]
        nodes += (node.id, *passed)
        return [Factor(_radicand(index, parts[0], nodes), power * exponent)]
    nodes += (node.id, *passed)
    signs = (1, 1) if primitive is arithmetic.multiply else (1, -1) if primitive is arithmetic.divide else (-1,)
    return [
        f for part, sign in zip(parts, signs) for f in factors_of(index, Factor(part, power * sign), nodes, depth + 1)
    ]


def _radicand(index: GraphIndex, part: Aligned, nodes: list[int]) -> Aligned:
    """A half power is simplified to `sqrt(where(x == -inf, inf, x + 0))`, of which this finds `x`."""
    guard = index.producer(part.value, conversion.where)
    test = guard and index.producer(guard.inputs[0], logic.equal)
    unsigned = guard and index.producer(guard.inputs[2], arithmetic.add)
    if not (guard and test and unsigned) or test.inputs[0] != unsigned.inputs[0]:
        return part
    if [index.number(node.inputs[1]) for node in (test, guard, unsigned)] != [-math.inf, math.inf, 0]:
        return part
    nodes += (guard.id, test.id, unsigned.id)
    return part._replace(value=index.squeezed(test.inputs[0], nodes))


def scaling(node: ArrayNode, value: LocalValueId) -> tuple[LocalValueId, int] | None:
    """What a `multiply` or `divide` scales `value` by, and to which power."""
    a, b = node.inputs
    if node.operation.primitive is arithmetic.divide:
        return (b, -1) if a == value != b else None
    return None if a == b else (b if a == value else a, 1)


def mean_at(index: GraphIndex, value: LocalValueId, nodes: list[int]) -> ArrayNode | None:
    """The `reduce_sum` that `value` is the mean of."""
    node = index.producer(index.squeezed(value, nodes), arithmetic.multiply, arithmetic.divide)
    for summed in node.inputs if node else ():
        passed: list[int] = []
        total = index.producer(index.squeezed(summed, passed), reductions.reduce_sum)
        by = node and scaling(node, summed)
        if node and total and by:
            shape = index.types[total.inputs[0]].shape
            if _divides_by(index.number(by[0]), by[1], element_count(shape[a] for a in total.operation.params["axes"])):
                nodes += (node.id, total.id, *passed)
                return total
    return None


def _divides_by(number: Any, power: int, count: Any) -> bool:
    if type(count) is int and type(number) is float and power == 1:
        return math.isclose(number * count, 1, rel_tol=2**-23)
    return power == -1 and number == count
