"""Forward mode: each value carries its tangent, so nothing is stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu._tracing.record.fragments import CompiledFragment
from tidu._tracing.record.replay import replay
from tidu._tracing.record.tidy import trace_sparse
from tidu.ad._anchors import RuleScope, anchored
from tidu.ad._derivative import Derivative
from tidu.ad._differentiator import ActiveValue, Differentiator
from tidu.ad._rule_builder import RuleBuilder
from tidu.ad._support import SupportTracer
from tidu.ad._unknown_slopes import require_known
from tidu_rules.higher_order import HigherOrder, call_rules
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import halves, presence, present, spread
from tidu_rules.values import Value, type_of


class ForwardMode(Differentiator):
    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        rule = call_rules(operation).forward_mode
        if rule is None:
            return super().apply(operation, operands)
        with RuleScope(self.name):
            return list(map(self.pair, *rule(*self.split(operands), **operation.params)))

    def call(self, callee: CompiledFragment, operands: Sequence[Value]) -> Sequence[Value]:
        values, tangents = self.split(operands)
        active = presence(tangents)

        def with_tangents() -> tuple[CompiledFragment, list[bool]]:
            types = callee.graph.input_types
            moving = [type if flag else None for type, flag in zip(types, active)]
            recording, exists = trace_sparse(self.name, partial(jvp_graph, callee.graph), [*types, *moving])
            return callee.like(recording), exists

        if (found := callee.derived(("jvp", *active), with_tangents)) is None:
            return super().call(callee, operands)
        return list(map(self.pair, *halves(spread(found[0].traced(*values, *present(tangents)), found[1]))))

    def link(self, derivative: Derivative, saved: tuple[Value, ...], links: list[Value]) -> Sequence[Value]:
        if derivative.has_linear_effect:
            links = [anchored(link, self) for link in links]
        with np.errstate(all="ignore"):
            return (derivative.forward.plain if self.plain else derivative.forward.traced)(*saved, *links)

    def pair(self, value: Value, tangent: Value | None) -> Value:
        if tangent is not None and self.first_input is None:
            self.first_input = value, tangent
        return value if tangent is None else ActiveValue(self, type_of(value), value, tangent)

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        require_known(tangents := [value.link if self.owns(value) else None for value in values])
        return [self.primal(value) for value in values], tangents


class SupportedForwardMode(ForwardMode):
    """Also follows the structural zeros of tangents. One that has none goes the quicker way, without a support."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.supports = SupportTracer(name)

    def link(self, derivative: Derivative, saved: tuple[Value, ...], links: list[Value]) -> Sequence[Value]:
        if not (derivative.leaves_zeros or any(map(self.supports.owns, links))):
            return super().link(derivative, saved, links)
        if derivative.has_linear_effect:
            links = [anchored(link, self) for link in links]
        with np.errstate(all="ignore"):
            return list(map(self._settled, derivative.forward.traced(*saved, *map(self.supports.follow, links))))

    def pair(self, value: Value, tangent: Value | None) -> Value:
        return super().pair(value, None if tangent is None else self._settled(tangent))

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        values, tangents = super().split(values)
        return values, [None if tangent is None else self.supports.follow(tangent) for tangent in tangents]

    def _settled(self, tangent: Value) -> Value:
        return tangent.value if self.supports.owns(tangent) and tangent.support is None else tangent


def jvp_values(
    function: Callable[..., Sequence[Value]], primals: Sequence[Value], tangents: Sequence[Value | None]
) -> tuple[list[Value], list[Value | None]]:
    """The outputs of `function`, which takes and returns values, and their tangents. `None` is zero."""
    with ForwardMode("jvp") as mode:
        return mode.split(function(*map(mode.pair, primals, tangents)))


def jvp_graph(graph: ArrayGraph, *pairs: Any) -> list[Any]:
    """From the inputs of `graph` followed by their tangents, to its outputs followed by theirs."""
    outputs, tangents = jvp_values(lambda *values: replay(graph, values), *halves(pairs))
    return [*outputs, *tangents]


def def_forward_rule(primitive: HigherOrder, rule: Callable[..., Any]) -> None:
    """Derives the JVP rule of a primitive that holds a graph from `rule(values, tangents, **params)`.

    That gives the results along with their tangents, so that a loop runs once for both.
    """

    def jvp(builder: RuleBuilder, primals: Any, outputs: Any, tangents: Any, **params: Any) -> list[Any]:
        results, slopes = rule(as_values(primals), as_values(tangents), **params)
        builder.restate(results)
        return as_arrays(slopes)

    primitive.def_forward_mode(rule)
    primitive.def_jvp(jvp)
