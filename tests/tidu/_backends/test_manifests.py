"""A differential test for each cell of the coverage matrix that needs no GPU, at each of its precisions."""

import numpy as np
import pytest

import tidu
from tidu import Backend, Dispatch, Fidelity, Formula, Numerics, nn
from tidu._backends.cpu.elements import ULPS

IMAGES = (3, 2, 6, 8)


def statistics(x, scale):
    return [scale, 2 * scale, x[0, :, 0, 0], scale * scale]


# A function, the shapes of its operands, and the length of its longest sum.
PROGRAMS = {
    Formula.MAP: (lambda a, b: np.exp(a) if a.dtype.kind == "f" else a * b, [(5, 19), (19,)], 1),
    Formula.REDUCE: (lambda a: a.sum(1, a.dtype), [(3, 37)], 37),
    Formula.GEMM: (lambda a, b: a @ b, [(13, 21), (21, 19)], 21),
    Formula.WINDOW_PRODUCT: (lambda x, w: nn.conv2d(x, w, 2, 1), [IMAGES, (5, 2, 3, 3)], 18),
    Formula.REDUCE_WINDOW: (lambda x: x.reshape(3, 2, 3, 2, 4, 2).sum((3, 5), x.dtype), [IMAGES], 4),
    Formula.BATCH_NORM_TRAINING: (lambda x, s: nn.batch_norm(x.real, s.real, 1.0)[0], [IMAGES, (2,)], 144),
    Formula.BATCH_NORM_INFERENCE: (
        lambda x, s: nn.batch_norm(x.real, *statistics(x.real, s.real))[0],
        [IMAGES, (2,)],
        1,
    ),
}
CELLS = [
    pytest.param(backend, formula, dtype, id=f"{backend.name}-{formula.name}-{dtype}")
    for backend in Backend
    if backend is not Backend.CUDA
    for formula in Formula
    for dtype in backend.coverage(formula).precisions
]


def operands(shapes, dtype):
    random = np.random.default_rng(0)
    if dtype.kind in "biu":
        return [random.integers(0, 3, shape).astype(dtype) for shape in shapes]
    parts = [random.uniform(0.5, 1.5, (2, *shape)) for shape in shapes]  # positive, so that no sum cancels
    return [(re + 1j * im if dtype.kind == "c" else re).astype(dtype) for re, im in parts]


@pytest.mark.parametrize(("backend", "formula", "dtype"), CELLS)
def test_a_backend_serves_each_cell_that_it_claims_as_closely_as_it_claims(backend, formula, dtype):
    if backend is Backend.STABLEHLO:
        pytest.importorskip("jax", reason="running StableHLO needs the xla extra")
    function, shapes, terms = PROGRAMS[formula]
    arguments, cell = operands(shapes, dtype), backend.coverage(formula)
    compiled = tidu.jit(function, backend=backend)
    result, expected = compiled(*arguments), function(*arguments)
    assert {kernel.backend for kernel in compiled.plan(*arguments).kernels if kernel.nodes} >= {backend}
    if cell.meets(Fidelity.BIT_IDENTICAL):
        np.testing.assert_array_equal(result, expected, strict=True)
    else:
        assert backend is Backend.BLAS or Backend.REFERENCE not in {
            k.backend for k in compiled.plan(*arguments).kernels
        }
        scale = np.abs(expected).max() if "NORM" in formula.name else np.abs(expected)
        assert result.dtype == expected.dtype
        assert np.all(np.abs(result.astype(complex) - expected) <= cell.envelope.tolerance(dtype, terms) * scale)


@pytest.mark.parametrize("formula", Formula)
def test_exact_numerics_give_the_references_bits_for_every_formula(formula):
    function, shapes, _ = PROGRAMS[formula]
    arguments = operands(shapes, np.dtype(np.float32))
    expected = tidu.jit(function, backend=Backend.REFERENCE)(*arguments)
    assert tidu.jit(function, numerics=Numerics.EXACT)(*arguments).tobytes() == expected.tobytes()


def test_the_cpus_envelope_for_maps_covers_each_of_its_functions():
    assert Backend.CPU.coverage(Formula.MAP).envelope.ulps >= max(ULPS.values())


def test_the_reference_ends_every_chain():
    for backend in Backend:
        for formula in Formula:
            cell, last = backend.coverage(formula), Backend.REFERENCE.coverage(formula)
            assert last.meets(Fidelity.BIT_IDENTICAL) and all(map(last.admits, cell.precisions))
            assert cell.serves == cell.meets(Fidelity.ENVELOPE) == bool(cell.precisions)


def test_only_stablehlo_is_translated():
    assert [backend for backend in Backend if backend.dispatch is Dispatch.TRANSLATED] == [Backend.STABLEHLO]
