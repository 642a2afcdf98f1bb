"""Plain arrays that traced values are written to.

An array stays plain, and is NumPy's alone, until that happens. From then on a traced *shadow* stands for its memory,
and converted code reads the shadow wherever it meets the array or a view of it. The memory itself is filled with NaN,
so that code which tidu cannot follow finds no plausible numbers there, and is put right when the transform ends.
"""

from __future__ import annotations

import gc
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.side_effects import age_of
from tidu_rules.errors import TraceError
from tidu_rules.primitives.gathers import gather
from tidu_rules.scope import SCOPE
from tidu_rules.selections import Selection
from tidu_rules.source import Source, user_source
from tidu_rules.strides import dense_strides
from tidu_rules.values import PrimitiveValue, capture, current, memory_of

if TYPE_CHECKING:
    from tidu._tracing.follow.runs import Run


class Shadow:
    """`owner` has the entries of the memory, with its axes in the order in which they lie."""

    def __init__(self, memory: np.ndarray, age: int, shadows: dict[int, Shadow]) -> None:
        dense, key = _in_memory_order(memory), id(memory)
        if not dense.flags.c_contiguous or isinstance(memory, np.memmap) or not _is_numeric(memory):
            raise TraceError(f"this {type(memory).__name__} of {memory.dtype} cannot hold a traced value.")
        self.memory = weakref.ref(memory, lambda _: shadows.pop(key, None))
        self.source, self._address = user_source(), memory.ctypes.data
        flat = dense.reshape(-1).view(np.uint8).reshape(dense.size, dense.itemsize)
        is_uniform = dense.size > 1 and bool((flat == flat[0]).all())
        self._before = np.broadcast_to(dense.flat[0], dense.shape) if is_uniform else dense.copy()[()]
        self.owner = TracedArray(self._before)
        self.owner._c_ordered, self.owner._zero_d, self.owner._age = True, True, age
        self._views: weakref.WeakValueDictionary[Any, TracedArray] = weakref.WeakValueDictionary()
        if memory.dtype.kind in "fc":
            memory[...] = np.nan
        shadows[key] = self

    def view(self, plain: np.ndarray) -> TracedArray:
        """The part of the shadow that `plain` names."""
        offset = plain.ctypes.data - self._address
        staging = (scope := SCOPE.get()) and scope.staging  # a view's value ends with the graph that it was taken in
        key = offset, plain.shape, plain.strides, plain.dtype, plain.flags.writeable, staging and staging.age
        if (found := self._views.get(key)) is None:
            found = self._located(plain, offset)
            if not plain.flags.writeable:
                found = found[...]
                found._locked = "it is read-only"
            self._views[key] = found
        return found

    def _located(self, plain: np.ndarray, offset: int) -> TracedArray:
        whole, width = self.owner, self.owner.dtype.itemsize
        if plain.dtype == whole.real.dtype and not any(stride % width for stride in plain.strides):
            whole = whole if whole.dtype == plain.dtype else whole.imag if offset % width else whole.real
        elif plain.dtype != whole.dtype or offset % width or any(stride % width for stride in plain.strides):
            raise TraceError(f"traced values of {whole.dtype} were written to this memory, which is no {plain.dtype}.")
        start, strides = offset // width, [stride // width for stride in plain.strides]
        if plain.shape == whole.shape and plain.flags.c_contiguous:
            return whole
        if plain.size and (sliced := _as_slice(whole, start, plain.shape, strides)) is not None:
            return sliced
        if plain.flags.c_contiguous:
            return whole.reshape(-1)[start : start + plain.size].reshape(plain.shape)
        places = start + sum(index * stride for index, stride in zip(np.indices(plain.shape), strides))
        return whole.reshape(-1)._select(Selection(gather.bind(), (capture(places),)))

    def restore_if_unchanged(self) -> None:
        """After an attempt to stage a loop has been undone."""
        if self.owner._value is self._before and self.owner._unreadable is None and not self.owner._possible_aliases:
            self.restore()

    def restore(self, value: Any = None) -> None:
        """Ends the shadow. The memory gets `value`, or else what it had before."""
        if (memory := self.memory()) is not None:
            SCOPE.get().shadows.pop(id(memory))  # type: ignore[union-attr]
            self.memory = lambda: None  # type: ignore[assignment]
            was_writeable, memory.flags.writeable = memory.flags.writeable, True
            _in_memory_order(memory)[...] = self._before if value is None else value
            memory.flags.writeable = was_writeable


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biufc" and array.dtype.isnative


def _in_memory_order(array: np.ndarray) -> np.ndarray:
    order = range(array.ndim) if array.flags.c_contiguous else np.argsort(array.strides, kind="stable")[::-1]
    return np.asarray(array).transpose(*order)


def _as_slice(whole: Any, start: int, shape: tuple[int, ...], strides: list[int]) -> TracedArray | None:
    """A view of `whole`, if each axis steps along one of its axes."""
    dense: Any = dense_strides(whole.shape)
    index: list[Any] = list(map(int, np.unravel_index(start, whole.shape))) if whole.ndim else []
    axes = []
    for n, stride in ((n, stride) for n, stride in zip(shape, strides) if n != 1):
        axis = next((k for k, each in enumerate(dense) if whole.shape[k] > 1 and stride and stride % each == 0), None)
        if axis is None or axis in axes:
            return None
        step = stride // dense[axis]
        last = index[axis] + step * (n - 1)
        if not 0 <= last < whole.shape[axis]:
            return None
        index[axis] = slice(index[axis], last + 1 if step > 0 else last - 1 if last else None, step)
        axes.append(axis)
    return whole[(*index, ...)].transpose([sorted(axes).index(axis) for axis in axes]).reshape(shape)


def shadow_of(plain: np.ndarray) -> TracedArray:
    """The traced array that stands for `plain` from now on."""
    scope: Any = SCOPE.get()
    if not plain.flags.writeable:
        raise ValueError("assignment destination is read-only")
    if id(memory := memory_of(plain)) not in scope.shadows:
        shadow = Shadow(memory, max(scope.run.age, age_of(memory)), scope.shadows)
        scope.run.shadows.append(shadow)
        if scope.journal is not None:
            scope.journal.shadows.append(shadow)
    return current(plain)


def borrowed(plain: np.ndarray) -> TracedArray:
    """`plain`, able to take traced indices. It stays plain unless something is written through the result."""
    array = TracedArray._borrowing(plain)
    array._shadow, array._age = lambda: shadow_of(plain), SCOPE.get().run.age  # type: ignore[union-attr]
    return array


def settle(run: Run, has_failed: bool) -> Source | None:
    """At the end of a function, gives each array that is still in use the entries that were written to it.

    If those are not known, it gives the line of the write.
    """
    lost = None
    for shadow in run.shadows:
        if shadow.memory() is None:
            continue
        value = None if shadow.owner._unreadable else shadow.owner._read()
        while isinstance(value, PrimitiveValue) and value.builder.age >= run.builder_age:
            value = value.primal()
        if not isinstance(value, PrimitiveValue) and (has_failed or (value is not None and not run.repeats)):
            shadow.restore(value)
        elif value is not None and run.outer is not None and not run.repeats:
            shadow.owner._write(value)
            shadow.owner._age = run.outer.age
            run.outer.shadows.append(shadow)
        else:
            gc.collect()  # it may be garbage in a cycle
            if shadow.memory() is not None:
                shadow.restore()
                lost = lost or shadow.source
    return lost
