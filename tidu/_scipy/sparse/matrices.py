"""The `np.matrix` that SciPy's matrix classes give for a dense result, such as that of `A.sum(axis=1)`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.follow.substitutes import substitute_if
from tidu_rules.errors import TraceError
from tidu_rules.values import current, known_value

_METHODS = "sum mean prod std var max min trace diagonal ravel flatten reshape squeeze transpose astype copy conj dot"


class TracedMatrix:
    """Computes as its `array` does, but for `*` and `**`. NumPy's own matrix tells the shape and class of a result."""

    __class__ = np.matrix  # type: ignore[assignment]

    def __init__(self, array: TracedArray) -> None:
        self.array = array

    def _traced_parts(self) -> list[Any]:
        return [self.array]

    A = property(lambda self: self.array)
    A1 = property(lambda self: self.array.ravel())
    H = property(lambda self: self.T.conj())

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype", "item", "tolist"):
            return getattr(self.array, name)
        if name in ("T", "real", "imag"):
            return _like_numpy(operator.attrgetter(name), self)
        if name in _METHODS.split():
            return partial(_like_numpy, lambda x, *given, **named: getattr(x, name)(*given, **named), self)
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(f"'matrix' object has no attribute {name!r}")
        raise _refusal(f".{name}")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise _refusal("this use")

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _like_numpy(function, *arguments, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.multiply and np.ndim(inputs[0]) and not isinstance(inputs[0], np.matrix):
            raise _refusal("a product with an array on its left")  # which `*` and `np.multiply` both come here for
        return _like_numpy(getattr(ufunc, method), *inputs, **options)

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __float__(self) -> Any:
        return followed(float)(self.array)

    def __getitem__(self, index: Any) -> Any:
        return _like_numpy(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[_each(index, unwrapped)] = unwrapped(value)

    def __mul__(self, other: Any) -> Any:
        if not (np.isscalar(other) or isinstance(other, np.ndarray | list | tuple)):
            return NotImplemented
        return as_matrix(np.dot(self.array, np.atleast_2d(dense_array(other)) if np.ndim(other) else other))

    def __rmul__(self, other: Any) -> Any:
        return as_matrix(np.dot(unwrapped(other), self.array))

    def __pow__(self, exponent: Any) -> Any:
        return as_matrix(np.linalg.matrix_power(self.array, exponent))

    def _apply(self, function: Any, *others: Any, reflected: bool = False) -> Any:
        if any(hasattr(x, "tocoo") for x in others):
            return NotImplemented
        return _like_numpy(function, *others, self) if reflected else _like_numpy(function, self, *others)

    def _update(self, name: str, other: Any) -> Any:
        self.array[...] = unwrapped(getattr(operator, name)(self, other))
        return self


for _name in ("add", "sub", "truediv", "matmul", "lt", "le", "gt", "ge", "eq", "ne", "neg", "abs"):
    setattr(TracedMatrix, f"__{_name}__", partialmethod(TracedMatrix._apply, getattr(operator, _name)))
for _name in ("add", "sub", "truediv", "matmul"):
    setattr(TracedMatrix, f"__r{_name}__", partialmethod(TracedMatrix._apply, getattr(operator, _name), reflected=True))
for _name in ("add", "sub", "mul", "truediv"):
    setattr(TracedMatrix, f"__i{_name}__", partialmethod(TracedMatrix._update, _name))


def _refusal(use: str) -> TraceError:
    return TraceError(f"a traced np.matrix does not support {use}. Convert it with np.asarray, or use a sparse array.")


def as_matrix(array: Any) -> Any:
    array = np.atleast_2d(array)
    return TracedMatrix(array) if is_dynamic(array) else np.array(array).view(np.matrix)


def unwrapped(x: Any) -> Any:
    """The array of a matrix, traced or plain. Anything else keeps its class."""
    return x.array if type(x) is TracedMatrix else np.asarray(x) if type(x) is np.matrix else current(x)


def dense_array(x: Any) -> TracedArray:
    return asarray(unwrapped(x))


def _each(data: Any, change: Callable[[Any], Any]) -> Any:
    if type(data) is dict:
        return {key: _each(item, change) for key, item in data.items()}
    return type(data)(_each(item, change) for item in data) if type(data) in (list, tuple) else change(data)


def _example(x: Any) -> Any:
    """A plain value of the same class and shape, which no routine finds singular."""
    if type(array := unwrapped(x)) is not TracedArray and type(array) is not np.ndarray:
        return x
    example = known_value(asarray(array)._read()) if array.dtype.kind in "biu" else None
    if example is None:
        example = np.eye(*array.shape, dtype=array.dtype) if array.ndim == 2 else np.ones(array.shape, array.dtype)
    return np.array(example).view(np.matrix) if isinstance(x, np.matrix) else np.array(example)[()]


def _like_numpy(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    with np.errstate(all="ignore"):
        example = function(*_each(arguments, _example), **_each(options, _example))
    return _shaped_like(example, followed(function)(*_each(arguments, unwrapped), **_each(options, unwrapped)))


def _shaped_like(example: Any, result: Any) -> Any:
    if isinstance(example, tuple) and len(example) == len(result):
        return getattr(type(example), "_make", tuple)(map(_shaped_like, example, result))
    if isinstance(example, np.ndarray) and example.size == result.size:
        result = result.reshape(example.shape)
    return as_matrix(result) if type(example) is np.matrix else result


def _conversion(function: Any, matrix: TracedMatrix, /, *arguments: Any, **options: Any) -> Any:
    result = followed(function)(matrix.array, *arguments, **options)
    return as_matrix(result) if function is np.asanyarray or options.get("subok") else result


for _function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray):
    substitute_if(lambda given: bool(given) and type(given[0]) is TracedMatrix, _function)(
        partial(_conversion, _function)
    )
