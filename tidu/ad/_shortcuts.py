"""The outermost tape's short way through the commonest operations, where the cost of Python's calls is all the cost.

It does what promotion, `apply` and `Differentiator.apply` would do between them, with the same kernels and the same
derivatives, looked up once. Anything unusual goes the general way.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.traced_array import TracedArray
from tidu.ad._derivative import Derivative, is_reusable
from tidu.ad._differentiator import ActiveValue
from tidu.ad._tape import Tape
from tidu_rules.caches import BoundedCache
from tidu_rules.errors import Error
from tidu_rules.higher_order import call_rules
from tidu_rules.operation import Operation
from tidu_rules.primitives.slices import slice_
from tidu_rules.types import ArrayType
from tidu_rules.values import Value


class _Step(NamedTuple):
    kernel: Callable[..., Any]
    derivative: Derivative
    result: ArrayType
    save: Callable[[tuple[Any, ...]], Any]
    scalar: Any  # the NumPy type that a Python number becomes
    order_from: tuple[int, ...] | None  # the operands that pass on C order; None if the result has it in any case


_STEPS: BoundedCache[tuple[Any, ...], _Step | None] = BoundedCache(1 << 15)


def _learn(what: Any, kinds: tuple[Any, ...]) -> _Step | None:
    """`what` is an operation, a ufunc or a position. A kind is an active operand's type, `float`, or `int`."""
    arrays = [kind for kind in kinds if type(kind) is ArrayType]
    dtype = arrays[0].dtype
    if dtype.kind != "f" or any(array.dtype != dtype for array in arrays):
        return None
    if type(what) is Operation:
        operation = what
    elif type(what) is int:
        if arrays[0].ndim != 1 or not -arrays[0].size <= what < arrays[0].size:
            return None
        operation = slice_.bind(index=(what % arrays[0].size,))
    else:
        operation, loop = operands.find_loop(what, tuple(kind.dtype if kind in arrays else kind for kind in kinds))
        if any(each != dtype for each in loop):
            return None
    types = [kind if kind in arrays else ArrayType((), dtype) for kind in kinds]
    operation.result_types(tuple(types))
    if call_rules(operation).linearization or operation.primitive._returns_tuple:
        return None
    derivative = Derivative.of_operation(operation, types, [kind in arrays for kind in kinds])
    if not derivative.active_outputs:
        return None
    saved, (result,) = derivative.saved, derivative.types
    save = operator.itemgetter(*saved if len(saved) > 1 else [slice(saved[0], saved[0] + 1) if saved else slice(0)])
    has_matrix = any(sum(n != 1 for n in each.shape) > 1 for each in types)
    order_from = tuple(i for i, each in enumerate(types) if each.shape == result.shape) if has_matrix else None
    return _Step(operation.kernel, derivative, result, save, dtype.type, order_from)


def _step(key: tuple[Any, ...]) -> _Step | None:
    if key not in _STEPS:
        try:
            _STEPS.keep(key, _learn(key[0], key[1:]))
        except Error:  # the general way reports it
            return None
    return _STEPS.get(key)


class OutermostTape(Tape):
    def shortcut(self, what: np.ufunc | int, a: Any, b: Any = None) -> Any:
        x, y, links = a, b, []
        first: Any = type(a)
        second: Any = type(b)
        if first is TracedArray:
            x = a._value if a._view is None and a._unreadable is None else a._read()
            if type(x) is not ActiveValue or x.builder is not self or a._weak:
                return None
            first, links, x = x.type, [x.link], x.value
        elif first is not float and first is not int:
            return None
        if second is TracedArray:
            y = b._value if b._view is None and b._unreadable is None else b._read()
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
        kernel, derivative, type_, save, scalar, order_from = step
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
            result._c_ordered = (
                order_from is None or (0 in order_from and a._c_ordered) or (1 in order_from and b._c_ordered)
            )
        return result

    def apply(self, operation: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        x, y = operands[0], operands[-1]
        if len(operands) > 2 or type(x) is not ActiveValue or type(y) is not ActiveValue or x.builder is not y.builder:
            return super().apply(operation, operands)
        key = (operation, x.type) if len(operands) == 1 else (operation, x.type, y.type)
        step = _STEPS.get(key) or (is_reusable(operation) and _step(key))
        if not step:
            return super().apply(operation, operands)
        kernel, derivative, type_, save, _, _ = step
        known: Any = (x.value, kernel(x.value)) if len(operands) == 1 else (x.value, y.value, kernel(x.value, y.value))
        slot = self._slots
        self._slots = slot + 1
        self._entries.append((derivative, save(known), [x.link, y.link][: len(operands)], slot, None))
        return (ActiveValue(self, type_, known[-1], slot),)
