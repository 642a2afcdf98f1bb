"""What `custom_jvp` and `custom_vjp` share: their calling convention, and derivatives in what they close over."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tidu import _trees as tree
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import (
    Kind,
    Transformed,
    flatten_values,
    kinds_in,
    require_callable,
    unflatten_results,
)
from tidu._tracing.record.templates import split
from tidu._transforms.calls import Linearization, linearize_in
from tidu._transforms.custom import node
from tidu._transforms.custom.closures import closed_over, rebound
from tidu._transforms.custom.snapshot import Snapshot
from tidu.ad._anchors import RuleScope
from tidu_rules.builder import apply
from tidu_rules.errors import RuleError, TraceError
from tidu_rules.partitions import replaced
from tidu_rules.primitives.arithmetic import add
from tidu_rules.scope import SCOPE
from tidu_rules.source import definition_source
from tidu_rules.values import PrimitiveValue, Value, type_of


class CustomFunction(Transformed):
    """A function with `_rules` that give its derivative."""

    _has_backward_function = False

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        require_callable(fun, type(self).__name__)
        static = (nondiff_argnums,) if isinstance(nondiff_argnums, int) else tuple(nondiff_argnums)
        super().__init__(fun, fun, (type(self), (fun, static)))
        self.fun, self.nondiff_argnums = fun, static
        self._name = getattr(fun, "__name__", type(fun).__name__)
        self._rules: tuple[Callable[..., Any], ...] = ()
        self._definition: tuple[Any, ...] = ()  # the method that set the rules, and its arguments
        try:
            self._signature: inspect.Signature | None = inspect.signature(fun) if not hasattr(fun, "nin") else None
        except ValueError:
            self._signature = None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if (scope := SCOPE.get()) is None:
            return self.fun(*arguments, **keywords)
        if self._signature is not None:
            bound = self._signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments, keywords = bound.args, bound.kwargs
        invocation = Invocation(self, arguments, keywords)
        # With constant arguments the rules have nothing to say, even if the closure is traced.
        if not any(invocation.traced[: invocation.argument_count]):
            return run_followed(self.fun, arguments, keywords, is_replacement=True)
        if self._has_backward_function or scope.staging is not None:  # otherwise the rules run now or never
            invocation.take_snapshot()
        results = node.call(invocation, invocation.take_operands())
        return unflatten_results(invocation.result_structure, results, invocation.result_kinds)

    def __reduce__(self) -> Any:
        reduced = super().__reduce__()
        return (
            reduced
            if isinstance(reduced, str)
            else (*reduced, {"definition": self._definition} if self._definition else {"_rules": self._rules})
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rules" in state:  # version 1
            self._rules = state["_rules"]
        else:
            method, *rules = state["definition"]
            getattr(self, method)(*rules)

    def _linearize(self, invocation: Invocation, values: Sequence[Value], active: Sequence[bool]) -> Linearization:
        """By the rules. `values` are all those of `invocation`, and only arguments are `active`."""
        raise NotImplementedError


class Invocation:
    """One call. Its values are the numbers in the differentiable arguments, then the arrays in the closures.

    Those that are traced are the operands of the node. The others stay known, whatever transforms the node.
    """

    def __init__(self, function: CustomFunction, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function, self.name, self.rules, self.keywords = function, function._name, function._rules, keywords
        count = len(arguments)
        if not all(-count <= position < count for position in function.nondiff_argnums):
            raise TraceError(
                f"{self.name} has nondiff_argnums={function.nondiff_argnums}, but was called with {count} arguments."
            )
        self._is_static = [i in function.nondiff_argnums or i - count in function.nondiff_argnums for i in range(count)]
        self.static = [x for x, flag in zip(arguments, self._is_static) if flag]
        values, self.template = split(tuple(x for x, flag in zip(arguments, self._is_static) if not flag))
        self.argument_count = len(values)
        self._roots = [function, self.static, keywords, self.template.others]
        self.closure = closed_over(self._roots)
        self._as_at_the_call: Callable[[], AbstractContextManager[None]] = nullcontext
        self._values: list[Any] = [*values, *[array._read() for array in self.closure]]
        self.traced = [isinstance(value, PrimitiveValue) for value in self._values]
        self.result_structure: Any = None
        self.result_kinds: list[Kind] = []
        self._result_types: list[Any] = []

    def __repr__(self) -> str:
        return self.name

    def take_snapshot(self) -> None:
        self._as_at_the_call = Snapshot(self.name, self._roots).restored

    def take_operands(self) -> list[Value]:
        operands = [value for value, flag in zip(self._values, self.traced) if flag]
        self._values = [None if flag else value for value, flag in zip(self._values, self.traced)]
        return operands

    def run(self, function: Callable[..., Any], values: Sequence[Value], consume: Any, *arguments: Any) -> Any:
        """`consume(function(*arguments))`, with the closure holding its share of `values`."""
        in_closure = values[len(values) - len(self.closure) :]
        with self._as_at_the_call(), rebound(self.closure, in_closure), RuleScope(self.name):
            keywords, is_body = _accepted(function, self.keywords), function is self.function.fun
            return consume(run_followed(function, arguments, keywords, is_replacement=is_body))

    def arguments(self, values: Sequence[Value]) -> list[Any]:
        """All the positional arguments, static or not."""
        static, others = iter(self.static), iter(self.template.fill(values[: self.argument_count]))
        return [next(static if flag else others) for flag in self._is_static]

    def outputs(self, result: Any, source: Callable[..., Any]) -> list[Value]:
        """The values of `result`, on whose types the function and its rules must agree."""
        values, structure = flatten_values(result, f"the result of {self.name}")
        types = list(map(type_of, values))
        if self.result_structure is None:
            self.result_structure, self._result_types, self.result_kinds = structure, types, kinds_in(result)
        elif structure != self.result_structure or any(
            new is not old and not old.symbolic for new, old in zip(types, self._result_types)
        ):
            given, wanted = tree.unflatten(structure, types), tree.unflatten(self.result_structure, self._result_types)
            message = f"{self.name} and its derivative rule must give the same result, but gave {wanted} and {given}."
            raise RuleError(message, definition_source(source))
        return values

    def primal(self, *operands: Value) -> Sequence[Value]:
        values, fun = replaced(self.traced, operands, self._values), self.function.fun
        return self.run(fun, values, lambda result: self.outputs(result, fun), *self.arguments(values))

    def linearize(self, operands: Sequence[Value], active: Sequence[bool]) -> Linearization:
        """The rules give the derivative in the arguments, and the function's body that in its closure."""
        count = sum(self.traced[: self.argument_count])
        in_arguments = [flag and i < count for i, flag in enumerate(active)]
        in_closure = [flag and i >= count for i, flag in enumerate(active)]
        if not any(in_arguments):
            return linearize_in(self.name, self.primal, operands, in_closure)
        flags = replaced(self.traced, in_arguments, [False] * len(self.traced))[: self.argument_count]
        outputs, by_rule = self.function._linearize(self, replaced(self.traced, operands, self._values), flags)
        if not any(in_closure):
            return outputs, by_rule
        _, by_body = linearize_in(self.name, self.primal, operands, in_closure)

        def linear(*tangents: Value) -> list[Value | None]:
            pairs = zip(by_rule(*tangents[: sum(flags)]), by_body(*tangents[sum(flags) :]))
            return [a if b is None else b if a is None else apply(add.bind(), (a, b))[0] for a, b in pairs]

        return outputs, linear


def _accepted(function: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of the keyword-only arguments that `function` asks for."""
    if not keywords or not inspect.isfunction(function):
        return keywords
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return keywords
    return {name: value for name, value in keywords.items() if name in parameters}


def as_pair(result: Any, subject: str, parts: str, rule: Callable[..., Any]) -> tuple[Any, Any]:
    if type(result) not in (tuple, list) or len(result) != 2:
        raise RuleError(f"{subject} must return a pair: {parts}.", definition_source(rule))
    return result[0], result[1]
