"""The solution of a linear system, which is differentiated by its equation, however it was found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tidu._tracing.array.operands import as_value, as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu.ad._forward import jvp_values
from tidu_rules.built_in import BuiltIn
from tidu_rules.primitives.matrices import total
from tidu_rules.values import Value


class System(Protocol):
    """A square matrix, as a function of some arrays. With `adjoint` it is the conjugate transpose."""

    def times(self, x: Any, arrays: Sequence[Any], adjoint: bool) -> Any:
        """The product with the columns `x`, on traced values."""

    def solve(self, b: np.ndarray, arrays: Sequence[np.ndarray], adjoint: bool) -> np.ndarray:
        """The solution for the columns `b`, on plain values."""


def drift(system: System, x: Any, arrays: Sequence[Any], tangents: Sequence[Any], adjoint: bool) -> Any:
    """What the tangents of the matrix add to the right-hand side of the tangent system, or `None`."""
    if all(tangent is None for tangent in tangents):
        return None

    def product(*values: Value) -> list[Value]:
        return [as_value(system.times(-x, as_arrays(values), adjoint))]

    return as_arrays(jvp_values(product, as_values(arrays), as_values(tangents))[1])[0]


# Tangents and cotangents are solved by the same `system`, which can therefore keep its factors for them.
linear_solve = BuiltIn(
    "linear_solve",
    lambda b, *arrays, system, adjoint: system.solve(b, arrays, adjoint),
    lambda b, *arrays, system, adjoint: b,
    [],  # the systems add theirs
    holds_data=True,
)
linear_solve.linear_in((0,))


@linear_solve.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, system: System, adjoint: bool) -> list[Any]:
    moved = drift(system, outputs[0], primals[1:], tangents[1:], adjoint)
    if moved is None and tangents[0] is None:
        return [None]
    return [linear_solve(total(tangents[0], moved), *primals[1:], system=system, adjoint=adjoint)]


@linear_solve.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, system: System, adjoint: bool) -> list[Any]:
    arrays = [x.primal for x in inputs[1:]]
    return [linear_solve(*cotangents, *arrays, system=system, adjoint=not adjoint), *[None] * len(arrays)]


@linear_solve.def_batch
def _(values: Any, axes: Any, **params: Any) -> Any:
    """A matrix that the batch shares is solved once, for all the columns."""
    if all(axis is None for axis in axes[1:]):
        b = np.moveaxis(values[0], axes[0], 1)
        columns = np.reshape(b, (b.shape[0], b.shape[1] * b.shape[2]))
        return [np.reshape(linear_solve(columns, *values[1:], **params), b.shape)], [1]
    return NotImplemented
