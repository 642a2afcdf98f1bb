"""Forward mode: each value carries its tangent, so nothing is stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu import tree
from tidu._record.boundary import as_argument, flatten_values, kind_of, require_callable, unflatten_results
from tidu._transforms.anchors import RuleScope, anchored
from tidu._transforms.arguments import release_aux, split_aux
from tidu._transforms.derivative import Derivative
from tidu._transforms.differentiator import ActiveValue, Differentiator
from tidu._transforms.tangents import differentiable_values, matching_values, or_zeros
from tidu_rules.errors import TraceError
from tidu_rules.operation import Operation
from tidu_rules.tracebacks import with_user_traceback
from tidu_rules.values import Value, type_of


class ForwardMode(Differentiator):
    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        rule = operation.primitive._forward_rule
        if rule is None:
            return super().apply(operation, operands)
        with RuleScope(self.name):
            return list(map(self.pair, *rule(*self.split(operands), **operation.params)))

    def link(self, derivative: Derivative, saved: list[Value], links: list[Value]) -> Sequence[Value]:
        if derivative.has_linear_effect:
            links = [anchored(link, self) for link in links]
        with np.errstate(all="ignore"):
            return (derivative.forward.plain if self.plain else derivative.forward.traced)(*saved, *links)

    def pair(self, value: Value, tangent: Value | None) -> Value:
        if tangent is not None and self.first_input is None:
            self.first_input = value, tangent
        return value if tangent is None else ActiveValue(self, type_of(value), value, tangent)

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        return [self.primal(value) for value in values], [value.link if self.owns(value) else None for value in values]


def jvp_values(
    function: Callable[..., Sequence[Value]], primals: Sequence[Value], tangents: Sequence[Value | None]
) -> tuple[list[Value], list[Value | None]]:
    """The outputs of `function`, which takes and returns values, and their tangents. `None` is zero."""
    with ForwardMode("jvp") as mode:
        return mode.split(function(*map(mode.pair, primals, tangents)))


@with_user_traceback
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative in the direction `tangents`. With `has_aux`, the extra result comes third.

    >>> jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (np.float64(6.0), np.float64(3.0))
    """
    require_callable(fun, "jvp")
    if type(primals) not in (tuple, list) or type(tangents) not in (tuple, list):
        raise TraceError("jvp takes its primals and its tangents as tuples: jvp(f, (x,), (dx,)).")
    leaves, structure = tree.flatten(tuple(primals))
    values = differentiable_values("jvp", leaves)
    directions = matching_values("tangent", tuple(tangents), structure, [type_of(value) for value in values])
    with ForwardMode("jvp") as mode:
        arguments = [as_argument(mode.pair(*pair), kind_of(leaf)) for *pair, leaf in zip(values, directions, leaves)]
        result, aux = split_aux(fun(*tree.unflatten(structure, arguments)), has_aux)
        outputs, result_structure = flatten_values(result, "the result of a function under jvp")
        aux = release_aux(aux, mode)
    outputs, slopes = mode.split(outputs)
    pair = [unflatten_results(result_structure, x) for x in (outputs, or_zeros(slopes, list(map(type_of, outputs))))]
    return (*pair, aux) if has_aux else tuple(pair)
