"""`custom_vjp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tidu import _trees as tree
from tidu._tracing.array.operands import or_zeros, zeros
from tidu._tracing.record.boundary import as_result
from tidu._tracing.record.templates import Template, split
from tidu._transforms.calls import Linearization
from tidu._transforms.custom.closures import closed_over, rebound
from tidu._transforms.custom.derivatives import derivative_values
from tidu._transforms.custom.function import CustomFunction, Invocation, as_pair
from tidu._transforms.custom.node import example_by_example
from tidu._transforms.custom.opaque import Backward, custom_linear, try_to_record
from tidu_rules.builder import apply
from tidu_rules.errors import MissingRuleError, RuleError, TraceError
from tidu_rules.partitions import replaced
from tidu_rules.source import definition_source
from tidu_rules.values import PrimitiveValue, Value, type_of


class custom_vjp(CustomFunction):
    """A function whose gradient is given by a backward function, which need be neither linear nor traceable.

    If it is both, it serves forward mode too. The arguments at `nondiff_argnums` are passed to it first.

    >>> import numpy as np, tidu
    >>> @custom_vjp
    ... def clip_gradient(x, limit):
    ...     return x
    >>> clip_gradient.defvjp(lambda x, limit: (x, limit), lambda limit, g: (np.clip(g, -limit, limit), None))
    >>> float(tidu.grad(lambda x: 100 * clip_gradient(x, 2.0))(1.0))
    2.0
    """

    _has_backward_function = True

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Sets `fwd(*arguments)`, which returns `(result, residuals)`, and `bwd(*nondiff, residuals, cotangent)`.

        `bwd` returns a tuple with a cotangent for each differentiable argument. `None` is zero.
        """
        self._rules, self._definition = (fwd, bwd), ("defvjp", fwd, bwd)

    def _linearize(self, invocation: Invocation, values: Sequence[Value], active: Sequence[bool]) -> Linearization:
        if not invocation.rules:
            raise MissingRuleError(
                f"{self._name} has no backward function, and a derivative flows through it. Add one:\n\n"
                f"    {self._name}.defvjp(forward, backward)\n"
            )
        outputs, saved, template = _forward(invocation, values)
        inexact = [output.dtype.kind in "fc" for output in outputs]
        if not any(inexact):
            return outputs, lambda *tangents: [None] * len(outputs)
        hidden = closed_over(template.others)
        residuals = [*saved, *[array._read() for array in hidden], *values[invocation.argument_count :]]
        input_types = [type_of(value) if flag else None for value, flag in zip(values, active)]
        output_types, ends = list(map(type_of, outputs)), (len(saved), len(saved) + len(hidden), len(residuals))

        def backward(*operands: Value) -> list[Value]:
            blank = [None if flag else zeros(type) for flag, type in zip(inexact, output_types)]
            leaves = map(as_result, replaced(inexact, operands[ends[2] :], blank))
            pair = template.fill(operands[: ends[0]]), tree.unflatten(invocation.result_structure, leaves)
            with rebound(hidden, operands[ends[0] : ends[1]]):
                return _backward(invocation, operands[: ends[2]], pair, input_types)

        types, recording = tuple(type for type in output_types if type.inexact), None
        # On concrete values it runs in the backward pass, and sees concrete values there.
        if any(isinstance(value, PrimitiveValue) for value in (*values, *residuals)):
            recording = try_to_record(self._name, lambda *cotangents: backward(*residuals, *cotangents), types)
        graph, operands = recording or (None, residuals)
        opaque = Backward(self._name, None if recording else backward, len(operands))
        operation = custom_linear.bind(backward=opaque, graph=graph, types=types, transposed=True)
        return outputs, lambda *tangents: replaced(
            inexact, apply(operation, [*operands, *tangents]), [None] * len(inexact)
        )


def _forward(invocation: Invocation, values: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], Template]:
    """The outputs, the values among the residuals, and the rest of the residuals."""
    fwd, subject = invocation.rules[0], f"the forward function of {invocation.name}"
    templates: list[Template] = []

    def consume(returned: Any) -> list[Value]:
        result, residuals = as_pair(returned, subject, "(result, residuals)", fwd)
        saved, template = split(residuals)
        templates.append(template)
        return [*invocation.outputs(result, fwd), *saved]

    def flat(*values: Value) -> Sequence[Value]:
        try:
            return invocation.run(fwd, values, consume, *invocation.arguments(values))
        except TraceError as error:
            results, first = example_by_example(flat, values, error), templates[0]
            if any(
                t.structure != first.structure or list(map(id, t.others)) != list(map(id, first.others))
                for t in templates
            ):
                raise
            return results

    results, count = flat(*values), invocation.result_structure.num_leaves
    return results[:count], results[count:], templates[0]


def _backward(invocation: Invocation, values: Sequence[Value], pair: Any, types: Sequence[Any]) -> list[Value]:
    """The cotangents of the arguments that have one of `types`, given the pair of residuals and cotangent."""
    bwd, template, subject = invocation.rules[1], invocation.template, f"the backward function of {invocation.name}"
    leaf_types = replaced(template.numeric, types, [None] * len(template.numeric))

    def consume(returned: Any) -> list[Value]:
        count = template.structure.num_children
        if type(returned) not in (tuple, list) or len(returned) != count:
            message = f"{subject} must return a tuple of length {count}: a cotangent for each differentiable argument."
            raise RuleError(message, definition_source(bwd))
        found = derivative_values(subject, bwd, tuple(returned), template.structure, leaf_types)
        return or_zeros([x for x, type in zip(found, leaf_types) if type], [type for type in types if type])

    return invocation.run(bwd, values, consume, *invocation.static, *pair)
