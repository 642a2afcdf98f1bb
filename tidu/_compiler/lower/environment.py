"""What each recorded operation means to a backend: one operation that it runs, or a graph of others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from computegraph.operation import PRIMARY
from tidu._tracing.record.boundary import as_argument, is_array, value_of
from tidu._tracing.record.recorder import record
from tidu_rules.derived_rules import as_list
from tidu_rules.errors import Error, RuleError
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitive import Primitive
from tidu_rules.scope import SCOPE
from tidu_rules.source import Source, definition_source
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

# The source of a definition's nodes, which stands for the line of whichever node calls it.
CALLER = Source("", 0)


@dataclass(frozen=True)
class Definition:
    """A graph from the operands to the results. Its own nodes may have definitions too."""

    name: str
    body: ArrayGraph


@dataclass(frozen=True)
class Environment:
    """`declared` holds the built-ins that a backend runs whole, although they have a lowering.

    `lower_bounds` holds the least value of each named size, and gains whatever a definition has to assume.
    A backend that `has_tape` can keep ragged residuals. It may have `lowerings` of its own for some built-ins.
    """

    declared: frozenset[Primitive] = frozenset()
    lower_bounds: dict[str, int] = field(default_factory=dict, compare=False)
    has_tape: bool = False
    lowerings: Mapping[Primitive, Callable[..., Any]] = field(default_factory=dict, compare=False)

    def defines(self, operation: Operation) -> bool:
        """Whether `operation` has a lowering that this environment uses."""
        return self._lowering(operation.primitive) is not None

    def _lowering(self, primitive: Primitive) -> Callable[..., Any] | None:
        return None if primitive in self.declared else self.lowerings.get(primitive, primitive._lowering)

    def look_up(
        self, operation: Operation, types: tuple[ArrayType, ...], source: Source | None = None
    ) -> Definition | None:
        """The definition of `operation` on operands of `types`, or None if it is run whole.

        A lowering declines by returning `NotImplemented`.
        """
        if not isinstance(operation, Operation):
            raise Error(f"{operation!r} is not a primitive, so it has neither a declaration nor a definition.", source)
        body = self._record(operation, types) if self.defines(operation) else None
        return None if body is None else Definition(operation.name, body)

    def _record(self, operation: Operation, types: tuple[ArrayType, ...]) -> ArrayGraph | None:
        rule: Any = self._lowering(operation.primitive)
        subject, declined = f"the lowering of {operation.name}", False
        expected: tuple[ArrayType, ...] = ()

        def refuse(problem: str) -> RuleError:
            return RuleError(f"{subject} {problem}", definition_source(rule))

        def function(*values: Value) -> list[Value]:
            nonlocal declined, expected
            scope: Any = SCOPE.get()
            scope.source, scope.role, scope.lower_bounds = CALLER, PRIMARY, self.lower_bounds
            expected = operation.result_types(types)
            results = rule(*map(as_argument, values), **operation.params)
            if declined := results is NotImplemented:
                return []
            results = as_list(results)
            if not all(map(is_array, results)):
                raise refuse(f"must return an array or a tuple of arrays, not {results!r}.")
            return [value_of(result, subject) for result in results]

        body, captured = record(subject, function, types)
        if captured:
            raise refuse(f"closes over a traced {captured[0].type}. Pass it to {operation.name} as an operand.")
        if not declined and body.output_types != expected:
            actual, promised = (", ".join(map(str, each)) or "nothing" for each in (body.output_types, expected))
            raise refuse(f"returned {actual}, but its infer says {promised}.")
        return None if declined else body
