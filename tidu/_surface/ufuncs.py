"""Ufuncs: their calls, their keywords and their methods."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tidu._array import dispatch
from tidu._array.dispatch import implements
from tidu._array.traced_array import asarray, elementwise
from tidu_rules.built_in import BUILT_INS, Elementwise
from tidu_rules.errors import TraceError

for _primitive in list(BUILT_INS.values()):
    if isinstance(_primitive, Elementwise) and _primitive.ufunc is not None:
        implements(_primitive.ufunc)(functools.partial(elementwise, _primitive.ufunc))


@implements(np.positive)
def positive(x: Any) -> Any:
    return asarray(asarray(x)._read())


@implements(np.conjugate)
def conjugate(x: Any) -> Any:
    return elementwise(np.conjugate, x) if x.dtype.kind in "cb" else positive(x)


@implements("ufunc", aliases=True)
def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    (out,) = options.pop("out", (None,))
    if method != "__call__" or options:
        raise TraceError(f"{ufunc.__name__}.{method} does not support {sorted(options)}.")
    found = dispatch.find(ufunc)
    if found is None and ufunc.__name__ not in BUILT_INS:
        raise dispatch.unsupported(ufunc)
    result = found.function(*inputs) if found else elementwise(ufunc, *inputs)
    return result if out is None else dispatch.write_out(out, result)
