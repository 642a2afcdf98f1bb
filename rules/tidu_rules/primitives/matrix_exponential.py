"""The exponential of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.matrices import adjoint_of, solution_type, square_type, total


def _expm(a: Any) -> Any:
    from scipy.linalg import expm

    return expm(a) if a.size else a


expm = BuiltIn("expm", _expm, lambda a: square_type("expm", a), [sample((2, 3, 3), low=-1, high=1)])
expm.def_leading_batch(expm)
expm.def_jvp(lambda builder, primals, outputs, tangents: [expm_derivative(*primals, *tangents)])


def _doubled(diagonal: Any, corner: Any) -> Any:
    """A function of this block matrix has, in its corner, the function's derivative at `diagonal` along `corner`."""
    rows = [diagonal, corner], [np.zeros_like(diagonal), diagonal]
    return np.concatenate([np.concatenate(row, axis=-1) for row in rows], axis=-2)


def _corner(doubled: Any, n: Any) -> Any:
    return doubled[..., :n, n:]


def _expm_derivative(a: Any, da: Any) -> Any:
    # Scaling keeps the size of the tangent from deciding the number of squarings.
    scale = np.max(np.abs(da), axis=(-2, -1), keepdims=True, initial=np.finfo(da.dtype).tiny)
    return _corner(_expm(_doubled(a, da / scale)), a.shape[-1]) * scale


expm_derivative: BuiltIn = BuiltIn(
    "expm_derivative",
    _expm_derivative,
    lambda a, da: solution_type("expm_derivative", a, da),
    [sample((2, 2), (2, 2), low=-1, high=1)],
)
expm_derivative.linear_in((1,))
expm_derivative.def_leading_batch(expm_derivative)
expm_derivative.def_transpose(lambda builder, cts, inputs: [None, expm_derivative(adjoint_of(inputs[0].primal), *cts)])


@expm_derivative.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (a, x), (da, dx) = primals, tangents
    second = (
        None if da is None else _corner(expm_derivative(_doubled(a, x), _doubled(da, np.zeros_like(x))), a.shape[-1])
    )
    return [total(second, None if dx is None else expm_derivative(a, dx))]
