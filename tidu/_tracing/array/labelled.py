"""Stands for a pandas Series or DataFrame, or an xarray DataArray, whose entries are traced.

Those libraries convert what they are given, so they cannot hold a traced array. This does the work that such data
commonly meets, as its library does, and refuses the rest.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tidu._tracing.array import dispatch
from tidu._tracing.array.attributes import UnsupportedAttribute
from tidu._tracing.array.labels import Labels, entries_of, is_container, labels_of
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu_rules.errors import TraceError
from tidu_rules.values import Handle, Value

REDUCTIONS = ("sum", "prod", "mean", "median", "min", "max", "std", "var", "argmin", "argmax", "any", "all")
RUNNING_TOTALS = ("cumsum", "cumprod")
_MOVEMENTS = ("transpose", "squeeze", "head", "tail", "sel", "isel")
SHARED = "pandas or xarray may share its memory with another, which tidu cannot follow. Write to a copy"


def refusal(what: str, kind: type[TraceError] = TraceError) -> TraceError:
    return kind(f"{what} does not work on a Series, DataFrame or DataArray of traced values. Use .to_numpy() first.")


def labelled(entries: Any, labels: Labels | None) -> Any:
    return entries if labels is None else Labelled(entries, labels)


def adopted(data: Any) -> Any:
    """`data`, or what stands for it if it is a container of pandas or xarray."""
    return labelled(asarray(entries_of(data)), labels_of(data)) if is_container(data) else data


class Labelled(Handle, NDArrayOperatorsMixin):
    __pandas_priority__ = __array_priority__ = TracedArray.__array_priority__

    def __init__(self, entries: Any, labels: Labels) -> None:
        self._entries, self._labels = entries, labels

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance` is right, and the library refuses this where it would take it for a plain array."""
        return self._labels.container_type

    def _read(self) -> Value:
        return self._entries._read()

    @classmethod
    def _holding(cls, value: Value) -> Any:
        return TracedArray(value)

    def _traced_parts(self) -> list[Any]:
        return [self._entries]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return dispatch.serve("foreign ufunc", ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return dispatch.call(function, TracedArray, arguments, options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not dispatch.is_known(self._entries):
            raise refusal("conversion to a plain array")
        return self._entries.__array__(dtype, copy)

    def __len__(self) -> int:
        return len(self._entries)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __iter__(self) -> Iterator[Any]:
        if self._labels.is_xarray or self.ndim == 1:
            return (labelled(row, self._labels.without([0])) for row in self._entries)
        return iter(self.columns)

    def __contains__(self, item: Any) -> bool:
        return item in (self._entries if self._labels.is_xarray else self._labels.axes[-1].labels)

    def __repr__(self) -> str:
        return f"{self._labels.container_type.__name__}({self._entries!r})"

    def __getattr__(self, name: str) -> Any:
        if name == "_typ" and not self._labels.is_xarray:  # pandas tells its own containers by this
            return self._labels.container_type._typ
        if name.startswith("__") or name in ("_entries", "_labels"):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype", "tolist", "item"):
            return getattr(self._entries, name)
        if name in (*REDUCTIONS, *RUNNING_TOTALS):
            return functools.partial(dispatch.serve, "labelled reduction", self, name)
        if name in ("values", "data"):
            return self.to_numpy()
        if name[0] != "_" and not hasattr(self._labels.container_type, name):
            if hasattr(np.ndarray, name):  # for a function that takes arrays, and gets a container through a transform
                return getattr(self._entries, name)
            if not self._labels.is_xarray and name in self:
                return self[name]
        elif name in ("index", "columns", "dims", "sizes"):
            return getattr(self._labels.container(np.empty(self.shape)), name)
        elif name in ("loc", "iloc"):
            return _Indexer(self, name)
        elif name in _MOVEMENTS:
            return lambda *a, **k: dispatch.serve("labelled movement", self, operator.methodcaller(name, *a, **k))
        raise refusal(f".{name}", UnsupportedAttribute)

    @property
    def T(self) -> Labelled:
        entries = self._entries if self._labels.is_xarray else self._entries.copy()  # pandas has no views
        return Labelled(entries.T, self._labels.with_axes(self._labels.axes[::-1]))

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        entries = self._entries.astype(dtype or self.dtype, copy=copy)
        if entries is self._entries and not self._labels.is_xarray:
            entries._locked = SHARED
        return entries

    def astype(self, dtype: Any) -> Labelled:
        return Labelled(self._entries.astype(dtype), self._labels)

    def copy(self) -> Labelled:
        return self.astype(self.dtype)

    def abs(self) -> Any:
        return np.absolute(self)

    def round(self, decimals: int = 0) -> Any:
        return np.round(self, decimals)

    def clip(self, lower: Any = None, upper: Any = None, *, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, lower if min is None else min, upper if max is None else max)

    def dot(self, other: Any) -> Any:
        return self @ other

    def __getitem__(self, key: Any) -> Any:
        return dispatch.serve("labelled item", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch.serve("labelled assignment", self, key, value)


@dataclass(frozen=True)
class _Indexer:
    """`.loc` or `.iloc`."""

    owner: Labelled
    name: str

    def __getitem__(self, key: Any) -> Any:
        return dispatch.serve("labelled item", self.owner, key, self.name)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch.serve("labelled assignment", self.owner, key, value, self.name)
