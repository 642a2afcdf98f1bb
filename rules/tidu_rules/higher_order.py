"""Primitives that have graphs or functions among their parameters, and the further rules that only these need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tidu_rules.operation import Operation
from tidu_rules.primitive import Primitive, Rule


@dataclass(frozen=True)
class CallRules:
    """Each is described by the method of `HigherOrder` that sets it."""

    linearization: Callable[..., Any] | None = None
    forward_mode: Callable[..., Any] | None = None
    separation: Callable[..., Any] | None = None
    on_tangents: Callable[..., Any] | None = None
    on_supports: Callable[..., Any] | None = None


_NONE = CallRules()


class HigherOrder(Primitive):
    """A loop, a branch or a call. These rules work on values, with `None` for zero."""

    call_rules = _NONE

    def def_linearization(self, rule: Rule) -> Rule:
        """Sets `rule(values, active, **params)`, which returns the results and a linear function of active tangents.

        It replaces both the application and the JVP rule, where the derivative needs more than the results kept.
        """
        self.call_rules = replace(self.call_rules, linearization=rule)
        return rule

    def def_forward_mode(self, rule: Rule) -> Rule:
        """Sets `rule(values, tangents, **params)`, which returns the results and their tangents in one pass."""
        self.call_rules = replace(self.call_rules, forward_mode=rule, linearization=None)
        return rule

    def def_separation(self, rule: Rule) -> Rule:
        """Sets `rule(builder, values, linear, **params)`, which computes the results by a primal and a linear half.

        It returns `None` if the application is already nothing but linear.
        """
        self.call_rules = replace(self.call_rules, separation=rule)
        return rule

    def def_on_tangents(self, rule: Rule) -> Rule:
        """Sets `rule(values, **params)`, which stands in for an application to tangents.

        Its steps are then checked for linearity, and transposed, one by one.
        """
        self.call_rules = replace(self.call_rules, on_tangents=rule)
        return rule

    def def_on_supports(self, rule: Rule) -> Rule:
        """Sets `rule(values, **params)`, which stands in so that structural zeros are followed inside, or is `None`."""
        self.call_rules = replace(self.call_rules, on_supports=rule)
        return rule


def call_rules(operation: Operation) -> CallRules:
    return operation.primitive.call_rules if isinstance(operation.primitive, HigherOrder) else _NONE


class Sealed(Primitive):
    """Its `impl` runs the graphs among its parameters as they were recorded, so no pass may look into them."""

    _hides_graphs = True
