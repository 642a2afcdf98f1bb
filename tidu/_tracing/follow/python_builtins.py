"""Python's builtins and the `operator` module, on traced values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tidu._tracing.array import rows
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow import access, operators
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.follow.scalars import as_scalar, is_unknown, python_scalar, require, select
from tidu._tracing.follow.substitutes import substitute_if
from tidu_rules.primitives.conversion import make_complex
from tidu_rules.sizes import Size
from tidu_rules.values import current

# Up to this many entries of an array are taken one by one, which keeps the order of Python's additions.
_FEW = 64
_PYTHON_NUMBERS = (bool, int, float, complex)


def always(arguments: Sequence[Any]) -> bool:
    """The test for a substitute that must serve every call, as when it takes an iterator that may hide traced items."""
    return True


def any_is_traced(arguments: Sequence[Any]) -> bool:
    return any(type(x) is not list and type(x) is not tuple and is_dynamic(x) for x in arguments)


def _is_object(arguments: Sequence[Any]) -> bool:
    return bool(arguments) and operators.has_python_operators(type(arguments[0]))


def _converts(arguments: Sequence[Any]) -> bool:
    return len(arguments) == 1 and (any_is_traced(arguments) or _is_object(arguments))


@substitute_if(_converts, float)
def _(x: Any) -> Any:
    if not is_dynamic(x):
        result = operators.call_special(x, "__float__")
        return result if type(result) in (float, TracedArray) else float(x)
    return python_scalar(as_scalar(x, "float", "biuf"), float)


@substitute_if(any_is_traced, complex)
def _(real: Any = 0.0, imag: Any = 0.0) -> Any:
    a, b = (as_scalar(x, "complex", "biufc").astype(complex) for x in (real, imag))
    return python_scalar(make_complex(a.real - b.imag, a.imag + b.real), complex)


@substitute_if(any_is_traced, int)
def to_int(x: Any) -> Any:
    x = as_scalar(x, "int", "biuf")
    if not is_unknown(x):
        return int(x)
    if x.dtype.kind == "f":
        x = require(x, np.isnan(x), ValueError("cannot convert float NaN to integer"))
        x = require(x, abs(x) >= 2.0**63, OverflowError("cannot convert this float to a 64-bit integer"))
    return python_scalar(x, int)


@substitute_if(_converts, bool)
def _(x: Any) -> Any:
    x = operators.tested(x)
    return python_scalar(as_scalar(x, "bool", "biufc") != 0, bool) if is_unknown(x) and np.size(x) == 1 else bool(x)


def _stands_in(x: Any) -> bool:
    return type(x) is TracedArray or hasattr(type(x), "_traced_parts")


@substitute_if(lambda arguments: len(arguments) == 1 and _stands_in(arguments[0]), type)
def _(x: Any) -> type:
    return x.__class__


@substitute_if(lambda arguments: bool(arguments) and _stands_in(arguments[0]), len)
def _(x: Any) -> Any:
    """Python's own would insist on an integer that is known."""
    if type(x) is not TracedArray:
        return x.__len__() if hasattr(x, "__len__") else len(x)
    return x.shape[0] if x.ndim and isinstance(x.shape[0], Size) else len(x)


substitute_if(_is_object, abs)(lambda x: abs(operators.Followed(x)))  # type: ignore[arg-type]


def _iterating(function: Any, /, *arguments: Any, **options: Any) -> Any:
    iterables = len(arguments) if function is zip else 1
    return function(*map(access.iterated, arguments[:iterables]), *arguments[iterables:], **options)


for _kind in (list, tuple, enumerate, zip):
    substitute_if(lambda given: any(_is_object([x]) for x in given), _kind)(partial(_iterating, _kind))


@substitute_if(always, sum)
def _(items: Any, /, start: Any = 0) -> Any:
    if _is_long(items := current(items)):
        return start + np.sum(items, axis=0)
    items = access.iterated(items)
    if type(items) in (list, tuple) and rows.has_rows(items) and len({np.shape(item) for item in items}) == 1:
        return start + np.sum(asarray(items), axis=0)
    # Python compensates the rounding of its own numbers. Any other item is added at once, as it may change later.
    items, numbers = iter(items), list[Any]()
    start = sum((), start)  # refuses text
    for item in items:
        if type(item) not in _PYTHON_NUMBERS or type(start) not in _PYTHON_NUMBERS:
            start = operator.add(*operators.operands(sum(numbers, start), item))
            break
        numbers.append(item)
    else:
        return sum(numbers, start)
    for item in items:
        start = operator.add(*operators.operands(start, item))
    return start


def _is_long(x: Any) -> bool:
    return type(x) is TracedArray and x.ndim > 0 and is_unknown(x) and (isinstance(x.shape[0], Size) or len(x) > _FEW)


def extremum(original: Any, is_better: Any, /, *arguments: Any, key: Any = None, **default: Any) -> Any:
    """As in Python, the first of equal items wins, and a NaN wins only by coming first."""
    x: Any = current(arguments[0]) if len(arguments) == 1 and key is None else None
    x = asarray(access.iterated(x)) if type(x) is list and rows.has_rows(x) and access.has_like_numbers(x) else x
    if _is_long(x) and x.ndim == 1:
        return x[np.where(x[0] != x[0], 0, (np.argmax if original is max else np.argmin)(np.where(x != x, x[0], x)))]
    if not arguments or default.keys() - {"default"} or (default and len(arguments) > 1):
        return original(*arguments, **default)  # for its error
    best = None
    for item in map(current, access.iterated(arguments[0]) if len(arguments) == 1 else arguments):
        pair = item, item if key is None else followed(key)(item)
        wins = best is None or is_better(*operators.operands(pair[1], best[1]))
        best = select(wins, pair, best) if is_unknown(wins) else pair if wins else best
    return best[0] if best else original((), **default)


substitute_if(always, min)(lambda *arguments, **options: extremum(min, operator.lt, *arguments, **options))
substitute_if(always, max)(lambda *arguments, **options: extremum(max, operator.gt, *arguments, **options))


@substitute_if(always, sorted)
def _(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(access.iterated(current(items)))
    keys = items if key is None else list(map(followed(key), items))
    if any(map(operators.has_python_operators, {*map(type, keys)})):
        keys = list(map(functools.cmp_to_key(lambda a, b: -1 if operator.lt(*operators.operands(a, b)) else 0), keys))
    if not any(map(is_unknown, keys)):
        return [items[i] for i in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]
    ranks = asarray(keys)
    order = (
        len(items) - 1 - np.argsort(ranks[::-1], kind="stable")[::-1] if reverse else np.argsort(ranks, kind="stable")
    )
    return list(asarray(items)[order])


def _quantifier(decides: bool, items: Any, /) -> Any:
    """`any` if a true item `decides`, `all` if a false one does. An item that is not known cannot stop it early."""
    if _is_long(items := current(items)) and items.ndim == 1:
        return python_scalar(np.any(items) if decides else np.all(items), bool)
    unknown = []
    for item in access.iterated(items):
        if is_unknown(item):
            unknown.append(as_scalar(item, "bool", "biufc") != 0)
        elif bool(item) == decides:
            return decides
    return python_scalar((np.any if decides else np.all)(asarray(unknown)), bool) if unknown else not decides


substitute_if(always, any)(lambda items: _quantifier(True, items))
substitute_if(always, all)(lambda items: _quantifier(False, items))


@substitute_if(always, getattr)
def _(x: Any, name: str, /, *default: Any) -> Any:
    return getattr(access.holder(x), name, *default)


substitute_if(always, setattr)(lambda x, name, value: setattr(access.target(x), name, value))
substitute_if(always, operator.getitem)(lambda x, index: operator.getitem(*access.indexed(x, index)))
substitute_if(always, operator.setitem)(access.set_item)


def _operator(function: Any, prepare: Any, a: Any, b: Any, /) -> Any:
    return function(*prepare(a, b))


for _name in operators.BINARY:
    for _function, _prepare in ((f"__{_name}__", operators.operands), (f"__i{_name}__", operators.updating)):
        _original = getattr(operator, _function)
        substitute_if(always, _original)(partial(_operator, _original, _prepare))
