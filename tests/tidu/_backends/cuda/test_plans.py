import functools
import sys

import hypothesis
import numpy as np
import pytest

import tidu
from tests.tidu._backends import fuzzing
from tests.tidu._backends.models import MODELS, assert_same, assert_same_gradient
from tests.tidu.programs import cases

CUDA = tidu.Backend.CUDA
on_cuda = functools.partial(tidu.jit, backend=CUDA)


@pytest.mark.parametrize("name", MODELS)
def test_gradients_agree_with_the_reference_and_stay_on_the_device(cupy, name):
    assert_same_gradient(name, CUDA)
    loss, parameters, data = MODELS[name]()
    assert {kernel.backend for kernel in on_cuda(tidu.grad(loss)).plan(parameters, *data).kernels} == {CUDA}


def test_random_programs_agree_with_python(cupy):
    @hypothesis.settings(max_examples=3, derandomize=True, deadline=None, database=None)
    @hypothesis.given(cases(transforms=2))
    def check(case):
        np.testing.assert_allclose(on_cuda(case.function(on_cuda))(case.x), case.expected(), rtol=1e-8, atol=1e-10)

    check()


def test_the_tape_of_a_while_loop_is_as_long_as_each_call_needs(cupy):
    slope = on_cuda(tidu.grad(lambda x: tidu.while_loop(lambda y: y < 10, lambda y: y * x, x)))
    assert [slope(2.0), slope(3.0), slope(11.0)] == [32, 27, 1]


def test_carries_that_swap_and_numbers_of_other_dtypes_survive_a_loop(cupy):
    def shuffle(a, b, z):
        def step(carry, x):
            a, b, z, _ = carry
            return (b[::-1] + x, a, z * 1j, np.complex128(2j)), z

        return tidu.scan(step, (a, b, z, z[0]), np.arange(3.0), reverse=True), z

    assert_same(shuffle, (np.arange(12.0), np.ones(12), np.arange(12) * 1j), CUDA)


def test_device_arrays_give_device_arrays_and_host_arrays_give_host_arrays(cupy):
    compiled, x = on_cuda(lambda x, y: (x * y, np.sum(x))), np.arange(12.0).reshape(3, 4)
    for product, total in (compiled(cupy.asarray(x).T, 2.0) for _ in range(3)):
        assert hasattr(product, "__cuda_array_interface__") and hasattr(total, "__cuda_array_interface__")
        np.testing.assert_array_equal(cupy.asnumpy(product), 2 * x.T)
    assert [type(result) for result in compiled(x.T, 2.0)] == [np.ndarray, np.float64]


def test_calls_at_the_same_addresses_replay_a_graph_and_copy_nothing_to_the_host(emulated, monkeypatch):
    def diffuse(x):
        return tidu.fori_loop(0, 4, lambda i, u: u + np.roll(u, 1), x)

    compiled, x, result = on_cuda(diffuse), emulated.asarray(np.zeros(50)), emulated.empty(50, float)
    compiled.plan(x)
    monkeypatch.setattr(emulated, "empty", lambda shape, dtype: result)  # as a memory pool would
    launches, downloads = emulated.graph_launches, emulated.downloads
    for scale in range(3):
        x[:] = scale * np.arange(50)
        np.testing.assert_array_equal(compiled(x), diffuse(scale * np.arange(50.0)))
    assert (emulated.graph_launches, emulated.downloads) == (launches + 2, downloads)


def test_an_index_out_of_range_ends_a_loop_and_names_its_line(cupy):
    def walk(x, start):
        def step(i):
            return tidu.cond(i > 0, lambda: i + x[i], lambda: -i)

        return tidu.while_loop(lambda i: i != 0, step, start)

    compiled = on_cuda(walk)
    with pytest.raises(IndexError, match=r"test_plans.py:\d+ +return tidu.cond"):
        compiled(np.array([1, 1, 1]), 1)
    assert compiled(np.array([1, 1, -2]), 1) == 0


@pytest.mark.parametrize("function", [lambda a: np.linalg.cholesky(a), lambda a: tidu.linalg.solve_triangular(a, a)])
def test_a_singular_matrix_raises_with_its_line(cupy, function):
    with pytest.raises(np.linalg.LinAlgError, match=r"test_plans.py:\d+"):
        on_cuda(function)(np.zeros((2, 2)))


def test_work_for_the_host_shows_with_its_transfers(cupy):
    outside = tidu.Primitive("matmul", impl=np.flip, infer=lambda x: x)
    compiled, x = on_cuda(lambda x: outside(x + 1) * 2), np.arange(100.0)
    np.testing.assert_array_equal(compiled(x), 2 * (x[::-1] + 1))
    plan = compiled.plan(x)
    assert [(kernel.name, kernel.backend, kernel.transfer_bytes) for kernel in plan.kernels] == [
        ("map", CUDA, 0),
        ("copy to host", CUDA, 800),
        ("matmul.impl", tidu.Backend.REFERENCE, 0),
        ("copy to device", CUDA, 800),
        ("map", CUDA, 0),
    ]
    assert plan.kernels[1].transfer_seconds > 0
    assert len(plan._compiled.profile(x)) == 5


def test_temporaries_share_the_arena(cupy):
    x = np.eye(32)
    assert on_cuda(lambda x: functools.reduce(np.matmul, [x] * 9)).plan(x).peak_bytes == 2 * x.nbytes


def test_named_sizes_are_fixed_at_each_call(cupy):
    compiled = on_cuda(lambda x: np.sum(x[1:]), shapes=["n"])
    assert (compiled(np.arange(1.0)), compiled(np.arange(50.0))) == (0, 1225)


def test_a_device_array_needs_the_backend_by_name(cupy):
    with pytest.raises(tidu.TraceError, match=r"backend=tidu\.Backend\.CUDA"):
        tidu.jit(np.sin)(cupy.asarray(np.ones(3)))


def test_exact_numerics_are_refused():
    with pytest.raises(tidu.Error, match="EXACT"):
        on_cuda(np.sin, numerics=tidu.Numerics.EXACT)(1.0)


def test_without_cupy_the_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(tidu.Error, match=r'pip install "\.\[cuda\]"'):
        on_cuda(np.sin)(1.0)


# Multiples of 5 also ask for exact numerics.
@pytest.mark.parametrize("seed", [1, 2, 11, 23])
def test_random_array_programs_in_any_layout_agree_with_the_reference(cupy, seed):
    fuzzing.compare(seed, on_cuda)


class OnDevice:
    """Like CuPy's array, and unlike the emulator's, it is not a NumPy array and refuses to become one."""

    __cuda_array_interface__, shape, ndim, dtype = {}, (3,), 1, np.dtype(float)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    __array_ufunc__ = __array_function__ = __array__


@pytest.mark.parametrize(
    "call",
    [
        lambda d: tidu.grad(np.sum)(d),
        lambda d: tidu.vmap(np.sin)(d),
        lambda d: on_cuda(lambda x: x * d)(np.ones(3)),
        lambda d: on_cuda(lambda x: np.dot(x, d))(np.ones(3)),
        lambda d: on_cuda(lambda x: x.fill(0))(d),
    ],
)
def test_a_device_array_where_none_can_be_is_refused_as_one(call):
    with pytest.raises(tidu.TraceError, match=r"(?s)on a GPU.*test_plans.py:\d+"):
        call(OnDevice())
