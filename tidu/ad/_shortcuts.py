"""The outermost tape's short way through the commonest calls, where the cost of Python is all the cost.

What promotion, NumPy's surface and the rules make of such a call depends only on the kinds of its operands. So each
combination of kinds has a `Step`, which makes the call one kernel and one entry. The unusual goes the general way.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import TracedArray
from tidu.ad._calls import Unusual, form_of_arrays, form_of_option, step_for_form
from tidu.ad._differentiator import ActiveValue
from tidu.ad._steps import step_for
from tidu.ad._tape import Tape
from tidu_rules.builder import next_age
from tidu_rules.caches import BoundedCache
from tidu_rules.scope import SCOPE
from tidu_rules.values import PrimitiveValue, Value, capture

_STEPS: BoundedCache[tuple[Any, ...], Any] = BoundedCache(1 << 15)  # a `Step` or a `CallStep`, or `None`
_new = object.__new__


def _step(key: tuple[Any, ...], make: Callable[..., Any], *arguments: Any) -> Any:
    if key not in _STEPS:
        try:  # in a context of its own, so that the running transform sees nothing of it
            _STEPS.keep(key, contextvars.Context().run(make, *arguments))
        except Exception:  # the general way reports it
            _STEPS.keep(key, None)
    return _STEPS.get(key)


def _is_known(array: TracedArray, value: Value) -> bool:
    """Whether it is an ordinary array without a derivative, such as the result of a comparison."""
    return not (isinstance(value, PrimitiveValue) or array._borrowed or array._weak or array._python_bool)


class OutermostTape(Tape):
    def shortcut(self, what: Any, a: Any, b: Any = None) -> Any:
        """The kind of an active operand is its type, that of a plain array its layout, and any other's its class.

        It is written out in one frame, since each further call would add a tenth to its time.
        """
        links: tuple[int, ...]
        first: Any = type(a)
        if first is TracedArray:
            x = a._value if a._view is None and not a._unreadable else a._read()
            if type(x) is ActiveValue and x.builder is self:
                first, links, x = (x.type, a._weak) if a._weak else x.type, (x.link,), x.value
            elif _is_known(a, x):
                first, links = (x.shape, x.dtype), ()
            else:
                return None
        elif first is np.ndarray:
            if SCOPE.get().shadows:  # type: ignore[union-attr]
                return None
            first, links, x = (a.shape, a.strides, a.dtype), (), a
        else:
            links, x = (), a
        if b is None:
            key: tuple[Any, ...] = what, first
        elif (second := type(b)) is TracedArray:
            y = b._value if b._view is None and not b._unreadable else b._read()
            if type(y) is ActiveValue and y.builder is self:
                links += (y.link,)
                key, y = (what, first, (y.type, b._weak) if b._weak else y.type), y.value
            elif _is_known(b, y):
                key = what, first, (y.shape, y.dtype)
            else:
                return None
        elif second is np.ndarray:
            if SCOPE.get().shadows:  # type: ignore[union-attr]
                return None
            key, y = (what, first, (b.shape, b.strides, b.dtype)), b
        else:
            key, y = (what, first, second), b
        step = (_STEPS.get(key) or _step(key, step_for, what, (a, b)[: len(key) - 1])) if links else None
        if step is None:
            return None

        kernel, derivative = step.kernel, step.derivative
        if b is None:
            known: tuple[Any, ...] = x, (z := kernel(x))
        else:
            if as_value := step.as_value:
                x, y = (as_value(a), y) if x is a else (x, as_value(b))
            known = x, y, (z := kernel(x, y))
        slot = self._slots
        self._slots = slot + 1
        self._derivatives[slot] = derivative
        self._entries.append((slot, derivative.save(known), links, None))

        value, result = _new(ActiveValue), _new(TracedArray)
        value.builder, value.type = self, step.result
        value.value, value.link = z, slot
        result._value, result._age = value, next_age()
        if (order := step.order_from) != ():
            result._c_ordered = order is None or (0 in order and a._c_ordered) or (1 in order and b._c_ordered)
        return result

    def _shortcut_call(self, function: Any, arrays: tuple[Any, ...], options: tuple[Any, ...], keywords: Any) -> Any:
        operands: list[Any] = []
        try:
            named = form_of_option(tuple(keywords.items()))
            key = function, form_of_arrays(arrays, operands), form_of_option(options), named
        except Unusual:
            return None
        active = [x for x in operands if type(x) is ActiveValue]
        if not active or any(x.builder is not self for x in active) or SCOPE.get().shadows:  # type: ignore[union-attr]
            return None
        if (step := _STEPS.get(key) or _step(key, step_for_form, *key)) is None:
            return None
        values = [x.value if type(x) is ActiveValue else capture(x) for x in operands]
        try:
            results = step.derivative.primal.plain(*values)
        except IndexError:  # the general way knows which of the user's axes it was
            return None
        (value,) = self._linked(step.derivative, (*values, *results), results[:1], [x.link for x in active])
        result = TracedArray(value)
        result._c_ordered = step.is_c_ordered
        return result
