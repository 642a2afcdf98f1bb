"""The outermost tape's short way through the commonest operations, where the cost of Python's calls is all the cost.

It does what promotion, `apply` and `Differentiator.apply` would do between them, with the same kernels and the same
derivatives, looked up once. Anything unusual goes the general way.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tidu._array import operands
from tidu._array.traced_array import TracedArray
from tidu._transforms.derivative import Derivative
from tidu._transforms.differentiator import ActiveValue
from tidu._transforms.tape import Tape
from tidu_rules.errors import Error
from tidu_rules.primitives.slices import slice_
from tidu_rules.types import ArrayType

_MOST_REMEMBERED = 1 << 15


class _Step(NamedTuple):
    kernel: Callable[..., Any]
    derivative: Derivative
    result: ArrayType
    save: Callable[[tuple[Any, ...]], Any]
    scalar: Any  # the NumPy type that a Python number becomes


_STEPS: dict[tuple[Any, ...], _Step | None] = {}


def _learn(what: Any, kinds: tuple[Any, ...]) -> _Step | None:
    """`what` is a ufunc or a position. Each of `kinds` is the type of an active operand, or `float` or `int`."""
    arrays = [kind for kind in kinds if type(kind) is ArrayType]
    dtype = arrays[0].dtype
    if dtype.kind != "f" or any(array.dtype != dtype for array in arrays):
        return None
    if type(what) is int:
        if arrays[0].ndim != 1 or not -arrays[0].size <= what < arrays[0].size:
            return None
        operation = slice_.bind(index=(what % arrays[0].size,))
    else:
        operation, loop = operands.find_loop(what, tuple(kind.dtype if kind in arrays else kind for kind in kinds))
        if any(each != dtype for each in loop):
            return None
    types = [kind if kind in arrays else ArrayType((), dtype) for kind in kinds]
    derivative = Derivative.of_operation(operation, types, [kind in arrays for kind in kinds])
    if not derivative.active_outputs:
        return None
    saved = derivative.saved
    save = operator.itemgetter(*saved if len(saved) > 1 else [slice(saved[0], saved[0] + 1) if saved else slice(0)])
    return _Step(operation.kernel, derivative, derivative.types[0], save, dtype.type)


def _step(key: tuple[Any, ...]) -> _Step | None:
    if key not in _STEPS:
        if len(_STEPS) >= _MOST_REMEMBERED:
            _STEPS.clear()
        try:
            _STEPS[key] = _learn(key[0], key[1:])
        except Error:  # the general way reports it
            return None
    return _STEPS.get(key)


class OutermostTape(Tape):
    def shortcut(self, what: np.ufunc | int, a: Any, b: Any = None) -> Any:
        x, y, links = a, b, []
        first, second = type(a), type(b)
        if first is TracedArray:
            x = a._value if a._view is None and a._doubt is None else a._read()
            if type(x) is not ActiveValue or x.builder is not self or a._weak:
                return None
            first, links, x = x.type, [x.link], x.value
        elif first is not float and first is not int:
            return None
        if second is TracedArray:
            y = b._value if b._view is None and b._doubt is None else b._read()
            if type(y) is not ActiveValue or y.builder is not self or b._weak:
                return None
            links.append(y.link)
            second, y = y.type, y.value
        elif b is not None and second is not float and second is not int:
            return None
        if not links:
            return None
        key = (what, first) if b is None else (what, first, second)
        step = _STEPS.get(key) or _step(key)
        if step is None:
            return None
        kernel, derivative, type_, save, scalar = step
        if b is None:
            known: Any = x, kernel(x)
        else:
            x, y = scalar(x) if x is a else x, scalar(y) if y is b else y
            known = x, y, kernel(x, y)
        slot = self._slots
        self._slots = slot + 1
        self._entries.append((derivative, save(known), links, slot, None))
        result = TracedArray(ActiveValue(self, type_, known[-1], slot))
        if type_.ndim > 1:
            result._inherit_order((a, b))
        return result
