"""`scan`, `fori_loop` and `while_loop`, as users call them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tidu import _trees as tree
from tidu._paths import leaf_names
from tidu._tracing.array.operands import cast
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.array.windows import ramp
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import (
    Kind,
    as_argument,
    flatten_values,
    require_callable,
    unflatten_results,
    value_of,
)
from tidu._tracing.record.lists import lists_as_arrays
from tidu._tracing.record.recorder import Recording
from tidu._tracing.record.tidy import trace
from tidu._transforms.control import scan_rules  # noqa: F401  (gives scan its rules)
from tidu._transforms.control.branches import raise_if_reached, truth_of
from tidu._transforms.control.carries import trace_body
from tidu._transforms.control.checkpoint import checkpointed_scan
from tidu._transforms.control.scan import apply_scan
from tidu._transforms.control.while_loop import apply_while
from tidu._transforms.disable_jit import runs_in_python
from tidu._transforms.staging.entry import run_staged
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import SIZES, Dim, Size, assume_nonnegative, provably_nonnegative, untraced
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

Carry = TypeVar("Carry")
_PYTHON_INTEGER = Kind(weak=int)
# A longer `fori_loop` is a `while_loop`: outside native code a scan makes the array of its indices, here 1 GB.
_MOST_LISTED_TRIPS = 1 << 27


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    checkpoint: bool = False,
) -> tuple[Carry, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`. Gives the last carry and the stacked ys.

    `f` is traced, and stays one loop under every transform. With `checkpoint`, the gradient of n steps needs O(√n)
    memory, and runs the steps twice. `unroll` is accepted for code written for JAX, and has no effect.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    require_callable(f, "scan")
    rows, x_structure = flatten_values(lists_as_arrays(xs), "the xs of scan")
    steps = _length(rows, x_structure, length)

    def step(carry: Any, x: Any) -> Any:
        result = _repeated(f)(carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TraceError("the body of scan must return a pair, (carry, y). For no y, return (carry, None).")
        return result

    if runs_in_python() and type(steps) is int and steps > 0:
        return _scan_in_python(step, init, unflatten_results(x_structure, rows), steps, bool(reverse))

    def traced_step(carry: Any, x: Sequence[Value]) -> Any:
        return step(carry, tree.unflatten(x_structure, map(as_argument, x)))

    body = trace_body("scan", traced_step, init, [ArrayType(row.shape[1:], row.dtype) for row in rows])
    run = checkpointed_scan if checkpoint else apply_scan
    results, count = run(body.graph, body.captured, body.start, rows, steps, bool(reverse)), len(body.start)
    carry = unflatten_results(body.carry_structure, results[:count], body.kinds)
    return carry, unflatten_results(body.y_structure, results[count:])


def _scan_in_python(step: Callable[[Any, Any], Any], carry: Any, xs: Any, steps: int, reverse: bool) -> Any:
    ys: list[Any] = [None] * steps
    for i in reversed(range(steps)) if reverse else range(steps):
        carry, y = step(carry, tree.map(operator.itemgetter(i), xs))
        values, structure = flatten_values(y, "what the body of scan returns")
        ys[i] = unflatten_results(structure, values)  # a copy, since later steps may write to it
    return carry, tree.map(lambda *parts: np.stack(parts), *ys)


def _length(rows: Sequence[Value], structure: Any, length: Any) -> Dim:
    def listing() -> str:
        return "".join(f" {name} is {type_of(row)}." for name, row in zip(leaf_names(structure, "xs"), rows))

    if any(row.ndim == 0 for row in rows):
        raise ShapeError(f"scan steps along the first axis of xs, and a scalar has none.{listing()}")
    lengths = {row.shape[0] for row in rows}
    if length is not None:
        if not hasattr(length, "__index__"):
            raise TraceError(f"the length of a scan is an integer, and this one is {length!r}.")
        lengths.add(untraced(length) if isinstance(length, Size) else operator.index(length))
    if len(lengths) != 1:
        found = f"the lengths {', '.join(sorted(map(str, lengths)))}" if lengths else "neither"
        raise ShapeError(f"scan needs xs or a length, all of one length, and was given {found}.{listing()}")
    (steps,) = lengths
    if not assume_nonnegative(steps):
        raise ShapeError(f"the length of a scan cannot be negative, and this one is {steps}.")
    return steps


def while_loop(cond_fun: Callable[[Carry], Any], body_fun: Callable[[Carry], Carry], init_val: Carry) -> Carry:
    """Replaces the carry with `body_fun(carry)` for as long as `cond_fun(carry)`. Reverse mode works through it.

    >>> import tidu
    >>> tidu.value_and_grad(lambda x: while_loop(lambda y: y < 100, lambda y: y * y, x))(2.0)
    (np.float64(256.0), np.float64(1024.0))
    """
    require_callable(cond_fun, "while_loop")
    require_callable(body_fun, "while_loop")
    return _while("while_loop", _repeated(cond_fun), _repeated(body_fun), init_val)


def _repeated(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, as a loop calls it: staged if the loop is being recorded, and otherwise only followed."""
    return lambda *given: (
        run_followed(function, given) if runs_in_python() else run_staged(function, given, repeats=True)
    )


def _while(name: str, goes_on: Callable[[Any], Any], step: Callable[[Any], Any], init: Any) -> Any:
    if runs_in_python():
        while TracedArray(truth_of(goes_on(init), f"the test of {name}")):
            init = step(init)
        return init
    try:
        body = trace_body(name, lambda carry, _: (step(carry), None), init)
    except Exception as error:
        return _unless_entered(error, lambda: TracedArray(truth_of(goes_on(init), f"the test of {name}")), init)

    def test(*values: Value) -> list[Value]:
        carry = tree.unflatten(body.carry_structure, map(as_argument, values, body.kinds))
        return [truth_of(goes_on(carry), f"the test of {name}")]

    results = apply_while(trace(name, test, map(type_of, body.start)), Recording(body.graph, body.captured), body.start)
    return unflatten_results(body.carry_structure, results, body.kinds)


def _unless_entered(error: Exception, enters: Callable[[], Any], init: Any) -> Any:
    """The result of a loop whose body raises `error` whatever the carry."""
    raise_if_reached(error, enters)
    values, structure = flatten_values(init, "the carry of a loop")
    return unflatten_results(structure, values)


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Carry], Carry],
    init_val: Carry,
    *,
    unroll: int | bool | None = None,
) -> Carry:
    """Replaces the carry with `body_fun(i, carry)` for each `i` in `range(lower, upper)`. The bounds may be traced.

    >>> fori_loop(1, 5, lambda i, product: i * product, 1)
    np.int64(24)
    """
    require_callable(body_fun, "fori_loop")
    first, last, body_fun = _bound(lower), _bound(upper), _repeated(body_fun)
    is_counted = type(first) in (int, *SIZES) and type(last) in (int, *SIZES) and not runs_in_python()
    trips = last - first if is_counted else None
    if trips is not None and (trips <= _MOST_LISTED_TRIPS if type(trips) is int else provably_nonnegative(trips)):
        length = max(trips, 0) if type(trips) is int else trips

        def step(carry: Any, x: Sequence[Value]) -> Any:
            return body_fun(as_argument(x[0], _PYTHON_INTEGER) + first, carry), None

        try:
            body = trace_body("fori_loop", step, init_val, [ArrayType((), np.int64)])
        except Exception as error:
            return _unless_entered(error, lambda: first < last, init_val)
        results = apply_scan(body.graph, body.captured, body.start, [ramp(length)], length)
        return unflatten_results(body.carry_structure, results, body.kinds)

    def counted(state: tuple[Any, Any]) -> tuple[Any, Any]:
        return state[0] + 1, body_fun(*state)

    return _while("fori_loop", lambda state: state[0] < last, counted, (first, init_val))[1]


def _bound(bound: Any) -> Any:
    """`bound` as a Python integer, which may be traced, or a symbolic size."""
    if isinstance(bound, Size):
        return bound
    value = value_of(bound, "the bounds of fori_loop")
    if value.ndim or value.dtype.kind not in "iu":
        raise TraceError(f"the bounds of fori_loop must be integer scalars, and one is {type_of(value)}.")
    if isinstance(value, PrimitiveValue):
        return as_argument(cast(value, np.dtype(np.int64)), _PYTHON_INTEGER)
    return int(value)
