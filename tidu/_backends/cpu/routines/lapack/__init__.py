"""Routines that call SciPy's BLAS and LAPACK, by the primitive that each serves."""

from tidu._backends.cpu.routines.lapack import banded, cholesky, factors, products, spectra, triangular
from tidu._backends.cpu.routines.task import Routine
from tidu_rules.primitive import Primitive
from tidu_rules.primitives import eigenvalues, linear_systems, orthogonal, singular_values
from tidu_rules.primitives import triangular as triangular_matrices
from tidu_rules.primitives.banded import banded_solve
from tidu_rules.primitives.products import blas_matmul

# All take dense inputs, but for the product, which takes strides.
ROUTINES: dict[Primitive, Routine] = {
    banded_solve: banded.banded_solve,
    blas_matmul: products.matmul,
    eigenvalues.eig: spectra.eig,
    eigenvalues.eigh: spectra.eigh,
    eigenvalues.eigvalsh: spectra.eigh,
    linear_systems.lu: factors.lu,
    linear_systems.pivot_order: factors.pivot_order,
    orthogonal.qr: factors.qr,
    singular_values.svd: spectra.svd,
    singular_values.svdvals: spectra.svd,
    triangular_matrices.cholesky: cholesky.cholesky,
    triangular_matrices.cholesky_adjoint: cholesky.cholesky_adjoint,
    triangular_matrices.triangular_solve: triangular.triangular_solve,
}
