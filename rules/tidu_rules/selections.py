"""The steps that lead from an array to a part of it, and the way back for a write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu_rules.builder import apply
from tidu_rules.operation import Operation
from tidu_rules.primitives import conversion, gathers, shapes, slices
from tidu_rules.primitives.slices import Span
from tidu_rules.sizes import Shape
from tidu_rules.strides import reshaped_strides
from tidu_rules.values import PrimitiveValue, Value


class Selection(NamedTuple):
    """An operation that picks or rearranges the entries of its first operand, with its other operands."""

    operation: Operation
    indices: tuple[Value, ...] = ()

    def get(self, whole: Value) -> Value:
        return apply(self.operation, (whole, *self.indices))[0]

    def put(self, whole: Value, part: Value, combine: str = "set") -> Value:
        """`whole`, with `part` in the place of what `get` picks."""
        primitive, params = self.operation.primitive, self.operation.params
        if primitive is slices.slice_:
            return apply(slices.update.bind(**params), (whole, part))[0]
        if primitive is shapes.reshape:
            return apply(shapes.reshape.bind(shape=whole.shape), (part,))[0]
        if primitive is shapes.permute:
            return apply(shapes.permute.bind(axes=shapes.inverse_permutation(params["axes"])), (part,))[0]
        if primitive is gathers.gather:
            scatter = gathers.scatter.bind(combine=combine, unique=_are_unique(self.indices, whole.shape))
            return apply(scatter, (whole, part, *self.indices))[0]
        other = conversion.imag if primitive is conversion.real else conversion.real
        parts = (part, apply(other.bind(), (whole,))[0])
        return apply(conversion.make_complex.bind(), parts if primitive is conversion.real else parts[::-1])[0]

    def plain_index(self) -> Any:
        """NumPy's index for what this picks, if it is a slice or a gather at known positions."""
        if self.operation.primitive is slices.slice_ and not self.operation.staged:
            return slices.numpy_index(self.operation.params["index"])
        return None if any(isinstance(index, PrimitiveValue) for index in self.indices) else self.indices or None

    def strides(self, shape: Shape, strides: Shape) -> Shape | None:
        """The strides of the part, were the whole laid out with `strides`."""
        primitive, params = self.operation.primitive, self.operation.params
        if primitive is slices.slice_:
            return tuple(s * entry.step for s, entry in zip(strides, params["index"]) if isinstance(entry, Span))
        if primitive is shapes.reshape:
            return reshaped_strides(shape, strides, params["shape"])
        if primitive is shapes.permute:
            return tuple(strides[axis] for axis in params["axes"])
        if primitive is shapes.windows:
            return (*strides, strides[params["axis"]])
        if primitive is shapes.broadcast:
            return (0,) * (len(params["shape"]) - len(shape)) + tuple(
                0 if n == 1 else s for n, s in zip(shape, strides)
            )
        if primitive is gathers.gather:
            return None if self.indices[0].ndim else strides[len(self.indices) :]
        return tuple(2 * s for s in strides)


def put_through(selections: Sequence[Selection], whole: Value, part: Value, combine: str = "set") -> Value:
    """`whole`, with `part` in the place that `selections` lead to."""
    wholes = [whole]
    for selection in selections[:-1]:
        wholes.append(selection.get(wholes[-1]))
    for selection, outer in zip(reversed(selections), reversed(wholes)):
        part = selection.put(outer, part, combine)
    return part


def _are_unique(indices: Sequence[Value], shape: Shape) -> bool:
    if all(n == 1 for n in indices[0].shape):
        return True
    known, lengths = [x for x in indices if not isinstance(x, PrimitiveValue)], shape[: len(indices)]
    if len(known) < len(indices) or any(type(n) is not int for n in lengths):
        return False
    flat = np.ravel_multi_index(tuple(known), lengths, mode="wrap") if known[0].size else known[0]  # type: ignore[call-overload]
    return np.unique(flat).size == flat.size
