"""Some of the eigenvalues and vectors of a real symmetric matrix, with diagonal `d` and `e` on either side of that.

A derivative needs none of the other vectors, so a few cost time and memory linear in the side.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.banded import banded_product, banded_solve
from tidu_rules.primitives.matrices import blaming_the_user, transposed
from tidu_rules.primitives.sources import iota
from tidu_rules.primitives.spectral_ties import perturbed, values_tangent
from tidu_rules.sizes import same
from tidu_rules.types import ArrayType


def _types(d: ArrayType, e: ArrayType, *, subset: Any, **options: Any) -> tuple[ArrayType, ArrayType]:
    count = d.shape[-1] if subset is None else subset[1] + 1 - subset[0]
    return d.with_shape((*d.shape[:-1], count)), d.with_shape((*d.shape, count))


@blaming_the_user
def _decompose(d: Any, e: Any, *, subset: Any, driver: str, vectors: bool = True) -> Any:
    import scipy.linalg

    types = _types(ArrayType(d.shape, d.dtype), e, subset=subset)[: 1 + vectors]
    results: list[Any] = [np.full(type.shape, np.nan, type.dtype) for type in types]
    routine: Any = scipy.linalg.eigh_tridiagonal
    for entry in np.ndindex(d.shape[:-1]):
        if np.isfinite(d[entry]).all() and np.isfinite(e[entry]).all():
            found = routine(d[entry], e[entry], not vectors, "i" if subset else "a", subset, lapack_driver=driver)
            for result, part in zip(results, found if vectors else [found]):
                result[entry] = part
    return tuple(results) if vectors else results[0]


_SAMPLES = [
    sample(np.array([[1.0, 3.0, 2.0], [0.5, -1.0, 4.0]]), (2, 2), low=0.5, high=1, kinds="f", subset=s, driver="auto")
    for s in (None, (1, 2))
]

# `subset` is None for all, or the positions of the first and the last. `driver` is SciPy's name for a method.
tridiagonal_eigh = BuiltIn("tridiagonal_eigh", _decompose, _types, _SAMPLES)
tridiagonal_eigh.def_leading_batch(tridiagonal_eigh)

tridiagonal_eigvalsh = BuiltIn(
    "tridiagonal_eigvalsh",
    lambda d, e, **params: _decompose(d, e, vectors=False, **params),
    lambda d, e, **params: _types(d, e, **params)[0],
    _SAMPLES,
)
tridiagonal_eigvalsh.def_leading_batch(tridiagonal_eigvalsh)


def _bands(d: Any, e: Any) -> Any:
    corner = np.zeros_like(d[..., :1])
    return np.stack([np.concatenate([corner, e], axis=-1), d, np.concatenate([e, corner], axis=-1)], axis=-2)


def _moved(primals: Any, tangents: Any, v: Any) -> Any:
    """The tangent of the matrix, times `v`."""
    return banded_product(_bands(*(np.zeros_like(x) if dx is None else dx for x, dx in zip(primals, tangents))), v, 1)


@tridiagonal_eigvalsh.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, subset: Any, driver: str) -> list[Any]:
    w, v = tridiagonal_eigh(*primals, subset=subset, driver="auto")
    return [values_tangent(w, transposed(v) @ _moved(primals, tangents, v))]


@tridiagonal_eigh.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, **params: Any) -> list[Any]:
    (d, e), (w, v) = primals, outputs
    moved = _moved(primals, tangents, v)
    within = transposed(v) @ moved
    dw, turning = perturbed(w, within)
    if same(*v.shape[-2:]):
        return [dw, v @ turning]
    outside = _shifted_solve(d, e, w, v, v @ within - moved)
    return [dw, outside + v @ (turning - transposed(v) @ outside)]


def _shifted_solve(d: Any, e: Any, w: Any, v: Any, b: Any) -> Any:
    """Columns that the matrix, less each of `w` on its diagonal, takes to those of `b`.

    Such a system is singular along its own vector. Holding the entry where that is largest at 0 makes it regular
    (Nelson's method).
    """
    held = iota(size=d.shape[-1]) == np.argmax(np.abs(transposed(v)), axis=-1, keepdims=True)
    diagonals = np.where(held, 1, d[..., None, :] - w[..., None])
    sides = np.where(held[..., 1:] | held[..., :-1], 0, e[..., None, :])
    columns = np.where(held, 0, transposed(b))[..., None]
    return transposed(banded_solve(_bands(diagonals, sides), columns, lower=1, upper=1)[..., 0])
