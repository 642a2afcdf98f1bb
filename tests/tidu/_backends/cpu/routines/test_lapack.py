"""The BLAS and LAPACK routines against the primitives' own kernels, on memory that shows any stray access."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl

import tidu
from tests.tidu._backends.cpu.routines.guarded_memory import FOREIGN, HOST, GuardedMemory, dense, strided
from tidu._backends.cpu import system
from tidu._backends.cpu.llvm import machine_code
from tidu._backends.cpu.program import KernelCall, Let, Parallel, Program
from tidu._backends.cpu.routines.lapack import ROUTINES, symbols
from tidu._backends.cpu.routines.task import Request
from tidu._backends.cpu.runtime import c_api
from tidu._backends.cpu.runtime.executable import Executable
from tidu_rules.built_in import BUILT_INS
from tidu_rules.primitives.products import blas_matmul
from tidu_rules.sizes import Size
from tidu_rules.types import ArrayType

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
SQUARES = [(0, 0), (1, 1), (0, 3, 3), (2, 3, 4, 4), (25, 25), (2, 75, 75), (205, 205)]
OBLONGS = [(1, 1), (3, 4, 4), (2, 7, 3), (2, 3, 7), (1, 5), (5, 1), (40, 34), (12, 40), (70, 30)]


def drawn(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def dominant(shape, dtype):
    """Its triangles differ, and each is that of a positive definite matrix."""
    return (drawn(shape, dtype) / (1 + shape[-1]) + 3 * np.eye(shape[-1])).astype(dtype)


def offered(name, types, params, typical=None):
    results = BUILT_INS[name].bind(**params).result_types(tuple(types))
    inputs, outputs = (tuple(dense(t.shape, t.dtype) for t in group) for group in (types, results))
    return inputs, outputs, ROUTINES[BUILT_INS[name]](Request(inputs, outputs, params, HOST, 2, typical or {}))


def computed(name, *values, named=None, **params):
    """`named` gives names to some of the sizes."""
    sizes = {name: size for size, name in (named or {}).items()}
    types = [ArrayType([Size.named(named[n]) if n in (named or {}) else n for n in x.shape], x.dtype) for x in values]
    inputs, outputs, tasks = offered(name, types, params, dict.fromkeys(sizes, 100))
    memory = GuardedMemory(np.random.default_rng(0), sizes)
    for array, value in zip(inputs, values):
        memory.view(array)[...] = value
    memory.run(tasks, HOST)
    for array, value in zip(inputs, values):
        np.testing.assert_array_equal(memory.view(array), value)
    return [memory.view(array) for array in outputs]


def agrees(name, *values, named=None, **params):
    tolerance = 2000 * np.finfo(values[0].dtype).eps
    results = computed(name, *values, named=named, **params)
    for result, expected in zip(results, BUILT_INS[name].bind(**params).evaluate(values), strict=True):
        atol = tolerance * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(result, expected, rtol=0, atol=atol, strict=True)


def on_threads(name, *values, **params):
    inputs, outputs, (task,) = offered(name, [ArrayType(x.shape, x.dtype) for x in values], params)
    item, failure = Size.named("item"), task.failure and (lambda: task.failure[0](task.failure[1]))
    body = Let("%begin", item), Let("%end", item + 1), KernelCall(task.kernel, task.arguments, failure)
    arguments, results = (tuple((x.address.buffer, x.type) for x in arrays) for arrays in (inputs, outputs))
    return Executable(Program(arguments, results, (), (Parallel("item", task.items, body),), 1e9), HOST, 2).run(*values)


@DTYPES
def test_the_cholesky_factor_and_its_blocked_adjoint_agree_with_the_reference(dtype):
    for shape in SQUARES if np.dtype(dtype).char in "dF" else SQUARES[:-2]:
        agrees("cholesky", dominant(shape, dtype))
        root = np.linalg.cholesky(dominant(shape, dtype)) + np.triu(drawn(shape, dtype), 1)
        agrees("cholesky_adjoint", root, drawn(shape, dtype, seed=1))


@DTYPES
def test_triangular_solves_agree_with_the_reference(dtype):
    for shape, columns in [
        ((0, 0), 2),
        ((0, 0), 1),
        ((3, 3), 0),
        ((2, 5, 5), 1),
        ((2, 5, 5), 3),
        ((2, 27, 27), 1),
        ((2, 30, 30), 201),
    ]:
        for lower, adjoint, unit in np.ndindex(2, 2, 2):
            a, b = dominant(shape, dtype), drawn((*shape[:-1], columns), dtype)
            agrees("triangular_solve", a, b, lower=bool(lower), adjoint=bool(adjoint), unit_diagonal=bool(unit))


@DTYPES
def test_banded_solves_agree_with_the_reference(dtype):
    for batch, n, columns in [((), 0, 2), ((), 1, 1), ((), 4, 0), ((0,), 3, 1), ((2, 3), 5, 1), ((2,), 40, 19)]:
        for lower, upper, positive in [(1, 1, False), (1, 1, True), (0, 0, False), (2, 7, True), (3, 0, False)]:
            bands, b = drawn((*batch, lower + upper + 1, n), dtype), drawn((*batch, n, columns), dtype, seed=1)
            bands[..., upper, :] += 20
            agrees("banded_solve", bands, b, lower=lower, upper=upper, positive=positive)
    for lower in (1, 2):  # these need pivoting
        bands = drawn((lower + 2, 6), dtype) * (np.arange(lower + 2) != 1)[:, None]
        agrees("banded_solve", bands, drawn((6, 2), dtype), lower=lower, upper=1, named={6: "n", 2: "columns"})


@DTYPES
def test_lu_and_qr_agree_with_the_reference(dtype):
    for shape in [*OBLONGS, (0, 3), (3, 0)]:
        agrees("lu", drawn(shape, dtype))
        agrees("qr", drawn(shape, dtype), full=False)
        agrees("qr", drawn(shape, dtype), full=True)
    agrees("lu", np.ones((3, 3), dtype))


@DTYPES
def test_eigenvectors_have_the_signs_and_phases_of_numpys(dtype):
    for shape in SQUARES[:-2]:
        agrees("eig", drawn(shape, dtype))
        for lower in (True, False):
            agrees("eigh", drawn(shape, dtype), lower=lower)
            agrees("eigvalsh", drawn(shape, dtype), lower=lower)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("n", [2, 3, 7, 25, 26])
def test_a_small_eigenproblem_has_the_bits_of_lapacks_driver(n, lower):
    a = drawn((n, n), float)
    hollow = a - np.diag(np.diag(a))
    uneven = [a * np.where(np.tri(n, k=-1), scale, 1e-200) for scale in (1, 1e200)]
    batch = np.stack([*[a * scale for scale in (1, 0, 1e-300, 1e-139, 1e139, 1e300)], hollow, np.eye(n), *uneven])
    (w, v), (values,) = computed("eigh", batch, lower=lower), computed("eigvalsh", batch, lower=lower)
    for i, matrix in enumerate(batch):
        with_vectors, alone = (scipy.linalg.lapack.dsyevd(matrix, job, lower, lwork=9000) for job in (1, 0))
        for actual, expected in [(w[i], with_vectors[0]), (v[i], with_vectors[1]), (values[i], alone[0])]:
            np.testing.assert_array_equal(actual, expected)


@DTYPES
def test_singular_vectors_have_the_signs_and_phases_of_numpys(dtype):
    for shape in OBLONGS:
        agrees("svdvals", drawn(shape, dtype))
        agrees("svd", drawn(shape, dtype), full=False)
        agrees("svd", drawn(shape, dtype), full=True)


@pytest.mark.parametrize("undo", [False, True])
def test_pivots_give_the_order_of_the_reference(undo):
    pivots = np.random.default_rng(0).integers(0, 7, (3, 5), np.int32)
    (order,) = on_threads("pivot_order", pivots, rows=7, undo=undo)
    np.testing.assert_array_equal(order, BUILT_INS["pivot_order"](pivots, rows=7, undo=undo))


def test_sizes_may_be_known_only_at_run_time():
    a, named = dominant((3, 7, 7), float), {3: "batch", 7: "n"}
    for name, params in [("cholesky", {}), ("lu", {}), ("eigh", {"lower": True}), ("qr", {"full": False})]:
        agrees(name, a, named=named, **params)
    for result, with_fixed_sizes in zip(computed("eig", a, named=named), computed("eig", a), strict=True):
        np.testing.assert_array_equal(result, with_fixed_sizes)  # NumPy's LAPACK may pick other signs for this matrix
    agrees("svd", a, named=named, full=False)
    agrees("cholesky_adjoint", a, a, named=named)
    agrees("triangular_solve", a, a, named=named, lower=True, adjoint=False, unit_diagonal=False)


@pytest.mark.parametrize(
    ("name", "values", "params", "message"),
    [
        ("cholesky", [np.diag(np.arange(20.0)[::-1])], {}, "not positive definite"),
        ("triangular_solve", [np.diag([1.0, 0]), np.eye(2)], {"lower": 1, "adjoint": 0, "unit_diagonal": 0}, "Sing"),
        (
            "triangular_solve",
            [np.eye(30, k=1), np.ones((30, 1))],
            {"lower": 0, "adjoint": 0, "unit_diagonal": 0},
            "Sing",
        ),
        ("cholesky", [np.stack([np.eye(2), -np.eye(2), np.eye(2)])], {}, "not positive definite"),
        (
            "triangular_solve",
            [np.diag([1j, 0]), np.eye(2) + 0j],
            {"lower": 1, "adjoint": 0, "unit_diagonal": 0},
            "Sing",
        ),
        ("banded_solve", [np.zeros((3, 4)), np.ones((4, 1))], {"lower": 1, "upper": 1}, "Singular"),
        ("banded_solve", [np.zeros((3, 4)), np.ones((4, 1))], {"lower": 0, "upper": 2}, "Singular"),
        ("svd", [np.full((3, 3), np.inf)], {"full": False}, "did not converge"),
        ("pivot_order", [np.array([-1, 1], np.int32)], {"rows": 2, "undo": False}, "not the number of a row"),
        ("eig", [np.full((3, 3), np.nan)], {}, "not finite"),
    ],
)
def test_a_failed_factorisation_raises(name, values, params, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        on_threads(name, *values, **params)


@DTYPES
@pytest.mark.parametrize("accumulate", [False, True])
def test_the_product_takes_transposed_padded_and_broadcast_operands(dtype, accumulate):
    rng = np.random.default_rng(0)
    for batch, (m, k, n) in [
        ((), (130, 150, 140)),
        ((), (140, 150, 130)),
        ((2, 3), (4, 1, 5)),
        ((2,), (1, 3, 1)),
        ((), (2, 0, 2)),
    ]:
        for _ in range(3):
            rank, memory = len(batch), GuardedMemory(rng)
            orders = [[*range(rng.integers(2), rank), *(rank + rng.permutation(2)).tolist()] for _ in "ab"]
            shapes = (*batch, m, k), (*batch, k, n)
            a, b = (memory.filled(strided(s, dtype, o, int(rng.integers(3)))) for s, o in zip(shapes, orders))
            c = memory.filled(dense((*batch, m, n), dtype))
            expected = memory.view(a) @ memory.view(b) + accumulate * memory.view(c)
            memory.run(ROUTINES[blas_matmul](Request((a, b), (c,), {"accumulate": accumulate}, HOST, 2, {})), HOST)
            np.testing.assert_array_equal(memory.view(c), expected)


@pytest.mark.parametrize(
    "a",
    [
        strided((4, 4), float, [0, 1], step=2),
        strided((4, 4), float, [0, 1], step=-1),
        strided((4, 4), float, [1]),
        dense((4, 4), int),
    ],
)
def test_the_product_declines_what_gemm_cannot_express(a):
    other = dense((4, 4), a.dtype)
    assert isinstance(ROUTINES[blas_matmul](Request((a, other), (other,), {}, HOST, 2, {})), str)


def test_blas_has_its_own_number_of_threads_back_after_concurrent_kernels():
    a = dominant((40, 20, 20), float)
    expected = on_threads("cholesky", a)[0]
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: on_threads("cholesky", a)[0], range(12)))
        assert ctypes.CFUNCTYPE(ctypes.c_int32)(symbols.thread_control()[0])() == 2
    assert all((result == expected).all() for result in results)


def test_the_pointers_of_scipys_cython_modules_can_be_called():
    x, n, one, two = np.ones(3), ctypes.c_int32(3), ctypes.c_int32(1), ctypes.c_double(2)
    scale = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(symbols.cython_pointer("dscal"))
    scale(ctypes.byref(n), ctypes.byref(two), x.ctypes.data, ctypes.byref(one))
    assert x.tolist() == [2, 2, 2]


@pytest.fixture
def scipy_built_with(monkeypatch):
    """Stands in for a SciPy that is no wheel, and whose integers are C's `integer`. NumPy's BLAS has 64-bit ones."""
    found = [each["filepath"] for each in threadpoolctl.threadpool_info() if "openblas64_" in each["filepath"]]
    if not found:
        pytest.skip("needs the OpenBLAS of NumPy's wheels")
    new_capsule = c_api.function("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    libraries = [ctypes.CDLL(found[0])]

    def build(integer):
        signature = f"{integer} ({integer} *)".encode()
        monkeypatch.setattr(
            symbols,
            "_capsule",
            lambda name: new_capsule(system.address_of(f"scipy_{name}_64_", libraries), signature, None),
        )

    monkeypatch.setattr(symbols, "_exported", lambda name: None)
    monkeypatch.setattr(symbols, "thread_control", lambda: None)
    monkeypatch.setattr(symbols, "_register_thread_control", lambda: None)
    for cached in symbols.integer, symbols._register:
        cached.cache_clear()
    yield build
    for cached in symbols.integer, symbols._register:
        cached.cache_clear()


def test_a_library_with_64_bit_integers_stays_inside_its_arrays(scipy_built_with):
    scipy_built_with("int64_t")
    a = drawn((2, 41, 41), float)
    agrees("lu", a)
    agrees("eigh", a, lower=True)
    agrees("svd", a, full=False)
    agrees("banded_solve", drawn((4, 41), float), drawn((41, 2), float), lower=1, upper=2)


def test_a_library_with_unknown_integers_is_not_called(scipy_built_with):
    scipy_built_with("blas_integer")
    assert "unknown width" in offered("lu", [ArrayType((41, 41), float)], {})[2]


def test_the_signatures_of_scipys_wheels_have_32_bit_integers(monkeypatch):
    monkeypatch.setattr(symbols, "_exported", lambda name: None)
    assert symbols.integer.__wrapped__().bits == 32


def test_a_symbolic_size_beyond_32_bits_is_refused_when_it_comes():
    product = tidu.jit(lambda a, b: a @ b, backend=tidu.Backend.BLAS, shapes=["m n", "n k"])
    assert product(np.ones((1, 2)), np.ones((2, 1))) == 2
    assert product(np.ones((0, 2**31 - 1)), np.ones((2**31 - 1, 0))).shape == (0, 0)
    with pytest.raises(tidu.ShapeError, match="32-bit integers"):
        product(np.ones((0, 2**31)), np.ones((2**31, 0)))


def test_finding_lapack_imports_nothing_of_scipy():
    code = f"import sys, {symbols.__name__} as s; s.register(['dpotrf']); s.integer(); print('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


def test_a_kernel_compiles_for_other_processors():
    (task,) = offered("eig", [ArrayType((3, 3), np.float32)], {})[2]
    assert all(machine_code.compile_object(str(task.kernel.module("kernel", target)), target) for target in FOREIGN)
