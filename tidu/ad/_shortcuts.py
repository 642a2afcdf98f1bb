"""The outermost tape's short way through the commonest calls, where the cost of Python is all the cost.

What promotion, NumPy's surface and the rules make of such a call depends only on the kinds of its operands. So each
combination of kinds has a `Step`, which makes the call one kernel and one entry. The unusual goes the general way.
"""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import TracedArray
from tidu.ad._differentiator import ActiveValue
from tidu.ad._steps import Step, step_for
from tidu.ad._tape import Tape
from tidu_rules.builder import next_age
from tidu_rules.caches import BoundedCache
from tidu_rules.scope import SCOPE

_STEPS: BoundedCache[tuple[Any, ...], Step | None] = BoundedCache(1 << 15)
_new = object.__new__


def _step(key: tuple[Any, ...], *operands: Any) -> Step | None:
    if key not in _STEPS:
        try:  # in a context of its own, so that the running transform sees nothing of it
            _STEPS.keep(key, contextvars.Context().run(step_for, key[0], operands[: len(key) - 1]))
        except Exception:  # the general way reports it
            _STEPS.keep(key, None)
    return _STEPS.get(key)


class OutermostTape(Tape):
    def shortcut(self, what: Any, a: Any, b: Any = None) -> Any:
        """The kind of an active operand is its type, that of a plain array its layout, and any other's its class.

        It is written out in one frame, since each further call would add a tenth to its time.
        """
        links: tuple[int, ...]
        first: Any = type(a)
        if first is TracedArray:
            x = a._value if a._view is None and not a._unreadable else a._read()
            if type(x) is not ActiveValue or x.builder is not self:
                return None
            first, links, x = (x.type, a._weak) if a._weak else x.type, (x.link,), x.value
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
            if type(y) is not ActiveValue or y.builder is not self:
                return None
            links += (y.link,)
            key, y = (what, first, (y.type, b._weak) if b._weak else y.type), y.value
        elif second is np.ndarray:
            if SCOPE.get().shadows:  # type: ignore[union-attr]
                return None
            key, y = (what, first, (b.shape, b.strides, b.dtype)), b
        else:
            key, y = (what, first, second), b
        step = (_STEPS.get(key) or _step(key, a, b)) if links else None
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
