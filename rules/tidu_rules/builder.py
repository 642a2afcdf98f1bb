"""Builders give meaning to the application of a primitive, and `apply` picks the builder."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from computegraph import OperationRole
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE, Scope
from tidu_rules.sizes import Shape, Size
from tidu_rules.values import PrimitiveValue, Value

if TYPE_CHECKING:
    from tidu_rules.operation import Operation
    from tidu_rules.primitive import Primitive

# Orders builders and handles by age, across threads. Of two running builders the younger is the inner one.
next_age = itertools.count().__next__
_AGE = operator.attrgetter("age")


class PrimitiveBuilder:
    """Receives the applications of primitives to its values, for the length of a `with` block.

    Each transform is a builder: one records a graph, one keeps a tape, one carries a batch axis. A rule is handed
    the builder of the derivative graph that it appends to.
    """

    stages = False  # whether it records without computing
    only_watches = False  # whether its values may become plain data, with nothing lost

    def __init__(self, name: str) -> None:
        self.name = name
        self.age = next_age()
        self.closed = False

    def __enter__(self) -> Self:
        self._token = SCOPE.set(Scope(self, SCOPE.get()))
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        SCOPE.reset(self._token)
        del self._token
        self.closed = True

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        """The results of `operation` on `operands`, none of which belongs to a builder further in."""
        raise NotImplementedError

    def shortcut(self, what: Any, a: Any, b: Any = None) -> Any:
        """The function `what` on arrays and numbers, or `a[what]`, if there is a way quicker than `apply`."""
        return None

    def _shortcut_call(self, function: Any, arrays: tuple[Any, ...], options: tuple[Any, ...], keywords: Any) -> Any:
        """Likewise `function(*arrays, *options, **keywords)`, for calls of more forms, at a little more cost."""
        return None

    def as_array(self, value: Value) -> Any:
        """`value` as an array that NumPy's functions and operators work on."""
        raise NotImplementedError

    def everywhere(self, shape: Shape) -> Any:
        """The mask of an array of which every entry is in use."""
        raise NotImplementedError

    def size_as_number(self, size: Size) -> Any:
        """A symbolic size as a traced Python integer."""
        raise NotImplementedError

    def _call_on_sparse(self, primitive: Primitive, arrays: Sequence[Any], params: Mapping[str, Any]) -> Any:
        """`primitive(*arrays, **params)`, where some are sparse matrices. A transform has to take those apart."""
        token = SCOPE.set(None)
        try:
            return primitive(*arrays, **params)
        finally:
            SCOPE.reset(token)

    def reveal(self, value: PrimitiveValue, use: str, remedy: str) -> Value:
        """The plain array behind one of its values, for a `use` such as a branch. Most builders have none."""
        raise TraceError(f"{use} needs the value of this {value.type}, which is not known under {self.name}. {remedy}")

    def proves_equal(self, a: Any, b: Any) -> bool:
        """Whether two of its values, of one type, certainly have the same entries."""
        return False

    def add_primitive(
        self, op: Any, inputs: Sequence[Any], /, role: OperationRole | None = None, **params: Any
    ) -> list[Any]:
        """Applies the primitive `op`, and returns a list of its results."""
        results = op(*inputs, **params)
        return list(results) if isinstance(results, tuple) else [results]


def apply(operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    """Hands `operation` to the innermost builder that it concerns. With plain operands it is computed at once."""
    top = None
    for operand in operands:
        if isinstance(operand, PrimitiveValue) and (builder := operand.builder) is not top:
            if builder.closed:
                raise escaped(operand)
            if top is None or builder.age > top.age:
                top = builder
    if top is not None or operation.staged:
        scope = SCOPE.get()
        if scope is not None and (staging := scope.staging) is not None and (top is None or staging.age > top.age):
            top = staging
        if top is not None:
            return top.apply(operation, operands)
    operation.infer(operands)
    return operation.evaluate(operands)


def innermost_builder(values: Sequence[Value]) -> Any:
    """The builder that `apply` would pick for these operands, or `None` if all are plain."""
    builders = [value.builder for value in values if isinstance(value, PrimitiveValue)]
    if builders and (scope := SCOPE.get()) is not None and scope.staging is not None:
        builders.append(scope.staging)
    return max(builders, key=_AGE, default=None)


def provably_equal(a: Value, b: Value) -> bool:
    if a is b or (a.shape, a.dtype) != (b.shape, b.dtype):
        return a is b
    if isinstance(a, PrimitiveValue):
        return isinstance(b, PrimitiveValue) and a.builder is b.builder and a.builder.proves_equal(a, b)
    return not isinstance(b, PrimitiveValue) and a.tobytes() == b.tobytes()


def escaped(value: PrimitiveValue) -> TraceError:
    return TraceError(
        f"this {value.type} was traced by {value.builder.name}, which has finished, so it has no value any more. "
        "Return it from the transformed function (with has_aux=True under grad) rather than storing it."
    )
