"""The manifests decide: work that a backend no longer declares goes to the next in the chain, and is still right."""

import dataclasses

import numpy as np
import pytest

import tidu
from tests.tidu._backends.cuda.conftest import emulated  # noqa: F401  (a fixture)
from tests.tidu._backends.test_manifests import PROGRAMS, operands
from tidu import Backend, Coverage, Dispatch, Fidelity, Formula, Numerics
from tidu._backends import manifests

CPU, BLAS, CUDA, XLA, REFERENCE = Backend.CPU, Backend.BLAS, Backend.CUDA, Backend.STABLEHLO, Backend.REFERENCE
SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
OWN_KERNELS = [Formula.MAP, Formula.REDUCE, Formula.GEMM, Formula.WINDOW_PRODUCT]
COMPOSED = [formula for formula in Formula if formula not in OWN_KERNELS]


@pytest.fixture
def amend(monkeypatch):
    """Changes fields of one cell, where None names that of the routines. With no fields, removes the cell."""

    def change(backend, formula, **fields):
        manifest = backend.manifest
        cell = backend.coverage(formula) if formula else manifest.routines
        cell = dataclasses.replace(cell, **fields) if fields else Coverage()
        changes = {"cells": {**manifest.cells, formula: cell}} if formula else {"routines": cell}
        monkeypatch.setattr(manifests, backend.name, dataclasses.replace(manifest, **changes))

    return change


def case(formula, dtype=DOUBLE):
    function, shapes, _ = PROGRAMS[formula]
    return function, *operands(shapes, dtype)


def checked_plan(function, *arguments, **options):
    compiled = tidu.jit(function, **options)
    np.testing.assert_allclose(compiled(*arguments), function(*arguments), rtol=1e-5, atol=1e-5)
    return compiled.plan(*arguments)


def servers(function, *arguments, **options):
    """Who computes, leaving out the copies to and from a device."""
    kernels = checked_plan(function, *arguments, **options).kernels
    return {kernel.backend for kernel in kernels if not kernel.transfer_bytes}


@pytest.mark.parametrize("formula", OWN_KERNELS)
@pytest.mark.parametrize("backend", [CPU, CUDA])
def test_without_a_precision_or_the_cell_the_next_backend_serves(request, amend, backend, formula):
    if backend is CUDA:
        request.getfixturevalue("emulated")
    following = BLAS if (backend, formula) == (CPU, Formula.GEMM) else REFERENCE
    amend(backend, formula, precisions=(SINGLE,))
    assert servers(*case(formula, SINGLE), backend=backend) == {backend}
    assert servers(*case(formula, DOUBLE), backend=backend) == {following}
    amend(backend, formula)
    assert servers(*case(formula, SINGLE), backend=backend) == {following}


def test_a_product_goes_from_blas_to_the_cpu_to_the_reference(amend):
    assert servers(*case(Formula.GEMM), backend=BLAS) == {BLAS}
    amend(BLAS, Formula.GEMM, precisions=(SINGLE,))
    assert servers(*case(Formula.GEMM), backend=BLAS) == {CPU}
    amend(CPU, Formula.GEMM)
    (kernel,) = checked_plan(*case(Formula.GEMM), backend=BLAS).kernels
    assert (kernel.backend, kernel.declined) == (REFERENCE, ((CPU, "its manifest has no gemm for float64"),))


def test_one_cell_takes_only_its_own_work_with_it(amend):
    amend(CPU, Formula.MAP)
    plan = checked_plan(lambda x: np.sum(np.exp(x)), np.ones(100))
    assert [(kernel.name, kernel.backend) for kernel in plan.kernels] == [("exp", REFERENCE), ("loop", CPU)]


@pytest.mark.parametrize(
    ("backend", "server", "function"),
    [(None, CPU, np.argsort), (None, BLAS, np.linalg.cholesky), (CUDA, CUDA, np.linalg.cholesky)],
)
def test_routines_with_no_formula_are_declared_too(request, amend, backend, server, function):
    if backend is CUDA:
        request.getfixturevalue("emulated")
    x = np.cov(np.random.default_rng(0).normal(size=(20, 50)))
    assert servers(function, x, backend=backend) == {server}
    amend(server, None)
    (kernel,) = [kernel for kernel in checked_plan(function, x, backend=backend).kernels if kernel.declined]
    assert (kernel.backend, kernel.declined[0][0]) == (REFERENCE, server)


@pytest.mark.parametrize("formula", COMPOSED)
def test_without_its_cell_a_pattern_is_left_to_the_cells_of_its_parts(amend, formula):
    def is_raised():
        return formula.name.lower() in tidu.jit(function).plan(*arguments).stablehlo()

    function, *arguments = case(formula)
    assert [match.formula for match in checked_plan(function, *arguments).patterns] == [formula] and is_raised()
    amend(CPU, formula)
    amend(XLA, formula)
    assert not checked_plan(function, *arguments).patterns and not is_raised()
    assert servers(function, *arguments) == {CPU}


@pytest.mark.parametrize("formula", OWN_KERNELS)
def test_a_translated_module_has_no_chain_so_what_it_does_not_declare_is_refused(amend, formula):
    def export(function, *arguments):
        return tidu.jit(function, backend=REFERENCE).plan(*arguments).stablehlo()

    amend(XLA, formula, precisions=(SINGLE,))
    assert "f32" in export(*case(formula, SINGLE))
    with pytest.raises(tidu.Error, match=f"its manifest has no {formula.value} for float64"):
        export(*case(formula, DOUBLE))


def test_fidelity_decides_what_exact_numerics_admit(amend):
    def both():
        return [servers(function, np.ones(100), numerics=Numerics.EXACT) for function in (np.sqrt, np.exp)]

    assert both() == [{CPU}, {REFERENCE}]
    amend(CPU, Formula.MAP, bit_identical="")
    assert both() == [{REFERENCE}, {REFERENCE}]
    amend(CPU, Formula.MAP, fidelity=Fidelity.BIT_IDENTICAL)
    assert both() == [{CPU}, {CPU}]


def test_dispatch_decides_who_compiles_the_plan(monkeypatch):
    monkeypatch.setattr(manifests, "CUDA", dataclasses.replace(manifests.CUDA, dispatch=Dispatch.OFFERED))
    assert servers(np.exp, np.ones(100), backend=CUDA) == {CPU}
