"""Makes every running derivative pass through a value, even one that does not depend on what it differentiates."""

from __future__ import annotations

from tidu._tracing.record.recorder import GraphValue, Recorder
from tidu._tracing.record.tracer import Tracer
from tidu.ad._differentiator import ActiveValue, Differentiator
from tidu.ad._rule_builder import RuleBuilder
from tidu_rules.builder import apply
from tidu_rules.primitives.ties import tie
from tidu_rules.scope import SCOPE
from tidu_rules.values import Value, type_of


class RuleScope(Tracer):
    """Surrounds a derivative rule, or a function that has its own. The derivatives further out do not look inside."""


def anchored(value: Value, derived_by: Differentiator | None = None) -> Value:
    """`value`, tied to an input of each running derivative, and to those of each graph that one may later replay.

    A tangent or cotangent is tied only to what encloses the transform that it was `derived_by`.
    """
    anchors: list[Value] = []
    scope = SCOPE.get()
    while scope is not None and not isinstance(builder := scope.builder, RuleBuilder | RuleScope):
        encloses = derived_by is None or derived_by.closed or builder.age < derived_by.age
        if encloses and isinstance(builder, Differentiator) and builder.first_input is not None:
            primal, link = builder.first_input
            anchors.append(ActiveValue(builder, type_of(primal), primal, link))
        elif encloses and isinstance(builder, Recorder):
            types = builder.graph.types
            anchors += [GraphValue(builder, types[id], id) for id in builder.inputs if types[id].inexact]
        scope = scope.outer
    return apply(tie.bind(), [value, *anchors])[0] if anchors and value.dtype.kind in "fc" else value
