"""Traced values that stand for Python's own numbers."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from tidu._tracing.array.integer_ranges import range_of
from tidu._tracing.array.python_numbers import NUMBER_OF_KIND
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu_rules.errors import TraceError, as_python_would
from tidu_rules.primitives.checks import Failure, checked
from tidu_rules.scope import SCOPE, current_source
from tidu_rules.sizes import Size
from tidu_rules.source import Source
from tidu_rules.values import current, known_value

# For each `try` that is running under `jit` or `vmap`, a function that gives the classes that it catches.
HANDLERS: ContextVar[tuple[Callable[[], Any], ...]] = ContextVar("tidu_handlers", default=())


def is_unknown(x: Any) -> bool:
    """Whether `x` has no value while tracing, so that Python cannot branch on it."""
    x = current(x)
    return isinstance(x, Size) or (type(x) is TracedArray and known_value(x._read()) is None)


def as_scalar(x: Any, name: str, kinds: str) -> Any:
    """`x` as a traced scalar, for the function `name`, which takes those `kinds` of dtype."""
    x = asarray(current(x))
    if x.ndim and x.shape != (1,) * x.ndim:
        raise as_python_would(f"{name}() takes a scalar, and this is an array of shape {x.shape}.")
    if x.dtype.kind not in kinds:
        raise as_python_would(f"{name}() takes a real number, and this one is {x.dtype}.")
    return x[(0,) * x.ndim] if x.ndim or x._zero_d else x


def python_scalar(x: Any, kind: type) -> Any:
    """The scalar `x` as a `float`, `int`, `complex` or `bool`: Python's own, unless it is traced."""
    if type(x) is not TracedArray or known_value(x._read()) is x._read():
        return kind(x)
    result = TracedArray(x.astype(kind)._read())
    result._weak, result._python_bool = None if kind is bool else kind, kind is bool
    return result


def failure_for(error: BaseException, source: Source | None) -> Failure:
    """What to raise when the graph runs. By then it is too late for an `except` that would have caught `error`."""
    if not any(isinstance(error, handled()) for handled in HANDLERS.get()):
        return Failure(error, source)
    message = (
        f"this raises {type(error).__name__} for some values, and compiled code cannot go on in the except clause."
    )
    refusal = TraceError(f"{message} Test the value with an if.", source)
    if (scope := SCOPE.get()) is not None and scope.journal is not None and scope.journal.can_unroll:
        raise refusal
    return Failure(refusal, source)


def require(x: Any, fails: Any, error: BaseException) -> Any:
    """`x`, unless `fails`. If that is not known, `error` is raised when the graph runs."""
    if not is_unknown(fails):
        if fails:
            raise error
        return x
    result = checked(x, fails, failure=failure_for(error, current_source()))
    result._weak = getattr(x, "_weak", None)
    return result


def select(condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, for numbers and tuples of them."""
    if yes is no:
        return yes
    if type(yes) is type(no) is tuple and len(yes) == len(no):
        chosen: dict[tuple[int, int], Any] = {}
        for pair in zip(yes, no):
            if (key := (id(pair[0]), id(pair[1]))) not in chosen:
                chosen[key] = select(condition, *pair)
        return tuple(chosen[id(a), id(b)] for a, b in zip(yes, no))
    if np.ndim(condition) and np.size(condition) != 1:
        raise ValueError("The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()")
    if not all(isinstance(x, int | float | complex | np.number | np.bool_ | np.ndarray | Size) for x in (yes, no)):
        raise TraceError(f"a value that is not known cannot choose between {yes!r} and {no!r}. Only numbers can be.")
    yes, no = (x.as_number() if isinstance(x, Size) else x for x in (yes, no))
    result = np.where(condition, yes, no)[()]
    if all(type(x) in (int, float, complex) or getattr(x, "_weak", None) for x in (yes, no)):
        result = python_scalar(result, NUMBER_OF_KIND[result.dtype.kind])
        if result._weak is int and (first := range_of(yes)) and (second := range_of(no)):
            result._range = first | second
    return result
