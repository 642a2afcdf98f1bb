"""Turning a traced array into plain data or text, where that loses no derivative and the value is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.advice import why_not_followed
from tidu._tracing.array.storage import Storage
from tidu_rules.builder import escaped
from tidu_rules.errors import TraceError, as_python_would
from tidu_rules.scope import SCOPE
from tidu_rules.values import PrimitiveValue, known_value, type_of


class Conversions(Storage):
    """The part of a traced array that `bool`, `float`, `np.asarray`, `repr` and the like call."""

    def _known(self, use: str, remedy: str | Callable[[], str], keeps_derivative: bool = False) -> Any:
        """The plain value, for a `use` that loses the derivative unless it is constant nearby."""
        value = self._read()
        if not isinstance(value, PrimitiveValue):
            return value
        if value.builder.closed:
            raise escaped(value)
        if keeps_derivative and (known := known_value(value)) is not None:
            return known
        remedy = remedy if isinstance(remedy, str) else remedy()
        if known_value(value) is not None and not value.builder.only_watches:
            raise TraceError(f"{use} would drop the derivative of this {value.type}. {remedy}")
        while isinstance(primal := value.primal(), PrimitiveValue):
            value = primal
        return value.builder.reveal(value, use, remedy)

    def __bool__(self) -> bool:
        remedy = "Use np.where, tidu.cond or tidu.while_loop, or make the argument static."
        return bool(self._known("a branch", remedy, keeps_derivative=True))

    def __int__(self) -> int:
        return int(self._known("int()", "Use .astype(int), or make the argument static.", keeps_derivative=True))

    def __hash__(self) -> int:
        if self.ndim or self._zero_d:
            raise as_python_would("an array is not hashable.")
        return hash(self._known("hashing", "Make the argument static."))

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise as_python_would(
                f"only an integer scalar can be used as an index or a size, and this is {type_of(self._value)}."
            )
        remedy = "Make the argument static."
        return int(self._known("a size, a range or an index into a plain array", remedy))

    def __float__(self) -> float:
        return float(self._known("float()", why_not_followed))

    def __complex__(self) -> complex:
        return complex(self._known("complex()", why_not_followed))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.array(self._known("conversion to a plain array", why_not_followed), dtype)
        if not copy and array.dtype == self.dtype and (self.ndim or self._zero_d):
            if self._borrowed:
                return self._value
            self._note_export(array)
        array.flags.writeable = bool(copy)  # a write to what looks like a view would be lost
        return array

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array, (self._known("pickling", "Return it from the transformed function first."),)

    def __repr__(self) -> str:
        known = known_value(self._read())
        if known is None and (scope := SCOPE.get()) and scope.journal and not scope.journal.is_raising:
            raise TraceError("text cannot be made of a value that a compiled loop or branch computes.")
        return f"Traced({type_of(self._value)}{'' if known is None else f', {known}'})"

    def __format__(self, spec: str) -> str:
        known = known_value(self._read())
        return repr(self) if known is None else format(known, spec)

    def __str__(self) -> str:
        return format(self)
