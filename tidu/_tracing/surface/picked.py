"""`x[mask]` where the mask is not known, as under `jit` and `vmap`.

How many entries it picks is not known either, so all of them are kept, beside the mask. That is enough for
elementwise work, for sums and means, and for assignment through the same mask.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from tidu._tracing.array import indexing
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, Uncounted, asarray
from tidu_rules.builder import innermost_builder, provably_equal
from tidu_rules.errors import TraceError
from tidu_rules.sizes import element_count
from tidu_rules.values import Value

_ELEMENTWISE = (np.where, np.clip)
_OF_ONE_ARRAY = (np.real, np.imag, np.copy, np.zeros_like, np.ones_like)
_NAN_SUMS = (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd)
_SUMS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_NAN_SUMS)
_BLIND_TO_ZEROS = (np.linalg.norm, np.count_nonzero)
_REDUCTIONS = (*_SUMS, *_BLIND_TO_ZEROS, np.max, np.min)


class Picked(Uncounted, NDArrayOperatorsMixin):
    """The items of `rows` where the flattened `mask` is true."""

    def __init__(self, mask: Value, rows: Any) -> None:
        self._mask, self._rows = mask, rows

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TraceError(
            f"how many entries this mask picks is not known under {innermost_builder([self._mask]).name}, "
            "so x[mask] allows only "
            "elementwise work, sums, means, and assignment through the same mask. Use np.where(mask, x, fill)."
        )

    __array__ = __len__ = __iter__ = __bool__ = __float__ = __int__ = __index__ = __setitem__ = _refuse
    dtype = property(lambda self: self._rows.dtype)
    ndim = property(lambda self: self._rows.ndim)
    size = property(lambda self: np.sum(self._flags(self._rows.ndim)) * element_count(self._rows.shape[1:]))
    real, imag = property(lambda self: np.real(self)), property(lambda self: np.imag(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        function = getattr(np, name, None)
        if function is np.conj:
            return lambda: np.conj(self) if self.dtype.kind == "c" else self
        if function not in (*_ELEMENTWISE, *_OF_ONE_ARRAY, *_REDUCTIONS, np.dot):
            self._refuse()
        return lambda *arguments, **options: function(self, *arguments, **options)

    def astype(self, dtype: Any) -> Picked:
        return Picked(self._mask, self._safe_rows().astype(dtype))

    def __repr__(self) -> str:
        return f"Traced({self.dtype}[{', '.join(map(str, ['?', *self._rows.shape[1:]]))}])"

    def __getitem__(self, index: Any) -> Picked:
        entries = index if type(index) is tuple else (index,)
        is_basic = all(x is None or x is ... or type(x) in (int, slice) for x in entries)
        if not (is_basic and entries) or not (
            entries[0] == slice(None) or (entries[0] is ... and sum(map(indexing.axes_taken, entries)) < self.ndim)
        ):
            self._refuse()
        return Picked(self._mask, self._rows[index])

    def _flags(self, ndim: int) -> Any:
        return TracedArray(self._mask).reshape(self._rows.shape[:1] + (1,) * (ndim - 1))

    def _safe_rows(self) -> Any:
        """NumPy never computes with the rows that are not picked, so they must neither raise nor spoil a slope."""
        return np.where(self._flags(self.ndim), self._rows, self.dtype.type(1))

    def _operand(self, x: Any, ndim: int) -> Any:
        """What stands for `x` in an elementwise operation whose result has `ndim` axes."""
        if type(x) is Picked:
            if x.ndim != ndim or not provably_equal(x._mask, self._mask):
                self._refuse()
            return x._safe_rows()
        if x is None or type(x) in (int, float, complex, bool):
            return x
        x = asarray(x)
        if x.ndim > ndim or (x.ndim == ndim and x.shape[0] != 1):
            self._refuse()
        return x

    def _elementwise(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if set(options) - {"min", "max", "a_min", "a_max"}:
            self._refuse()
        results = function(
            *[self._operand(x, self.ndim) for x in arguments],
            **{name: self._operand(x, self.ndim) for name, x in options.items()},
        )
        return tuple(Picked(self._mask, x) for x in results) if type(results) is tuple else Picked(self._mask, results)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options or (out and (len(out) > 1 or type(out[0]) is not Picked)):
            self._refuse()
        if ufunc is np.matmul and out is None and _are_picked_vectors(inputs):
            return np.dot(*inputs)
        if ufunc is np.matmul and type(inputs[1]) is not Picked and self.ndim > 1 and np.ndim(inputs[1]) <= 2:
            result = Picked(self._mask, self._safe_rows() @ inputs[1])
        elif ufunc.signature is None:
            result = self._elementwise(ufunc, inputs, {})
        else:
            self._refuse()
        if out is None:
            return result
        np.copyto(out[0]._rows, out[0]._operand(result, out[0].ndim))
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in _ELEMENTWISE and len(arguments) + len(options) > 1 and len(arguments) < 4:
            return self._elementwise(function, arguments, options)
        if function in _OF_ONE_ARRAY and len(arguments) == 1 and not options:
            return Picked(self._mask, function(self._rows))
        if function is np.dot and _are_picked_vectors(arguments) and not options:
            products = arguments[0] * arguments[1]
            return np.sum(products, dtype=products.dtype)
        most = 1 if function is np.linalg.norm else 2  # whose second parameter is no axis
        if function not in _REDUCTIONS or not 0 < len(arguments) <= most or {"where", "out", "mean"} & set(options):
            self._refuse()
        options = dict(zip(["axis"], arguments[1:]), **options)
        axis = options.get("axis")
        if axis is not None and 0 not in normalize_axis_tuple(axis, self.ndim):
            return Picked(self._mask, function(self._safe_rows(), **options))
        if function in _BLIND_TO_ZEROS and options.get("ord") is None:
            return function(np.where(self._flags(self.ndim), self._rows, self.dtype.type(0)), **options)
        # Without `initial`, NumPy raises for the extremum of nothing.
        if function not in _SUMS and "initial" not in options:
            self._refuse()
        return function(self._rows, where=self._flags(self.ndim), **options)


def _are_picked_vectors(operands: Any) -> bool:
    return len(operands) == 2 and all(type(x) is Picked and x.ndim == 1 for x in operands)


def _leading_mask(a: Any, index: Any) -> tuple[Value, Any] | None:
    """For `a[mask, *basic]`, the mask and the view of `a` that it picks from."""
    mask, *rest = map(indexing.normalise_entry, index if type(index) is tuple else (index,))
    if not hasattr(mask, "dtype") or mask.dtype != bool or not mask.ndim or any(hasattr(x, "dtype") for x in rest):
        return None
    return mask, a[(*[slice(None)] * mask.ndim, *rest)]


@implements("masked selection", aliases=True)
def pick(a: Any, index: Any) -> Picked | None:
    """`a[index]`, or `None` if the mask is not the first entry and only array of the index."""
    if (found := _leading_mask(a, index)) is None:
        return None
    mask, part = found
    return Picked(mask, part.copy().reshape((element_count(mask.shape), *part.shape[mask.ndim :])))


def put_back(a: Any, index: Any, data: Picked) -> None:
    """`a[index] = data`."""
    mask, part = _leading_mask(a, index) or data._refuse()
    inner = part.shape[mask.ndim :]
    if data.ndim != 1 + len(inner) or not provably_equal(mask, data._mask):
        data._refuse()
    new = part.copy()
    new[...] = data._safe_rows().reshape(mask.shape + data._rows.shape[1:])
    part[...] = np.where(TracedArray(mask).reshape(mask.shape + (1,) * len(inner)), new, part)
