"""The array that a transformed function sees."""

from __future__ import annotations

import functools
import opcode
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu._tracing.array import dispatch, indexing, operands, windows
from tidu._tracing.array.advice import why_not_followed
from tidu._tracing.array.foreign import foreign_among, is_foreign
from tidu._tracing.array.integer_ranges import Range, on_staged_integers
from tidu._tracing.array.python_numbers import PYTHON_TYPES
from tidu._tracing.array.storage import Storage
from tidu_rules.builder import escaped
from tidu_rules.errors import TraceError, as_python_would
from tidu_rules.scope import SCOPE
from tidu_rules.selections import put_through
from tidu_rules.sizes import SIZES, Shape, element_count, traced
from tidu_rules.values import PrimitiveValue, Value, known_value, type_of

_WEAK = {"i": int, "f": float, "c": complex}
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
        result._weak, result._python_bool = _WEAK.get(result.dtype.kind), result.dtype.kind == "b"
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


def _operators(ufunc: np.ufunc, compute: Callable[..., Any] = elementwise) -> tuple[Any, Any, Any]:
    """The plain, reflected and in-place forms of a binary operator."""

    is_elementwise = compute in (elementwise, _multiply)

    def on_python_scalar(a: Any, b: Any) -> Any:
        is_staged = getattr(a, "_range", None) or getattr(b, "_range", None)
        return _keeping_weak(on_staged_integers(compute, ufunc, a, b) if is_staged else compute(ufunc, a, b), a, b)

    def plain(self: TracedArray, other: Any) -> Any:
        if other is self and self._square and ufunc is np.multiply:
            return _keeping_weak(squared(self), self)
        scope = SCOPE.get() if is_elementwise and other is not None else None
        if scope and (quick := scope.builder.shortcut(ufunc, self, other)) is not None:
            return quick
        if is_foreign(other):
            if type(other) in PYTHON_TYPES:
                return plain(self, other.item())
            return NotImplemented if getattr(other, "__array_ufunc__", True) is None else _mixed(ufunc, self, other)
        if self._python_bool:
            return _with_python_bool(ufunc, compute, self, other)
        return on_python_scalar(self, other) if self._weak else compute(ufunc, self, other)

    def reflected(self: TracedArray, other: Any) -> Any:
        scope = SCOPE.get() if is_elementwise else None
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


def _refuse_shuffling(caller: FrameType) -> None:
    """NumPy's `shuffle` takes a traced array for a list, and swaps views of its rows, which duplicates them.

    It is compiled, so all that shows is an assignment made by a call.
    """
    code = caller.f_code
    if "CALL" in opcode.opname[code.co_code[caller.f_lasti]] and "shuffle" in code.co_names + code.co_varnames:
        raise TraceError("NumPy cannot shuffle the rows of a traced array. Use x = x[rng.permutation(len(x))].")


def _with_named_sizes(array: TracedArray, index: Any, error: TraceError) -> Any:
    """`index`, with names for the bounds that are not known, if what is running can give them."""
    found = dispatch.find("slice bounds")
    if (named := found and found.function(array.shape, index)) is None:
        raise error
    return named


def _is_small_part(part: Value, whole: Value) -> bool:
    return type(known := known_value(part)) is np.ndarray and 2 * known.size < known_value(whole).size  # type: ignore[union-attr]


def _composed(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return dispatch.find(ufunc).function(a, b)  # type: ignore[union-attr]


class TracedArray(Storage):
    """Stands for a NumPy array or scalar inside a transform. Its methods are found through `dispatch`."""

    _picked_by: tuple[Any, Any] = (None, None)  # of a view at a traced position: the array and the index that gave it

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
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> Any:
        return traced(element_count(self._value.shape))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _set(self, value: Any, name: str) -> None:
        getattr(self, name)[...] = value

    real = property(lambda self: np.real(self), functools.partial(_set, name="real"))
    imag = property(lambda self: np.imag(self), functools.partial(_set, name="imag"))
    flat = property(lambda self: _attribute("flat", self), functools.partial(_set, name="flat"))

    # NumPy's protocols

    __array_priority__ = __pandas_priority__ = 5000  # above a DataFrame's, which would convert this to a plain array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if foreign_among((*inputs, *options.values()) if options else inputs):
            return dispatch.serve("foreign ufunc", ufunc, method, inputs, options)
        if method == "__call__" and not options and (found := dispatch.IMPLEMENTATIONS.get(ufunc)):
            return found.function(*inputs)
        return dispatch.call_on_arrays("ufunc", self, (ufunc, method, inputs, options), {})

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return dispatch.call(function, self, arguments, options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return dispatch.call("namespace", self, (), {"api_version": api_version})

    # Indexing

    def __getitem__(self, index: Any) -> TracedArray:
        scope = SCOPE.get() if type(index) is int else None
        if scope and (quick := scope.builder.shortcut(index, self)) is not None:
            return quick
        try:
            if (type(index) not in (int, slice) or self._view) and (found := windows.window_of(self, index)):
                return self._through(found[0], index) if found[1] else TracedArray(found[0].get(self._owner._read()))
            selections, _, is_view = indexing.access(self._value.shape, index)
        except indexing.UnknownBound as error:
            part = self[_with_named_sizes(self, index, error)]
            part._picked_by = (self, index) if part._view else (None, None)
            return part
        except indexing.UnknownMask:
            if (picked := dispatch.call_on_arrays("masked selection", self, (self, index), {})) is None:
                raise
            return picked
        if (
            self._borrowed
            and not self._shadow
            and len(selections) == 1
            and (plain := selections[0].plain_index()) is not None
        ):
            part = self._value[plain]  # which spares a copy of the whole
            return TracedArray._borrowing(part) if is_view and part.ndim else TracedArray(part)
        if is_view:
            part = functools.reduce(TracedArray._select, selections, self)
            if (
                self._owner._version
                and type(part._value) is not np.ndarray
                and _is_small_part(part._value, self._value)
            ):
                part._value = operands.copied(part._value)  # or a tape would keep each version of the whole
            return part
        value = self._read()
        for selection in selections:
            value = selection.get(value)
        return TracedArray(value)

    def __setitem__(self, index: Any, data: Any) -> None:
        self._require_writable()
        if type(data) is TracedArray and data._picked_by[0] is self and data._picked_by[1] is index:
            return  # the second half of `x[index] += y`, which the view has already done
        try:
            if found := windows.window_of(self, index):
                part = operands.as_written(data, found[0].shape, self.dtype)
                self._owner._store(found[0].put(self._owner._read(), part))
                return
            selections, shape, is_view = indexing.access(self._value.shape, index)
        except indexing.UnknownBound as error:
            self[_with_named_sizes(self, index, error)] = data
            return
        except indexing.UnknownMask:
            dispatch.call_on_arrays("masked assignment", self, (self, index, data), {})
            return
        view = data._view if isinstance(data, Storage) else None
        if is_view and len(selections) == 1 and view and view.parent is self and view.selection is selections[0]:
            return  # the same, for a known index
        if view and view.parent is self and type(index) is int:
            _refuse_shuffling(sys._getframe(1))
        part = operands.as_written(data, shape, self.dtype)
        self._note_assignment(shape)
        if index is Ellipsis:
            self._write(part)
            return
        plain = selections[0].plain_index() if type(self._value) is np.ndarray and len(selections) == 1 else None
        if plain is None or not self._write_in_place(plain, part):
            self._write(put_through(selections, self._read(), part))

    def _through(self, window: Any, index: Any) -> TracedArray:
        part: Any = self._owner._select(window)
        part._locked, part._picked_by = self._locked, (self, index)
        return part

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
    __pow__, _, __ipow__ = _operators(np.power, _power)
    _, __rpow__, _ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul, _composed)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__, __gt__, __ge__ = (_operators(u)[0] for u in (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (np.negative, np.positive, np.absolute, np.invert))
    del _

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

    # Conversions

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


class UnsupportedAttribute(TraceError, AttributeError):
    """Lets `hasattr` answer."""


def _attribute(name: str, array: TracedArray) -> Any:
    found = dispatch.find(f"ndarray.{name}:get")
    if found is None:
        raise _without_memory(name)
    return found.function(array)


def _method(name: str) -> Callable[..., Any]:
    target = f"ndarray.{name}"

    def method(self: TracedArray, /, *arguments: Any, **options: Any) -> Any:
        if dispatch.find(target):
            return dispatch.call(target, self, (self, *arguments), options)
        return dispatch.fall_back(_without_memory(name), getattr(np.ndarray, name), self, (self, *arguments), options)

    method.__name__ = name
    return method


def _without_memory(name: str) -> TraceError:
    return UnsupportedAttribute(f"a traced array has no .{name}, since it has no memory of its own.")


def _number_attribute(name: str, x: TracedArray) -> Any:
    """One that Python's numbers have, and arrays lack."""
    if x.ndim or not (hasattr(x.dtype.type, name) or hasattr(x.dtype.type().item(), name)):
        raise AttributeError(f"{x.dtype}{list(x.shape)} has no attribute {name!r}")
    if name == "is_integer":
        return lambda: np.isfinite(x) & (x == np.floor(x))
    error = UnsupportedAttribute(f".{name} needs the value of a traced number, and has no derivative.")
    return dispatch.fall_back(error, lambda known: getattr(known.item(), name), x, (x,), {})


# A `__getattr__` would do, but it would slow down the reading of every attribute.
for _name in {name for name in (*dir(float), *dir(int)) if name[0] != "_"} - set(dir(np.ndarray)):
    setattr(TracedArray, _name, property(functools.partial(_number_attribute, _name)))
for _name in set(dir(np.ndarray)) - set(dir(TracedArray)):
    if not _name.startswith("_"):
        _is_method = callable(getattr(np.ndarray, _name))
        setattr(TracedArray, _name, _method(_name) if _is_method else property(functools.partial(_attribute, _name)))


def asarray(data: Any) -> Any:
    """`data` as a `TracedArray`: itself if it is one."""
    return data if type(data) is TracedArray else TracedArray(operands.as_value(data))


def as_arrays(values: Iterable[Value | None]) -> list[Any]:
    return [None if value is None else TracedArray(value) for value in values]
