"""`custom_jvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import computegraph
from tidu import _trees as tree
from tidu._tracing.array.operands import or_zeros
from tidu._tracing.follow.calls import followed
from tidu._tracing.record.boundary import Function
from tidu._transforms.calls import Linearization
from tidu._transforms.custom import node
from tidu._transforms.custom.derivatives import derivative_values
from tidu._transforms.custom.function import CustomFunction, Invocation, as_pair
from tidu.ad._rule_builder import RuleBuilder
from tidu_rules.builder import apply
from tidu_rules.errors import MissingRuleError, RuleError
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.partitions import replaced
from tidu_rules.values import PrimitiveValue, Value, type_of


class custom_jvp(CustomFunction):
    """A function whose derivative is given by a JVP rule, which serves every mode and order.

    The arguments at `nondiff_argnums` may be anything, and are passed to the rule first.

    >>> import numpy as np, tidu
    >>> @custom_jvp
    ... def log1pexp(x):
    ...     return np.logaddexp(0, x)
    >>> @log1pexp.defjvp
    ... def _(primals, tangents):
    ...     (x,), (dx,) = primals, tangents
    ...     return log1pexp(x), dx * (1 - 1 / (1 + np.exp(x)))
    >>> float(tidu.grad(log1pexp)(100.0))
    1.0
    """

    def defjvp(self, jvp: Function) -> Function:
        """Sets `jvp(*nondiff, primals, tangents)`, which returns `(result, tangent of the result)`."""
        self._rules, self._definition = (jvp,), ("defjvp", jvp)
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Sets for each argument `jvp(tangent, result, *primals)`, its term of the result's tangent, or `None`."""
        if self.nondiff_argnums:
            raise RuleError("defjvps does not go with nondiff_argnums. Use defjvp, or None for those arguments.")
        self._rules, self._definition = (functools.partial(_sum_of_terms, self, jvps),), ("defjvps", *jvps)

    def _linearize(self, invocation: Invocation, values: Sequence[Value], active: Sequence[bool]) -> Linearization:
        if not invocation.rules:
            raise MissingRuleError(
                f"{self._name} has no JVP rule, and a derivative flows through it. Add one:\n\n"
                f"    @{self._name}.defjvp\n    def _(primals, tangents):\n        return ..., ...  # result, tangent\n"
            )
        (rule,), subject = invocation.rules, f"the JVP rule of {self._name}"
        primals = values[: invocation.argument_count]

        def consume(returned: Any) -> tuple[list[Value], list[Value | None]]:
            result, tangent = as_pair(returned, subject, "(result, tangent of the result)", rule)
            outputs = invocation.outputs(result, rule)
            types = list(map(type_of, outputs))
            return outputs, derivative_values(subject, rule, tangent, invocation.result_structure, types)

        with _TangentRecorder("custom_jvp", subject) as builder:
            seeds = [builder.add_linear_input(type_of(value)) for value in primals]
            pair = invocation.template.fill(primals), invocation.template.fill_tangents(seeds)
            outputs, tangents = invocation.run(rule, values, consume, *invocation.static, *pair)
            results = [builder.linear_result(tangent, rule) for tangent in tangents]
            graph, residuals = builder.finish([result for result in results if result is not None])
        if any(isinstance(output, PrimitiveValue) and output.builder is builder for output in outputs):
            # One operation, such as a loop, computed both the result and its tangent.
            outputs = node.call(invocation, [value for value, flag in zip(values, invocation.traced) if flag])

        def linear(*tangents: Value) -> list[Value | None]:
            found = _replay_nonzero(graph, [*residuals, *replaced(active, tangents, [None] * len(active))])
            return replaced([result is not None for result in results], found, [None] * len(results))

        return outputs, linear


class _TangentRecorder(RuleBuilder):
    """Records only what touches a tangent. The rest of a rule runs as usual, and so may branch on its primals."""

    stages = False


def _replay_nonzero(graph: ArrayGraph, values: Sequence[Value | None]) -> list[Value | None]:
    """Replays a linear graph, leaving out the terms of the tangents that are `None`, whose slopes may be infinite."""

    def run(step: ArrayNode, operands: list[Value | None]) -> Sequence[Value | None]:
        mask = getattr(step.role, "active_mask", ())
        if mask and all(x is None for x, flag in zip(operands, mask) if flag) and not step.operation.effectful:
            return [None] * len(step.outputs)
        return apply(step.operation, or_zeros(operands, [graph.types[id] for id in step.inputs]))

    return computegraph.evaluate(computegraph.compile(graph), values, run)


def _sum_of_terms(function: custom_jvp, jvps: Sequence[Any], primals: Any, tangents: Any, **keywords: Any) -> Any:
    if len(jvps) != len(primals):
        raise RuleError(f"{function._name} has {len(primals)} arguments, and defjvps was given {len(jvps)} rules.")
    result = function(*primals, **keywords)
    terms = [followed(jvp)(tangent, result, *primals) for jvp, tangent in zip(jvps, tangents) if jvp is not None]
    return result, tree.map(lambda first, *others: sum(others, first), *terms) if terms else None
