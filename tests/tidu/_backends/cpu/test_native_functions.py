import ctypes
import ctypes.util
import gc
import math
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_double, c_float, c_int, c_void_p

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable
from scipy.special import cython_special

import tidu
from tidu._backends.cpu import system

LIBM = ctypes.CDLL("ucrtbase" if system.WINDOWS else ctypes.util.find_library("m"))
X = np.linspace(0.1, 2, 30)
OfDouble = CFUNCTYPE(c_double, c_double)


def native(function, impl, infer=lambda x, *others, **params: x):
    """The primitive, and the list of the calls of its impl."""
    calls = []
    op = tidu.Primitive("op", lambda *xs, **params: calls.append(1) or impl(*xs, **params), infer)
    op.def_native(function)
    return op, calls


def iterated(op):
    def f(x):
        total = x[0]
        for i in range(500):
            total = op(total * 0.5) + x[i % 30]
        return total

    return f


@pytest.mark.parametrize(
    "program",
    [
        lambda op: op,
        lambda op: lambda x: op(x.reshape(5, 6).T[::2] + 1) * op(x[3]),
        lambda op: lambda x: op(x[:0]),
        lambda op: lambda x: op(x.astype(np.float32)),
        lambda op: lambda x: tidu.vmap(op)(x),
        lambda op: lambda x: tidu.cond(x[0] > 0, op, np.cos, x),
        iterated,
        lambda op: tidu.grad(iterated(op)),
    ],
)
def test_native_code_agrees_with_the_reference_and_never_calls_the_impl(program):
    op, calls = native(OfDouble(("sin", LIBM)), np.sin)
    op.def_derivative(np.cos)
    result = tidu.jit(program(op))(X)
    assert not calls
    expected = tidu.jit(program(op), backend=tidu.Backend.REFERENCE)(X)
    assert result.dtype == expected.dtype
    assert_allclose(result, expected, rtol=1000 * np.finfo(result.dtype).eps)


def test_a_loop_with_a_native_call_is_one_kernel_and_sizes_may_be_symbolic():
    op, calls = native(OfDouble(("sin", LIBM)), np.sin)
    assert all(kernel.depth == 0 for kernel in tidu.jit(iterated(op)).plan(X).kernels)
    assert ".impl" not in str(tidu.jit(op).plan(X)).partition("Source")[0]
    assert_allclose(tidu.jit(op, shapes=["n"])(X), np.sin(X))
    assert not calls


@pytest.mark.parametrize(
    ("function", "impl", "operands"),
    [
        (CFUNCTYPE(c_double, c_double, c_double)(("atan2", LIBM)), np.arctan2, (X.reshape(5, 6), X[:6])),
        (CFUNCTYPE(c_double, c_double, c_double)(("pow", LIBM)), np.power, (X, np.arange(30))),
        (CFUNCTYPE(c_double, c_double, c_int)(("ldexp", LIBM)), np.ldexp, (X, np.int32(-3))),
        (CFUNCTYPE(c_float, c_float)(("floorf", LIBM)), np.floor, (-X.astype(np.float32),)),
        (
            CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(("llabs", LIBM)),
            np.abs,
            (np.arange(-(2**40), 9, 2**38),),
        ),
        (LowLevelCallable(OfDouble(("erf", LIBM))), scipy.special.erf, (X,)),
        (LowLevelCallable.from_cython(cython_special, "cosm1"), scipy.special.cosm1, (X,)),
        (types.SimpleNamespace(ctypes=OfDouble(("cos", LIBM))), np.cos, (X,)),
    ],
)
def test_each_kind_of_function_and_signature(function, impl, operands):
    op, calls = native(function, impl)
    assert_allclose(tidu.jit(op)(*operands), impl(*operands), rtol=1e-14)
    assert not calls


@pytest.mark.parametrize(
    ("function", "impl", "infer", "operands"),
    [
        (OfDouble(("sin", LIBM)), np.sin, lambda x: x, (X * 1j,)),
        (OfDouble(("sin", LIBM)), np.sin, lambda x: x, (X.astype(np.float16),)),
        (OfDouble(("sin", LIBM)), np.add, lambda x, y: x, (X, X)),
        (OfDouble(("sin", LIBM)), np.sum, lambda x: x.with_shape(()), (X,)),
        (OfDouble(("sin", LIBM)), np.modf, lambda x: (x, x), (X,)),
        (OfDouble(("sin", LIBM)), np.abs, lambda x: x, (np.arange(3),)),
        (CFUNCTYPE(c_float, c_float)(("sinf", LIBM)), np.sin, lambda x: x, (X,)),
        (CFUNCTYPE(c_double, c_double, c_int)(("ldexp", LIBM)), np.ldexp, lambda x, n: x, (X, np.int64(-(2**32)))),
    ],
)
def test_a_signature_that_does_not_fit_leaves_the_call_to_the_impl(function, impl, infer, operands):
    compiled = tidu.jit(native(function, impl, infer)[0])
    assert_array_equal(compiled(*operands), impl(*operands))
    (reason,) = [reason for kernel in compiled.plan(*operands).kernels for _, reason in kernel.declined]
    assert "its native function maps" in reason


def test_parameters_and_exact_numerics_are_left_to_the_impl():
    op, calls = native(OfDouble(("sin", LIBM)), lambda x, gain=1: gain * np.sin(x))
    assert_array_equal(tidu.jit(lambda x: op(x, gain=2))(X), 2 * np.sin(X))
    assert_array_equal(tidu.jit(op, numerics=tidu.Numerics.EXACT)(X), np.sin(X))
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (math.sin, "no ctypes function"),
        (X, "no ctypes function"),
        (LIBM["sin"], "argtypes"),
        (OfDouble(), "null"),
        (CFUNCTYPE(None, c_double)(("sin", LIBM)), "None"),
        (CFUNCTYPE(c_double, c_double, ctypes.POINTER(c_int))(("frexp", LIBM)), f"LP_{c_int.__name__}"),
        (ctypes.PYFUNCTYPE(c_double, c_double)(("sin", LIBM)), "GIL"),
        (LowLevelCallable.from_cython(cython_special, "wofz"), "complex"),
    ],
)
def test_what_cannot_be_called_is_refused_at_once(function, message):
    with pytest.raises(tidu.RuleError, match=message):
        native(function, np.sin)


def test_functions_of_one_name_and_signature_share_code_but_not_addresses():
    plans = [tidu.jit(native(OfDouble((name, LIBM)), np.negative)[0]) for name in ("sin", "cos")]
    assert_allclose([plan(X) for plan in plans], [np.sin(X), np.cos(X)])


def test_a_function_lives_as_long_as_a_plan_that_calls_it():
    function = OfDouble(("sin", LIBM))
    op, _ = native(function, np.sin)
    compiled, alive = tidu.jit(op), weakref.ref(function)
    compiled(X)
    op.def_native(OfDouble(("cos", LIBM)))
    del function
    gc.collect()
    assert alive() is not None
    assert_allclose(compiled(X), np.sin(X))


@pytest.mark.parametrize("wrap", [lambda f: f, LowLevelCallable, lambda f: ctypes.cast(f, OfDouble)])
def test_a_python_callback_runs_on_several_threads_and_its_exception_gets_through(wrap):
    op, calls = native(wrap(OfDouble(math.sqrt)), np.sqrt)
    compiled, inputs = tidu.jit(iterated(op)), [X + shift for shift in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs))
    assert not calls
    assert_allclose(results, list(map(iterated(np.sqrt), inputs)))
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        compiled(-X)


def test_user_data_is_passed_last():
    gain = c_double(3.0)
    scaled = CFUNCTYPE(c_double, c_double, c_void_p)(lambda x, data: x * c_double.from_address(data).value)
    bare = type(scaled)(ctypes.cast(scaled, c_void_p).value)  # which hides that it is Python
    for function in (scaled, bare):
        op, _ = native(LowLevelCallable(function, c_void_p(ctypes.addressof(gain))), np.negative)
        assert_array_equal(tidu.jit(op)(X), 3 * X)
