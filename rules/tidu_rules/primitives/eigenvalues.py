"""Eigenvalues and eigenvectors. The derivatives keep the lengths and phases that LAPACK gives the vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.linear_systems import inverse
from tidu_rules.primitives.matrices import (
    adjoint_of,
    blaming_the_user,
    hermitian,
    sample_matrices,
    square_type,
)
from tidu_rules.primitives.spectral_ties import perturbed, phase_to_keep_real, values_tangent
from tidu_rules.sizes import same
from tidu_rules.types import ArrayType, real_dtype

_REAL, _COMPLEX = sample_matrices(2, 3, 3), sample_matrices(3, 3, imaginary=True)
_HERMITIAN_SAMPLES = [sample(a, kinds=a.dtype.kind, lower=lower) for a in (_REAL, _COMPLEX) for lower in (True, False)]


def _real_values(name: str, a: ArrayType) -> ArrayType:
    return ArrayType(square_type(name, a).shape[:-1], real_dtype(a.dtype))


eigh = BuiltIn(
    "eigh",
    blaming_the_user(lambda a, *, lower: tuple(np.linalg.eigh(a, "L" if lower else "U"))),
    lambda a, *, lower: (_real_values("eigh", a), a),
    _HERMITIAN_SAMPLES,
)
eigh.def_leading_batch(eigh)


@blaming_the_user
def _eigh_by_driver(a: Any, *, lower: bool, driver: Any, subset: tuple[int, int] | None) -> tuple[Any, Any]:
    import scipy.linalg

    w, v = np.full(a.shape[:-1], np.nan, real_dtype(a.dtype)), np.full(a.shape, np.nan, a.dtype)
    for entry in np.ndindex(a.shape[:-2]):
        if np.isfinite(matrix := hermitian(a[entry], lower)).all():
            w[entry], v[entry] = scipy.linalg.eigh(matrix, lower=lower, driver=driver)
            if subset is not None:
                _, wanted = scipy.linalg.eigh(matrix, lower=lower, driver=driver, subset_by_index=subset)
                chosen = v[entry][:, subset[0] : subset[1] + 1]
                chosen[:, np.vecdot(chosen.T, wanted.T).real < 0] *= -1
    return w, v


# `eigh`, with the signs that one of SciPy's drivers gives the vectors. Asking it for a subset changes those of the
# subset, whose derivatives still need all the others.
eigh_by_driver = BuiltIn(
    "eigh_by_driver",
    _eigh_by_driver,
    lambda a, **params: (_real_values("eigh", a), a),
    [
        sample(_REAL, kinds="f", lower=True, driver="evr", subset=(0, 1)),
        sample(_COMPLEX, kinds="c", lower=False, driver="evr", subset=None),
    ],
)
eigh_by_driver.def_leading_batch(eigh_by_driver)


@eigh.def_jvp
@eigh_by_driver.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, lower: bool, **method: Any) -> list[Any]:
    w, v = outputs
    dw, turning = perturbed(w, adjoint_of(v) @ (hermitian(tangents[0], lower) @ v))
    dv = v @ turning
    if v.dtype.kind == "c":
        row = np.s_[..., :1, :] if lower else np.s_[..., -1:, :]
        dv = dv + v * phase_to_keep_real(v[row], dv[row])
    return [dw, dv]


eigvalsh = BuiltIn(
    "eigvalsh",
    blaming_the_user(lambda a, *, lower: np.linalg.eigvalsh(a, "L" if lower else "U")),
    lambda a, *, lower: _real_values("eigvalsh", a),
    _HERMITIAN_SAMPLES,
)
eigvalsh.def_leading_batch(eigvalsh)


@eigvalsh.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, lower: bool) -> list[Any]:
    w, v = eigh(primals[0], lower=lower)
    return [values_tangent(w, adjoint_of(v) @ (hermitian(tangents[0], lower) @ v))]


def _eig_types(a: ArrayType) -> tuple[ArrayType, ArrayType]:
    vectors = square_type("eig", a).with_dtype(np.result_type(a.dtype, np.complex64))
    return vectors.with_shape(a.shape[:-1]), vectors


# Both results are always complex.
eig = BuiltIn(
    "eig",
    blaming_the_user(lambda a: tuple(x.astype(np.result_type(a.dtype, np.complex64)) for x in np.linalg.eig(a))),
    _eig_types,
    [sample(_REAL, kinds="f"), sample(np.array([[0.5, -2.0], [1.0, 0.2]]), kinds="f"), sample(_COMPLEX, kinds="c")],
)
eig.def_leading_batch(eig)


@eig.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    w, v = outputs
    if same(v.shape[-1], 0):
        return [None, None]
    left = inverse(v)
    # Without a full set of vectors the values have no derivative, and these products would be all rounding.
    defective = np.sum(np.abs(left), axis=-1, keepdims=True) > float(np.finfo(v.dtype).eps) ** -0.75
    dw, turning = perturbed(w, np.where(defective, np.nan, left) @ (tangents[0] @ v), normal=False)
    dv = v @ turning
    dv = dv - v * np.sum(np.real(np.conj(v) * dv), axis=-2, keepdims=True)
    # LAPACK makes the largest entry real. Of several as large, that is the one with no imaginary part.
    row = np.argmax(np.abs(np.real(v)) - np.abs(np.imag(v)), axis=-2, keepdims=True)
    return [dw, dv + v * phase_to_keep_real(np.take_along_axis(v, row, -2), np.take_along_axis(dv, row, -2))]
