"""From what users pass to NumPy, to the exactly typed operands that primitives take."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tidu._tracing.array import rows
from tidu._tracing.array.foreign import is_foreign
from tidu._tracing.array.labels import entries_of, is_container
from tidu_rules.builder import apply
from tidu_rules.built_in import BUILT_INS
from tidu_rules.errors import TraceError, as_python_would, located
from tidu_rules.operation import Operation
from tidu_rules.primitives import arithmetic, conversion, logic, shapes, transcendental  # noqa: F401  (found by name)
from tidu_rules.sizes import SIZES, Shape, Size, same
from tidu_rules.types import ArrayType
from tidu_rules.values import Handle, PrimitiveValue, Value, capture

_COMPARISONS = frozenset([np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal])
_LOOPS: dict[tuple[Any, ...], tuple[Operation, tuple[np.dtype[Any], ...]]] = {}


def holds_traced(data: Any) -> bool:
    """Whether `data` is a traced array or a symbolic size, or a nested list with one inside."""
    if type(data) in (list, tuple):
        return any(map(holds_traced, data))
    return isinstance(data, Handle | Size)


def as_value(data: Any) -> Value:
    """The value of anything that `np.asarray` takes, with traced arrays allowed anywhere in it."""
    if isinstance(data, Handle):
        return data._read()
    if isinstance(data, PrimitiveValue):
        return data
    if isinstance(data, Size):
        return data.as_number()._read()
    if type(data) in (list, tuple) and holds_traced(data):
        if rows.has_rows(data):
            blocks = [as_value(items) if whole is None else whole for whole, items in rows.runs(data)]
            dtype = np.result_type(*{block.dtype for block in blocks})
            blocks = [cast(block, dtype) for block in blocks]
            return apply(shapes.concatenate.bind(axis=0), blocks)[0] if len(blocks) > 1 else blocks[0]
        parts = [as_value(item) for item in data]
        dtype = np.result_type(*{part.dtype for part in parts})
        return apply(_STACK, [cast(part, dtype) for part in parts])[0]
    return as_value(entries_of(data)) if is_container(data) else capture(data)


_STACK = shapes.stack.bind()


def cast(value: Value, dtype: np.dtype[Any]) -> Value:
    if value.dtype == dtype:
        return value
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        warnings.warn(located("the cast discards the imaginary part"), np.exceptions.ComplexWarning, stacklevel=2)
        return cast(apply(conversion.real.bind(), (value,))[0], dtype)
    return apply(conversion.cast.bind(dtype=dtype), (value,))[0]


def copied(value: Value) -> Value:
    """The same entries, in memory of their own."""
    return apply(conversion.cast.bind(dtype=value.dtype), (value,))[0]


def require_castable(source: np.dtype[Any], target: np.dtype[Any], casting: Any) -> None:
    if casting != "unsafe" and not np.can_cast(source, target, casting):
        raise as_python_would(f"cannot cast {source} to {target} with casting={casting!r}.")


def reshape(value: Value, shape: Shape) -> Value:
    return value if same(value.shape, shape) else apply(shapes.reshape.bind(shape=shape), (value,))[0]


def broadcast(value: Value, shape: Shape) -> Value:
    return value if same(value.shape, shape) else apply(shapes.broadcast.bind(shape=shape), (value,))[0]


def as_values(arrays: Iterable[Any]) -> list[Any]:
    return [None if array is None else as_value(array) for array in arrays]


def zeros(type: ArrayType) -> Value:
    return broadcast(type.dtype.type(0), type.shape)


def or_zeros(values: Sequence[Value | None], types: Sequence[ArrayType]) -> list[Value]:
    return [zeros(type) if value is None else value for value, type in zip(values, types, strict=True)]


def as_written(data: Any, shape: Shape, dtype: np.dtype[Any]) -> Value:
    """`data` as assignment to a place of `shape` and `dtype` would store it."""
    if not shape and dtype.kind == "f" and is_foreign(data) and not holds_traced(data):
        data = float(data)  # as NumPy asks: 30 per cent is 0.3
    value = dtype.type(data) if type(data) in (int, float) else as_value(data)
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        raise TraceError(f"writing {value.dtype} into {dtype} would drop the imaginary part. Take .real first.")
    extra = value.ndim - len(shape)
    if extra > 0 and all(n == 1 for n in value.shape[:extra]):
        value = reshape(value, value.shape[extra:])
    return broadcast(cast(value, dtype), shape)


def apply_ufunc(ufunc: np.ufunc, arguments: tuple[Any, ...]) -> Value:
    """The built-in of the same name as `ufunc`, applied with NumPy's promotion."""
    values: list[Any] = []
    key: list[Any] = [ufunc]
    for x in arguments:
        kind = type(x)
        if kind is float or kind is int or kind is complex:
            values.append(x)
            key.append(kind)
        else:
            value = x._read() if isinstance(x, Handle) else as_value(x)
            values.append(value)
            key.append(int if kind in SIZES else getattr(x, "_weak", None) or value.dtype)
    operation, dtypes = _LOOPS.get(tuple(key)) or find_loop(ufunc, tuple(key[1:]))
    for position, dtype in enumerate(dtypes):
        if key[position + 1] is not dtype:
            value = values[position]
            values[position] = dtype.type(value) if type(value) in (float, int, complex) else cast(value, dtype)
    return apply(operation, values)[0]


def find_loop(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> tuple[Operation, tuple[np.dtype[Any], ...]]:
    """`kinds` are dtypes, or Python's own types for weak operands."""
    strong = [kind for kind in kinds if isinstance(kind, np.dtype)]
    # NumPy compares a Python integer by value, even one that the other side's dtype cannot hold.
    by_value = ufunc in _COMPARISONS and all(dtype.kind in "biu" for dtype in strong)
    resolved = [np.dtype(kind) for kind in kinds] if by_value or not strong else kinds
    try:
        dtypes = ufunc.resolve_dtypes((*resolved, None))[:-1]
    except TypeError as error:
        names = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        raise as_python_would(f"{ufunc.__name__} is not defined for {names}. Convert with .astype first.") from error
    loop = _LOOPS[(ufunc, *kinds)] = BUILT_INS[ufunc.__name__].bind(), dtypes
    return loop
