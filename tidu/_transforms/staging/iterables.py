"""What a `for` can be staged over: anything whose item at a traced position can be had."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tidu._tracing.array import rows
from tidu._tracing.array.integer_ranges import LARGEST
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow import access
from tidu._tracing.follow.calls import call
from tidu._tracing.follow.numpy_calls import is_numeric
from tidu._tracing.follow.python_builtins import extremum
from tidu._tracing.follow.scalars import is_unknown, python_scalar, require
from tidu._tracing.follow.side_effects import note_made
from tidu_rules.errors import as_python_would
from tidu_rules.partitions import present
from tidu_rules.sizes import Size, provably_nonnegative, untraced
from tidu_rules.values import current


class Indexed(NamedTuple):
    """`length` is an `int`, a symbolic size, a traced integer, or `None` for no end. `items` is what Python does."""

    length: Any
    at: Callable[[Any], Any]
    items: Callable[[], Iterable[Any]]


def indexed(x: Any) -> Indexed | None:
    if type(x) is Indexed:
        return x

    def at(position: Any) -> Any:
        return operator.getitem(*access.indexed(x, position))

    if type(x) is range and max(abs(x.start), abs(x.stop), abs(x.step)) < LARGEST // 2:
        return Indexed(len(x), lambda k: _stepped(x.start, x.step, k), lambda: x)
    if (type(x) is TracedArray or is_numeric(x)) and x.ndim:
        return Indexed(untraced(x.shape[0]), at, lambda: access.iterated(x))
    if type(x) in (list, tuple) and len(x) > 4 and (access.has_like_numbers(x) or rows.has_rows(x)):
        return Indexed(len(x), at, lambda: access.iterated(x))
    return None


def _stepped(start: Any, step: Any, k: Any) -> Any:
    offset = k if type(step) is int and step == 1 else step * k
    return offset if type(start) is int and start == 0 else start + offset


def described(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The iterable that the call gives, as an `Indexed` if it is one of Python's own and its parts are."""
    parts = [indexed(x) for x in arguments[: None if function is zip else 1]]

    def native() -> Any:
        iterable = call(function, *[x.items() if type(x) is Indexed else x for x in arguments], **keywords)()
        note_made(iterable)
        return iterable

    if function is range and 0 < len(arguments) < 4 and any(map(is_unknown, arguments)) and not keywords:
        return _range(*map(_integer, [0, *arguments] if len(arguments) == 1 else arguments))
    if function is itertools.count and all(type(x) is int for x in arguments) and not keywords:
        start, step = arguments + (0, 1)[len(arguments) :]
        return Indexed(None, lambda k: _stepped(start, step, k), native)
    if not parts or None in parts:
        return native()
    found = present(parts)
    length, at, _ = found[0]
    if function is enumerate:
        start = (*arguments[1:], *keywords.values(), 0)[0]
        return Indexed(length, lambda k: (_stepped(_integer(start), 1, k), at(k)), native)
    if function is reversed and length is not None:
        return Indexed(length, lambda k: at(length - 1 - k), lambda: map(at, reversed(range(length))))
    lengths = [part.length for part in found if part.length is not None]
    are_equal = all(
        length is lengths[0]
        or (type(length) is type(lengths[0]) is int and length == lengths[0])
        or (isinstance(length, Size) and repr(length) == repr(lengths[0]))
        for length in lengths
    )
    if function is zip and lengths and (are_equal or not keywords.get("strict")):
        shortest = lengths[0] if are_equal else extremum(min, operator.lt, *map(_number, lengths))
        return Indexed(shortest, lambda k: tuple(part.at(k) for part in found), native)
    return native()


def _number(length: Any) -> Any:
    return length.as_number() if isinstance(length, Size) else length


def _integer(x: Any) -> Any:
    x = current(x)
    if isinstance(x, Size) or not is_unknown(x):
        return untraced(x) if isinstance(x, Size) else operator.index(x)
    if (x.dtype.kind not in "iu" and not x._python_bool) or x.ndim:
        raise as_python_would(f"range takes integers, and was given {x.dtype}{list(x.shape)}.")
    return x if x._weak else python_scalar(x, int)


def _range(start: Any, stop: Any, step: Any = 1) -> Indexed:
    if type(step) is int and step == 0:
        raise ValueError("range() arg 3 must not be zero")
    length: Any
    if type(step) is not int:
        step = require(_number(step), _number(step) == 0, ValueError("range() arg 3 must not be zero"))
        length = -((_number(start) - _number(stop)) // step)
    elif abs(step) == 1:
        length = stop - start if step > 0 else start - stop
    else:
        length = -((_number(start) - _number(stop)) // step)
    if type(length) is int or (isinstance(length, Size) and not provably_nonnegative(length)):
        length = max(length, 0) if type(length) is int else _number(length)
    if type(length) is TracedArray and not (
        length._range and length._range.is_proved and length._range.numeric()[0] >= 0
    ):
        length = extremum(max, operator.gt, length, 0)
    return Indexed(
        length, lambda k: _stepped(start, step, k), lambda: (_stepped(start, step, k) for k in range(length))
    )
