"""The methods and attributes of `ndarray`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from tidu._tracing.array import dispatch, operands
from tidu._tracing.array.attributes import UnsupportedAttribute
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.shortcuts import share_shortcut
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.creation import is_c_contiguous, new_array, require_cpu
from tidu._tracing.surface.selection import positions
from tidu._tracing.surface.shapes import flat_view
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import conversion
from tidu_rules.sizes import same
from tidu_rules.strides import dense_strides
from tidu_rules.values import PrimitiveValue

_FROZEN = "setflags made it read-only"
_SAME_AS_THE_FUNCTION = (
    "all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min nonzero prod put "
    "ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)
for _name in _SAME_AS_THE_FUNCTION.split():
    implements(f"ndarray.{_name}", aliases=True)(getattr(np, _name))
    share_shortcut(getattr(TracedArray, _name), getattr(np, _name))

_ATTRIBUTES = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "itemsize": lambda a: a.dtype.itemsize,
    "nbytes": lambda a: a.size * a.dtype.itemsize,
    "device": lambda a: "cpu",
    "base": lambda a: None if a._view is None else a._owner,
}
for _name, _getter in _ATTRIBUTES.items():
    implements(f"ndarray.{_name}:get", aliases=True)(_getter)  # type: ignore[type-var]

implements("ndarray.conj", "ndarray.conjugate", aliases=True)(lambda a: np.conj(a) if a.dtype.kind == "c" else a)
implements("ndarray.compress", aliases=True)(lambda a, condition, *rest, **kw: np.compress(condition, a, *rest, **kw))
implements("ndarray.clip", aliases=True)(lambda a, min=None, max=None, out=None, **kw: np.clip(a, min, max, out, **kw))
implements("ndarray.flatten")(lambda a, order="C": np.ravel(a.copy() if order == "C" else a, order))


@implements("ndarray.reshape", aliases=True)
def reshape(a: Any, *shape: Any, **options: Any) -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, **options)


@implements("ndarray.transpose", aliases=True)
def transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements("ndarray.fill", aliases=True)
def fill(a: Any, value: Any) -> None:
    a[...] = np.reshape(value, ()) if np.ndim(value) else value


def _in_place(function: Any, a: Any, *arguments: Any, **options: Any) -> None:
    a[...] = function(a, *arguments, **options)


implements("ndarray.sort", aliases=True)(functools.partial(_in_place, np.sort))
implements("ndarray.partition", aliases=True)(functools.partial(_in_place, np.partition))


@implements("ndarray.item", aliases=True)
def item(a: Any, *position: Any) -> Any:
    """A Python scalar where the value is known, and otherwise a traced one, which keeps its derivative."""
    index = position[0] if len(position) == 1 else position
    if index == () and a.size != 1:
        raise ShapeError(f"only an array of one entry converts to a scalar, and this one has the shape {a.shape}.")
    value = (a[index] if type(index) is tuple and index else flat_view(a)[index or 0])._read()
    if not isinstance(value, PrimitiveValue):
        return value.item()
    weak = {"i": int, "u": int, "f": float, "c": complex}.get(a.dtype.kind)
    scalar = TracedArray(operands.cast(value, np.dtype(weak or bool)))
    scalar._weak = weak
    return scalar


@implements("ndarray.tolist", aliases=True)
def tolist(a: Any) -> Any:
    return a._read().tolist() if dispatch.is_known(a) else [tolist(row) for row in a] if a.ndim else item(a)


@implements("ndarray.to_device", aliases=True)
def to_device(a: Any, device: Any, /) -> Any:
    require_cpu(device)
    return a


@implements("ndarray.setflags", aliases=True)
def setflags(a: Any, write: bool) -> None:
    if write and a._locked not in (None, _FROZEN):
        a._require_writable()
    a._locked = None if write else a._locked or _FROZEN


@implements("ndarray.flags:get", aliases=True)
class _Flags:
    """Stands for `ndarray.flags`. A layout that depends on an argument's is taken to be C's."""

    aligned, writebackifcopy = True, False

    def __init__(self, a: Any) -> None:
        self._array, self.owndata = a, a._view is None
        self.c_contiguous = self.contiguous = a._strides() is None or is_c_contiguous(a)
        self.f_contiguous = self.fortran = is_c_contiguous(a.T)
        self.forc = self.c_contiguous or self.f_contiguous

    writeable = property(lambda self: not self._array._locked, lambda self, write: setflags(self._array, write))

    def __getitem__(self, key: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata", "A": "aligned"}
        return getattr(self, short.get(key, key.lower()))

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, "writeable" if key == "W" else key.lower(), value)


@implements("ndarray.strides:get", aliases=True)
def strides(a: Any) -> Any:
    """Only where they also describe the plain copy that `np.asarray` makes."""
    if not is_c_contiguous(a):
        raise UnsupportedAttribute("the strides of this array are not known. Those of a .copy() are.")
    return tuple(stride * a.itemsize for stride in dense_strides(a.shape))


@implements("ndarray.view", aliases=True)
def view(a: Any, dtype: Any = None, type: Any = None) -> Any:
    dtype, type = (None, dtype) if inspect.isclass(dtype) and issubclass(dtype, np.ndarray) else (dtype, type)
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if type not in (None, np.ndarray):
        raise TraceError(f"a traced array cannot be viewed as a {type.__name__}.")
    if dtype == a.dtype:
        return a[...]
    kinds, widths = a.dtype.kind + dtype.kind, a.itemsize / dtype.itemsize
    if dispatch.is_known(a):
        result: Any = new_array(a._read().copy().view(dtype))
    elif a.ndim and (kinds, widths) == ("cf", 2):
        result = np.stack([a.real, a.imag], -1).reshape(*a.shape[:-1], 2 * a.shape[-1]).copy()
    elif a.ndim and (kinds, widths) == ("fc", 0.5) and a.shape[-1] % 2 == 0:
        result = conversion.make_complex(a[..., ::2], a[..., 1::2])
    elif kinds in ("iu", "ui", "bi", "bu") and widths == 1:
        result = a.astype(dtype)
    else:
        raise TraceError(f"the bits of a traced {a.dtype} cannot be read as {dtype}. To convert it, use .astype.")
    result._may_alias(a, "is a view with another dtype, which tidu cannot follow. Copy the view")
    result._locked = a._locked
    return result


class _Flat:
    """Stands for `np.flatiter`."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def __len__(self) -> int:
        return len(flat_view(self.base))

    def __iter__(self) -> Iterator[Any]:
        return iter(flat_view(self.base))

    def __getitem__(self, index: Any) -> Any:
        return flat_view(self.base)[index].copy()

    def __setitem__(self, index: Any, data: Any) -> None:
        """Too few values are repeated, and too many are cut short."""
        flat, values = flat_view(self.base), asarray(data)
        if same(values.size, 1):
            flat[index] = values.reshape(())
        elif not same(values.size, 0):
            shape = positions(flat.size)[index].shape
            flat[index] = values if same(values.shape, shape) else np.resize(values, shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.copy().__array__(dtype, copy)

    def copy(self) -> Any:
        return self[:]


implements("ndarray.flat:get", aliases=True)(_Flat)
