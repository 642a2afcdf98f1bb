"""The unitary factor of the polar decomposition. Its derivative needs no singular vectors, so ties are safe."""

from __future__ import annotations

from typing import Any

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.eigenvalues import eigh
from tidu_rules.primitives.linear_systems import inverse
from tidu_rules.primitives.matrices import adjoint_of, hermitian, sample_matrices, solution_type, total
from tidu_rules.primitives.norms import per_length
from tidu_rules.primitives.singular_values import svd
from tidu_rules.sizes import same

_REAL, _COMPLEX = sample_matrices(2, 3, 3), sample_matrices(2, 2, imaginary=True)


def _hermitian_sylvester(p: Any, q: Any) -> Any:
    w, v = eigh(p, lower=True)
    return v @ per_length(adjoint_of(v) @ q @ v, w[..., :, None] + w[..., None, :]) @ adjoint_of(v)


# The `x` for which `p @ x + x @ p` is `q`. It reads the lower triangle of the Hermitian `p`.
hermitian_sylvester = BuiltIn(
    "hermitian_sylvester",
    _hermitian_sylvester,
    lambda p, q: solution_type("hermitian_sylvester", p, q),
    [sample(p, p.shape, kinds=p.dtype.kind) for p in (_REAL, _COMPLEX)],
)
hermitian_sylvester.linear_in((1,))
hermitian_sylvester.def_lowering(_hermitian_sylvester)
hermitian_sylvester.def_leading_batch(hermitian_sylvester)
hermitian_sylvester.def_transpose(lambda builder, cts, inputs: [None, hermitian_sylvester(inputs[0].primal, *cts)])


@hermitian_sylvester.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (p, _), (x,), (dp, dq) = primals, outputs, tangents
    return [hermitian_sylvester(p, total(dq, None if dp is None else hermitian(dp) @ -x - x @ hermitian(dp)))]


def _unitary_factor(a: Any) -> Any:
    u, _, vh = svd(a, full=False)
    return u @ vh


# The nearest matrix whose rows or columns, whichever are fewer, are orthonormal.
unitary_factor = BuiltIn(
    "unitary_factor",
    _unitary_factor,
    lambda a: a,
    [
        sample(a, kinds=a.dtype.kind)
        for a in (_REAL, _COMPLEX, sample_matrices(3, 2), sample_matrices(2, 3, imaginary=True))
    ],
)
unitary_factor.def_lowering(_unitary_factor)
unitary_factor.def_leading_batch(unitary_factor)


@unitary_factor.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (a,), (u,), (da,) = primals, outputs, tangents
    if same(a.shape[-1], min(a.shape[-2:])):
        return [_tall_tangent(a, u, da)]
    return [adjoint_of(_tall_tangent(adjoint_of(a), adjoint_of(u), adjoint_of(da)))]


def _tall_tangent(a: Any, u: Any, da: Any) -> Any:
    stretch, within = adjoint_of(u) @ a, adjoint_of(u) @ da
    # The solution is skew. Taking that part again removes what rounding leaves where one singular value is 0.
    turning = hermitian_sylvester(stretch, within - adjoint_of(within))
    du = u @ (0.5 * (turning - adjoint_of(turning)))
    return du if same(*a.shape[-2:]) else du + (da - u @ within) @ inverse(stretch)
