"""`scan`, `fori_loop` and `while_loop`, as users call them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tidu import tree
from tidu._record.boundary import as_argument, flatten_values, require_callable, unflatten_results
from tidu._transforms.control import scan_rules  # noqa: F401  (gives scan its rules)
from tidu._transforms.control.carries import trace_body
from tidu._transforms.control.scan import apply_scan
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import Dim, Size
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, type_of

Carry = TypeVar("Carry")


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Carry, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`. Returns the last carry and the stacked ys."""
    require_callable(f, "scan")
    rows, x_structure = flatten_values(xs, "the xs of scan")
    steps = _length(rows, length)

    def step(carry: Any, x: Sequence[Value]) -> Any:
        result = f(carry, tree.unflatten(x_structure, map(as_argument, x)))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TraceError("the body of scan must return a pair, (carry, y). For no y, return (carry, None).")
        return result

    body = trace_body("scan", step, init, [ArrayType(row.shape[1:], row.dtype) for row in rows])
    results, count = apply_scan(body.graph, body.captured, body.start, rows, steps, bool(reverse)), len(body.start)
    return unflatten_results(body.carry_structure, results[:count]), unflatten_results(
        body.y_structure, results[count:]
    )


def _length(rows: Sequence[Value], length: Any) -> Dim:
    if any(row.ndim == 0 for row in rows):
        raise ShapeError(f"scan steps along the first axis of xs, and was given {[type_of(row) for row in rows]}.")
    lengths = {row.shape[0] for row in rows}
    if length is not None:
        if not hasattr(length, "__index__"):
            raise TraceError(f"the length of a scan is an integer, and this one is {length!r}.")
        lengths.add(length if type(length) is Size else operator.index(length))
    if len(lengths) != 1:
        found = f"the lengths {', '.join(sorted(map(str, lengths)))}" if lengths else "neither"
        raise ShapeError(f"scan needs xs or a length, all of one length, and was given {found}.")
    (steps,) = lengths
    if type(steps) is int and steps < 0:
        raise ShapeError(f"the length of a scan cannot be negative, and this one is {steps}.")
    return steps
