"""Calls of ufuncs, with their keywords."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array import dispatch, operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.shortcuts import allow_shortcut
from tidu._tracing.array.traced_array import TracedArray, asarray, elementwise, squared
from tidu._tracing.surface.selection import weak_type, where
from tidu._tracing.surface.shapes import order_letter
from tidu_rules.built_in import BUILT_INS, Elementwise
from tidu_rules.errors import TraceError
from tidu_rules.primitives import conversion, digits  # noqa: F401  (found by name)
from tidu_rules.values import PrimitiveValue, Value

for _primitive in list(BUILT_INS.values()):
    if isinstance(_primitive, Elementwise) and _primitive.ufunc is not None and _primitive is not conversion.conjugate:
        implements(_primitive.ufunc)(functools.partial(elementwise, _primitive.ufunc))
        if _primitive.ufunc not in (np.square, np.power, np.absolute, np.hypot):  # which read or set `_square`
            allow_shortcut(_primitive.ufunc, arrays=_primitive.ufunc.nin)
implements(np.square)(squared)


@implements(np.power)
def power(base: Any, exponent: Any) -> Any:
    is_square = type(exponent) in (int, float) and exponent == 2 and getattr(base, "_square", None)
    return squared(base) if is_square else elementwise(np.power, base, exponent)


def _length(ufunc: np.ufunc, *parts: Any) -> Any:
    """`abs` or `hypot`, whose square keeps its curvature at 0."""
    result = elementwise(ufunc, *parts)
    if result.dtype.kind == "f" and isinstance(result._value, PrimitiveValue):
        values, dtype = [operands.as_value(x) for x in parts], result.dtype
        result._square = result._value, lambda: _sum_of_squares(values, dtype)
    return result


def _sum_of_squares(values: list[Value], dtype: np.dtype[Any]) -> Any:
    parts = [TracedArray(value) for value in values]
    parts = [parts[0].real, parts[0].imag] if parts[0].dtype.kind == "c" else parts
    return functools.reduce(np.add, [np.square(x.astype(dtype)) for x in parts])


for _ufunc in (np.absolute, np.hypot):
    implements(_ufunc)(functools.partial(_length, _ufunc))


def in_loop_dtypes(ufunc: np.ufunc, inputs: Any, signature: Any = None, casting: Any = "same_kind") -> list[Any]:
    """`inputs` as arrays of the dtypes that NumPy would compute `ufunc` in."""
    arrays = [asarray(x) for x in inputs]
    kinds = [weak_type(x) or array.dtype for x, array in zip(inputs, arrays)]
    chosen = {} if signature is None else {"signature": signature}
    try:
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), casting=casting, **chosen)
    except TypeError as error:
        raise TraceError(f"{ufunc.__name__} cannot take these dtypes: {error}") from None
    return [array.astype(dtype) for array, dtype in zip(arrays, dtypes)]


def _implementation(ufunc: np.ufunc) -> Callable[..., Any]:
    if found := dispatch.find(ufunc):
        return found.function
    is_foreign = getattr(np, ufunc.__name__, None) is not ufunc
    function = importlib.import_module("tidu._tracing.surface.special").find(ufunc) if is_foreign else None
    if function is None:
        raise dispatch.unsupported(ufunc)
    return function


@implements("ufunc", aliases=True)
def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Every use of a ufunc but the plain call of one of NumPy's."""
    try:
        function = _implementation(ufunc)
        if method == "__call__":
            return _call(ufunc, function, inputs, **options)
        return dispatch.call(f"ufunc.{method}", TracedArray, (ufunc, *inputs), options)
    except TraceError as error:
        return dispatch.fall_back(error, getattr(ufunc, method), TracedArray, inputs, options)


def _call(
    ufunc: np.ufunc,
    function: Callable[..., Any],
    inputs: Any,
    *,
    out: Any = None,
    dtype: Any = None,
    signature: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
    **options: Any,
) -> Any:
    mask = options.pop("where", True)
    if options and (ufunc is not np.vecdot or "axes" in options):
        raise TraceError(f"tidu's {ufunc.__name__} does not support {sorted(options)}. Move the axes with np.moveaxis.")
    if dtype is not None:
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    if signature is not None or casting != "same_kind":
        inputs = in_loop_dtypes(ufunc, inputs, signature, casting)
    if mask is not True:
        if asarray(mask).dtype != bool:
            raise TraceError(f"where= must be boolean, and it is {asarray(mask).dtype}.")
        # What is masked is never computed in NumPy, so here it must neither warn nor raise.
        inputs = [where(mask, x, x.dtype.type(1)) for x in in_loop_dtypes(ufunc, inputs, signature, casting)]
    results = function(*inputs, **options)
    results, targets = results if ufunc.nout > 1 else (results,), out or (None,) * ufunc.nout
    stored = tuple(_stored(result, target, mask, casting, order) for result, target in zip(results, targets))
    return stored if ufunc.nout > 1 else stored[0]


def _stored(result: Any, target: Any, mask: Any, casting: Any, order: Any) -> Any:
    if target is None:
        result = result if mask is True else where(mask, result, result.dtype.type(0))
        if order != "K":
            result._c_ordered = order_letter(order) == "C"
        return result
    if mask is not True:
        operands.require_castable(result.dtype, target.dtype, casting)
        result = where(mask, result.astype(target.dtype), target)
    return dispatch.write_out(target, result, casting)
