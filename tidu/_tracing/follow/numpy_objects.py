"""`r_`, `c_`, `mgrid`, `vectorize` and the other objects of NumPy, which it does not dispatch."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array import dispatch
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.access import set_item
from tidu._tracing.follow.calls import followed, followed_without_substitute
from tidu._tracing.follow.reach import is_dynamic, with_shadows
from tidu._tracing.follow.substitutes import substitute, substitute_if
from tidu_rules.errors import TraceError
from tidu_rules.values import current


def _spanned(span: slice) -> Any:
    """An imaginary step counts the points."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex):
        return dispatch.call(np.linspace, TracedArray, (start, span.stop, int(abs(span.step))), {})
    return dispatch.call(np.arange, TracedArray, (start, span.stop, span.step), {})


@substitute(type(np.r_).__getitem__)
def concatenated(original: Any, key: Any) -> Any:
    entries = key if type(key) is tuple else (key,)
    settings = [original.axis, original.ndmin, original.trans1d]
    if type(entries[0]) is str:
        if entries[0] in ("r", "c"):
            raise TraceError("a traced array cannot be an np.matrix.")
        directive, entries = [int(word) for word in entries[0].split(",")], entries[1:]
        settings[: len(directive)] = directive
    axis, ndmin, start = settings
    items = [_spanned(x) if type(x) is slice else x for x in entries]
    arrays = [asarray(x) for x in items]
    dtype = np.result_type(*[x if type(x) in (int, float, complex) else a for x, a in zip(items, arrays)])
    parts = []
    for array in arrays:
        extra = max(ndmin - array.ndim, 0)
        before = start + extra + 1 if start < 0 else min(start, extra)
        parts.append(array.astype(dtype).reshape((1,) * before + array.shape + (1,) * (extra - before)))
    return np.concatenate(parts, axis)


@substitute(type(np.mgrid).__getitem__)
def grid(original: Any, key: Any) -> Any:
    if type(key) is slice:
        return _spanned(key)
    axes = [_spanned(span) for span in key]
    dtype = np.result_type(*axes)
    grids = np.meshgrid(*[axis.astype(dtype) for axis in axes], indexing="ij", sparse=original.sparse)
    return grids if original.sparse else np.stack(grids)


@substitute_if(is_dynamic, np.ndenumerate)
def ndenumerate(arr: Any) -> Any:
    array = asarray(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


@substitute_if(is_dynamic, np.broadcast)
class Broadcast:
    """Libraries use it for the shape."""

    def __init__(self, *arrays: Any) -> None:
        self._arrays = np.broadcast_arrays(*map(asarray, with_shadows(arrays)))
        self.shape, self.size, self.numiter = self._arrays[0].shape, self._arrays[0].size, len(arrays)
        self.ndim = self.nd = len(self.shape)

    def __iter__(self) -> Any:
        return zip(*[array.flat for array in self._arrays])


@substitute_if(is_dynamic, np.random.Generator.shuffle, np.random.RandomState.shuffle)
def _(generator: Any, x: Any, axis: int = 0) -> None:
    order = np.arange(x.shape[axis])
    generator.shuffle(order)
    set_item(x, ..., np.take(current(x), order, axis))


@substitute(np.vectorize.__call__)
def vectorized(original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A loop, as in NumPy."""
    given: dict[Any, Any] = dict(enumerate(with_shadows(arguments)), **keywords)
    mapped = {key: x for key, x in given.items() if key not in original.excluded}
    if original.signature is not None:  # NumPy's loop for these is in Python
        return followed_without_substitute(np.vectorize.__call__, original, *arguments, **keywords)()
    has_numbers = mapped and all(is_dynamic(x) or _has_numbers(x) for x in mapped.values())
    if not callable(original.pyfunc) or not has_numbers:
        return np.vectorize.__call__(original, *arguments, **keywords)
    arrays, function = np.broadcast_arrays(*map(asarray, mapped.values())), followed(original.pyfunc)
    results = []
    for items in zip(*[array.ravel() for array in arrays]):
        entry = given | {key: item.item() for key, item in zip(mapped, items)}
        results.append(function(*[entry.pop(i) for i in range(len(arguments))], **entry))
    columns = list(zip(*results)) if isinstance(results[0], tuple) else [results]
    outputs = tuple(_as_array(column, original.otypes and original.otypes[i]) for i, column in enumerate(columns))
    outputs = tuple(output.reshape(arrays[0].shape) for output in outputs)
    return outputs if isinstance(results[0], tuple) else outputs[0]


@substitute(np.lib.stride_tricks.as_strided)
def strided(*arguments: Any, **options: Any) -> Any:
    raise TraceError("as_strided needs the memory of an array. For a traced one, use sliding_window_view or indexing.")


def _has_numbers(data: Any) -> bool:
    plain = np.asarray(data)
    return plain.dtype.kind in "biufc" and plain.size > 0


def _as_array(items: Any, dtype: Any) -> Any:
    """As in NumPy, the first item decides the dtype."""
    if is_dynamic(items):
        return asarray(items).astype(dtype or asarray(items[0]).dtype)
    return np.array(items, dtype or np.asarray(items[0]).dtype.char)
