"""The sparse matrix that a transformed function sees. One class stands for all of SciPy's, in every format."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
from scipy import sparse

from tidu._scipy.sparse.entries import Entries, canonical, converted, dense, distinct, moved, values_at
from tidu._scipy.sparse.matrices import TracedMatrix, as_matrix, dense_array, unwrapped
from tidu._scipy.sparse.patterns import WITHOUT_ARRAYS, Pattern, data_of, known
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.reach import is_dynamic, objects_within
from tidu._tracing.follow.shadows import borrowed
from tidu._tracing.follow.substitutes import Function
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.values import current

FORMATS = ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
CLASSES = [getattr(sparse, f"{format}_{kind}") for format in FORMATS for kind in ("array", "matrix")]
_INDEX_ARRAYS = ("indices", "indptr", "coords", "row", "col", "offsets")
_OF_THE_PATTERN = ("nnz", "size", "blocksize", "has_sorted_indices", "has_canonical_format", *_INDEX_ARRAYS)


class TracedSparse:
    """It passes for the class that its pattern has. `operators`, `reductions` and `writes` add more of its methods."""

    __array_priority__ = 10.1  # as in SciPy, so that an array on the left leaves the operator to this class
    _is_argument = False

    def __init__(self, entries: Entries) -> None:
        self._stored = entries
        # Entries that were assigned one by one and are not merged in yet, so that assembly takes linear time.
        self._assigned: dict[tuple[int, int], Any] | None = None
        self._assigned_in: Any = None

    @property
    def _entries(self) -> Entries:
        if self._assigned is None:
            return self._stored
        places, values = tuple(map(np.array, zip(*self._assigned))), asarray(list(self._assigned.values()))
        merged = with_assigned(self._stored, lambda matrix, new: matrix.__setitem__(places, new), values)
        if SCOPE.get() is self._assigned_in:  # what a transform further in computes must not outlive it
            self._stored, self._assigned, self._assigned_in = merged, None, None
        return merged

    def _traced_parts(self) -> list[Any]:
        return [self._stored.data, self._assigned]

    __class__ = property(lambda self: self._stored.pattern.kind)
    shape = property(lambda self: self._stored.pattern.shape)
    ndim = property(lambda self: len(self.shape))
    format = property(lambda self: self._stored.pattern.format)
    dtype = property(lambda self: self._stored.data.dtype)
    T = mT = property(lambda self: self.transpose())
    real = property(lambda self: self._with_data(np.real))
    imag = property(lambda self: self._with_data(np.imag))

    @property
    def data(self) -> TracedArray:
        if self.format in WITHOUT_ARRAYS:
            raise self._refusal(".data")
        self._entries.require_no_spare_zeros(".data")
        return self._entries.data

    @data.setter
    def data(self, data: Any) -> None:
        if data is not self.data:
            if (data := borrowed(data) if type(data) is np.ndarray else asarray(data)).shape != self.data.shape:
                raise ShapeError(f"the data of this sparse matrix has the shape {self.data.shape}, not {data.shape}.")
            self._require_replaceable()
            self._stored = Entries(Pattern(self._stored.pattern.numbered()), data)

    def __getattr__(self, name: str) -> Any:
        kind = self.__class__
        if name in _OF_THE_PATTERN:
            self._entries.require_no_spare_zeros(f".{name}")
            return _read_only(getattr(self._entries.pattern.numbered(), name))
        if name.startswith("__") or not (hasattr(kind, name) or name == "rows"):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        raise self._refusal(f".{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in (*_INDEX_ARRAYS, "shape", "dtype"):
            raise self._refusal(f"assigning to .{name}")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"Traced({self._stored.pattern} of {self.dtype})"

    def _refusal(self, use: str) -> TraceError:
        return TraceError(f"scipy.sparse.{self.__class__.__name__} does not support {use} on traced arrays.")

    def _require_none(self, **arguments: Any) -> None:
        for name, value in arguments.items():
            if value is not None and value is not False:
                raise self._refusal(f"the argument `{name}`")

    def _require_replaceable(self) -> None:
        if self._is_argument:
            raise TraceError("the caller would not see this change to a sparse argument. Change a .copy() of it.")

    def _dense(self, array: Any) -> Any:
        return as_matrix(array) if isinstance(self, sparse.spmatrix) and np.ndim(array) else array

    def _with_data(self, function: Callable[[Any], Any]) -> Any:
        """For a linear function, which need not wait until duplicates are added up."""
        return matrix_of(Entries(self._entries.pattern, function(self._entries.data)))

    def _converted(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        def convert(matrix: Any) -> Any:
            result = getattr(matrix, name)(*arguments, **options)
            is_same.append(result is matrix)
            return result

        is_same: list[bool] = []
        entries = converted(self._entries, convert)
        return self if is_same[0] else matrix_of(entries)

    def _moved(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        call = operator.methodcaller(name, *known(arguments), **{key: known(x) for key, x in options.items()})
        return matrix_of(moved(call, self._entries if name in ("transpose", "copy") else distinct(self._entries)))

    def _of_known_values(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """For a result that has no slope. SciPy computes it, which `jit` and `vmap` do not allow."""

        def plain(x: Any) -> Any:
            use = f"the result of {self.__class__.__name__}.{name}"
            return (a := entries_of(x)).plain(known(a.data, use)) if sparse.issparse(x) else known(unwrapped(x), use)

        return getattr(plain(self), name)(*map(plain, arguments), **options)

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        self._require_none(out=out)
        result = dense(self._entries)
        return result.copy(order or ("F" if self.format == "csc" else "C"))

    def todense(self, order: Any = None, out: Any = None) -> Any:
        return self._dense(self.toarray(order, out))

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if self.dtype == dtype:
            return self.copy() if copy else self
        pattern, data = self._entries
        return matrix_of(canonical(Entries(pattern, data.astype(dtype, casting=casting))))

    def asfptype(self) -> Any:
        return self.astype(np.promote_types(self.dtype, np.float32), copy=False)

    def conjugate(self, copy: bool = True) -> Any:
        return self._with_data(np.conj) if copy or self.dtype.kind == "c" else self

    def getH(self) -> Any:
        return self.conjugate().T

    def getnnz(self, axis: int | None = None) -> Any:
        self._entries.require_no_spare_zeros("getnnz")
        return self._entries.pattern.numbered().getnnz(axis)

    def __getitem__(self, index: Any) -> Any:
        if (place := one_place(self, index)) is None:
            result = self._moved("__getitem__", index)
            return result if sparse.issparse(result) else self._dense(result)
        if self._assigned and place in self._assigned:
            return self._assigned[place]
        return values_at(self._stored, tuple(np.array(place)[:, None]))[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row].tocsr() if self.format in ("csr", "csc") else self[row] for row in range(self.shape[0]))

    def __len__(self) -> int:
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return matrix_of, (self._entries,)

    conj, _asfptype = conjugate, asfptype


def method(*names: str, **bound: Any) -> Callable[[Function], Function]:
    """Gives traced matrices a function as their method of these names, with some of its keywords `bound`."""

    def register(function: Function) -> Function:
        for name in names:
            setattr(TracedSparse, name, partialmethod(function, **bound))
        return function

    return register


_WITHOUT_SLOPE = "nonzero count_nonzero argmax argmin __bool__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__"
for _name in _WITHOUT_SLOPE.split():
    setattr(TracedSparse, _name, partialmethod(TracedSparse._of_known_values, _name))
for _name in ("asformat", "sorted_indices", *[f"to{format}" for format in FORMATS]):
    setattr(TracedSparse, _name, partialmethod(TracedSparse._converted, _name))
for _name in ("transpose", "copy", "reshape", "getrow", "getcol"):
    setattr(TracedSparse, _name, partialmethod(TracedSparse._moved, _name))


def is_scalar(x: Any) -> bool:
    return np.isscalar(x) or (isinstance(x, np.ndarray) and not x.ndim)


def _read_only(found: Any) -> Any:
    """A write to an index array would be lost."""
    for array in found if type(found) is tuple else [found]:
        if type(array) is np.ndarray:
            array.flags.writeable = False
    return found


def one_place(matrix: Any, index: Any) -> Any:
    """The row and the column, if `index` is two integers."""
    if type(index) is not tuple or not len(index) == matrix.ndim == 2:
        return None
    if not all(isinstance(i, int | np.integer) and not isinstance(i, bool) for i in index):
        return None
    return tuple(range(n)[i] for n, i in zip(matrix.shape, known(index)))


def with_assigned(a: Entries, assign: Callable[[Any, Any], None], value: Any) -> Entries:
    """`a` after `assign(a, value)`."""

    def move(matrix: Any, new: Any) -> Any:
        assign(matrix, new)
        return matrix

    pattern, data = moved(move, distinct(a), value)
    return Entries(pattern.with_spare_zeros(pattern.format in WITHOUT_ARRAYS), data.astype(a.data.dtype, copy=False))


def from_dense(convert: Callable[[Any], Any], array: TracedArray) -> Entries:
    """Any traced entry may be other than zero, so all of them are stored."""
    pattern, data = moved(convert, array)
    return Entries(pattern.with_spare_zeros(), data)


def entries_of(matrix: Any) -> Entries:
    if is_traced(matrix):
        return matrix._entries
    data = current(data_of(matrix))
    return Entries(Pattern.of(matrix), borrowed(data) if type(data) is np.ndarray else asarray(data))


def operand(x: Any) -> Any:
    return entries_of(x) if sparse.issparse(x) else dense_array(x)


def lifted(matrix: Any) -> TracedSparse:
    return matrix if is_traced(matrix) else TracedSparse(entries_of(matrix))


def matrix_of(result: Any) -> Any:
    """For the user: SciPy's own matrix, unless the values are traced. A dense result stays as it is."""
    if type(result) is not Entries:
        return result
    return TracedSparse(result) if is_dynamic(result.data) else result.plain(np.array(result.data))


def is_traced(x: Any) -> bool:
    return issubclass(type(x), TracedSparse)


def holds_traced(arguments: Sequence[Any]) -> bool:
    """Whether SciPy could not take these as they are."""
    return any(is_traced(x) or type(x) is TracedMatrix or is_dynamic(x) for x in objects_within(arguments))
