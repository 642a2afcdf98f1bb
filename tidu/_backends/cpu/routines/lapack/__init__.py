"""Routines that call SciPy's BLAS and LAPACK, by the name of the primitive that each serves."""

from tidu._backends.cpu.routines.lapack import cholesky, factors, products, spectra, triangular
from tidu._backends.cpu.routines.task import Routine

# All take dense inputs, but for "blas_matmul", which serves `matmul` and takes strides.
ROUTINES: dict[str, Routine] = {
    "blas_matmul": products.matmul,
    "cholesky": cholesky.cholesky,
    "cholesky_adjoint": cholesky.cholesky_adjoint,
    "eig": spectra.eig,
    "eigh": spectra.eigh,
    "eigvalsh": spectra.eigh,
    "lu": factors.lu,
    "pivot_order": factors.pivot_order,
    "qr": factors.qr,
    "svd": spectra.svd,
    "svdvals": spectra.svd,
    "triangular_solve": triangular.triangular_solve,
}
