"""The array that a transformed function sees, and its operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu._tracing.array import dispatch, operands
from tidu._tracing.array.attributes import attribute, with_numpy_attributes
from tidu._tracing.array.conversions import Conversions
from tidu._tracing.array.foreign import foreign_among, is_foreign, takes_operators
from tidu._tracing.array.integer_ranges import Range, on_staged_integers
from tidu._tracing.array.python_numbers import NUMBER_OF_KIND, PYTHON_TYPES
from tidu._tracing.array.shortcuts import SHORTCUTS, by_shortcut
from tidu._tracing.array.subscripts import Subscripts
from tidu_rules.errors import as_python_would
from tidu_rules.scope import SCOPE
from tidu_rules.sizes import SIZES, Shape, element_count, traced
from tidu_rules.values import PrimitiveValue, Value

_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
_PYTHON_SCALARS = (int, float, complex, bool, *SIZES)
_SEQUENCES = (list, tuple, str)
# NumPy's `**` takes these short cuts, and they differ from `power` at infinities and signed zeros.
_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


class Uncounted:
    """An array whose length is not known. A traced array leaves any operation on the two to it."""


def elementwise(ufunc: np.ufunc, *arguments: Any) -> TracedArray:
    """A ufunc that has a built-in primitive of its name."""
    scope = SCOPE.get()
    if (
        scope
        and arguments[-1] is not None
        and len(arguments) < 3
        and (quick := scope.builder.shortcut(ufunc, *arguments)) is not None
    ):
        return quick
    value = operands.apply_ufunc(ufunc, arguments)
    result = TracedArray(value)
    if value.ndim > 1:
        result._inherit_order(arguments)
    return result


def _keeping_weak(result: TracedArray, *arguments: Any) -> TracedArray:
    """An operator on Python scalars gives a Python scalar."""
    if all(map(_is_python_scalar, arguments)):
        result._weak, result._python_bool = NUMBER_OF_KIND.get(result.dtype.kind), result.dtype.kind == "b"
    return result


def _is_python_scalar(x: Any) -> bool:
    return type(x) in _PYTHON_SCALARS or (type(x) is TracedArray and bool(x._weak or x._python_bool))


def _with_python_bool(ufunc: np.ufunc, compute: Callable[..., Any], *arguments: Any) -> Any:
    """Among Python's scalars a bool counts as an integer, so that `(x > 0) - (x < 0)` is the sign of `x`."""
    if ufunc in _LOGICAL or not all(map(_is_python_scalar, arguments)):
        return _keeping_weak(compute(ufunc, *arguments), *arguments)
    numbers = [_keeping_weak(x.astype(int)) if getattr(x, "_python_bool", False) else x for x in arguments]
    return _keeping_weak(compute(ufunc, *numbers))


def _mixed(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """An operator on a traced array and one of another library."""
    return dispatch.serve("foreign ufunc", ufunc, "__call__", (a, b), {})


def _times_itself(x: Any) -> Any:
    """As a function of one operand it has one cotangent to compute, and not the same one twice."""
    return x * x


def _operators(ufunc: np.ufunc, compute: Callable[..., Any] = elementwise) -> tuple[Any, Any, Any]:
    """The plain, reflected and in-place forms of a binary operator."""

    has_shortcut = compute is not _power

    def on_python_scalar(a: Any, b: Any) -> Any:
        is_staged = getattr(a, "_range", None) or getattr(b, "_range", None)
        return _keeping_weak(on_staged_integers(compute, ufunc, a, b) if is_staged else compute(ufunc, a, b), a, b)

    def plain(self: TracedArray, other: Any) -> Any:
        scope = SCOPE.get() if has_shortcut and other is not None and not self._weak else None
        if other is self and ufunc is np.multiply:
            if self._square:
                return _keeping_weak(squared(self), self)
            if scope and (quick := scope.builder.shortcut(_times_itself, self)) is not None:
                return quick
        if scope and (quick := scope.builder.shortcut(ufunc, self, other)) is not None:
            return quick
        if is_foreign(other):
            if type(other) in PYTHON_TYPES:
                return plain(self, other.item())
            return NotImplemented if takes_operators(type(other)) else _mixed(ufunc, self, other)
        if self._python_bool:
            return _with_python_bool(ufunc, compute, self, other)
        return on_python_scalar(self, other) if self._weak else compute(ufunc, self, other)

    def reflected(self: TracedArray, other: Any) -> Any:
        scope = SCOPE.get() if has_shortcut and not self._weak else None
        if scope and (quick := scope.builder.shortcut(ufunc, other, self)) is not None:
            return quick
        if is_foreign(other):
            return _mixed(ufunc, other, self)
        if self._python_bool:
            return _with_python_bool(ufunc, compute, other, self)
        return on_python_scalar(other, self) if self._weak else compute(ufunc, other, self)

    def in_place(self: TracedArray, other: Any) -> Any:
        if not (self._value.ndim or self._zero_d):
            return plain(self, other)
        if is_foreign(other) and not hasattr(other, "__array_ufunc__") and takes_operators(type(other)):
            return NotImplemented
        self._require_writable()
        if is_foreign(other):
            return ufunc(self, other, out=self)
        return dispatch.write_out(self, plain(self, other))

    return plain, reflected, in_place


def _unary(ufunc: np.ufunc) -> Any:
    def apply(self: TracedArray) -> Any:
        if self._range is not None and ufunc is not np.absolute:
            return self if ufunc is np.positive else (-1 if ufunc is np.invert else 0) - self
        result = _with_python_bool(ufunc, elementwise, self) if self._python_bool else _keeping_weak(ufunc(self), self)
        if self._range is not None:
            result._range = Range(0, max(map(abs, self._range.numeric())), False)
        return result

    return apply


def squared(base: Any) -> TracedArray:
    """The square of a norm is smooth at 0, where the norm is not."""
    square = getattr(base, "_square", None)
    return square[1]() if square and square[0] is base._read() else elementwise(np.square, base)


def _power(ufunc: np.ufunc, base: Any, exponent: Any) -> TracedArray:
    if type(exponent) in (int, float) and exponent in _POWERS and base.dtype.kind in "fc":
        return squared(base) if exponent == 2 else elementwise(_POWERS[exponent], base)
    if getattr(base, "_weak", None) is int and type(exponent) is int and exponent < 0:
        return elementwise(ufunc, base, float(exponent))
    return elementwise(ufunc, base, exponent)


def _multiply(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """An integer scalar repeats a list, as Python's and NumPy's do."""
    if type(a) in _SEQUENCES or type(b) in _SEQUENCES:
        items, count = (a, b) if type(a) in _SEQUENCES else (b, a)
        if count.dtype.kind in "iu" and not (count.ndim or count._zero_d):
            return items * count.__index__()
    return elementwise(ufunc, a, b)


def _equality(ufunc: np.ufunc) -> Any:
    compare = _operators(ufunc)[0]
    return lambda self, other: NotImplemented if other is None or type(other) is str else compare(self, other)


def _composed(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return dispatch.find(ufunc).function(a, b)  # type: ignore[union-attr]


@with_numpy_attributes
class TracedArray(Subscripts, Conversions):
    """Stands for a NumPy array or scalar inside a transform. Its methods are found through `dispatch`."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Lets the `isinstance` tests in users' code take the branch that they take without tidu."""
        if self._python_bool:
            return bool
        return self._weak or (np.ndarray if self._value.ndim or self._zero_d else self._value.dtype.type)

    @property
    def shape(self) -> Shape:
        value = self._value
        is_symbolic = isinstance(value, PrimitiveValue) and value.type.symbolic
        return tuple(map(traced, value.shape)) if is_symbolic else value.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._reshape_in_place(self.reshape(shape).shape)

    @property
    def size(self) -> Any:
        return traced(element_count(self._value.shape))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _set(self, value: Any, name: str) -> None:
        getattr(self, name)[...] = value

    real = property(lambda self: np.real(self), functools.partial(_set, name="real"))
    imag = property(lambda self: np.imag(self), functools.partial(_set, name="imag"))
    flat = property(lambda self: attribute("flat", self), functools.partial(_set, name="flat"))

    # NumPy's protocols

    __array_priority__ = __pandas_priority__ = 5000  # above a DataFrame's, which would convert this to a plain array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if (
            method == "__call__"
            and id(ufunc) in SHORTCUTS
            and (quick := by_shortcut(ufunc, inputs, options)) is not None
        ):
            return quick
        if foreign_among((*inputs, *options.values()) if options else inputs):
            return dispatch.serve("foreign ufunc", ufunc, method, inputs, options)
        if method == "__call__" and not options and (found := dispatch.IMPLEMENTATIONS.get(ufunc)):
            return found.function(*inputs)
        return dispatch.call_on_arrays("ufunc", self, (ufunc, method, inputs, options), {})

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return dispatch.call(function, self, arguments, options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return dispatch.call("namespace", self, (), {"api_version": api_version})

    # As a sequence

    def __len__(self) -> int:
        if not self._value.ndim:
            raise as_python_would("a scalar has no len().")
        return self._value.shape[0].__index__()

    def __iter__(self) -> Iterator[Any]:
        """A known scalar comes as NumPy's own, since Python code uses it as a key, a count or a number."""
        items = map(self.__getitem__, range(len(self)))
        return items if self.ndim > 1 else (x if isinstance(x._value, PrimitiveValue) else x._value for x in items)

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    # Operators

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply, _multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    _raised, _, __ipow__ = _operators(np.power, _power)
    _, __rpow__, _ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul, _composed)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__, __gt__, __ge__ = (_operators(u)[0] for u in (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __hash__ = Conversions.__hash__  # which defining `__eq__` would take away
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (np.negative, np.positive, np.absolute, np.invert))
    del _

    def __pow__(self, exponent: Any) -> Any:
        scope = SCOPE.get() if type(exponent) in (int, float) and not (self._square or self._weak) else None
        if scope:
            ufunc = _POWERS.get(exponent)
            quick = scope.builder.shortcut(ufunc, self) if ufunc else scope.builder.shortcut(np.power, self, exponent)
            if quick is not None:
                return quick
        return self._raised(exponent)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        rounded: Any = np.round(self).astype(np.int64) if digits is None else np.round(self, digits)
        return _keeping_weak(rounded, self)

    def __copy__(self) -> TracedArray:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> TracedArray:
        return self.copy()


def asarray(data: Any) -> Any:
    """`data` as a `TracedArray`: itself if it is one."""
    return data if type(data) is TracedArray else TracedArray(operands.as_value(data))


def as_arrays(values: Iterable[Value | None]) -> list[Any]:
    return [None if value is None else TracedArray(value) for value in values]
