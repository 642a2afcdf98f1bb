"""Where following ends: substitutes, code that runs as it is, and compiled code."""

import ctypes
import ctypes.util
import math
import struct

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.linalg.blas
import scipy.ndimage
import scipy.spatial
import scipy.special

import tidu
import tidu.numpy as tnp
from tests.tidu._tracing.follow.comparing import DIALECTS, POINTS, assert_differentiates, outcome
from tidu._tracing.follow.substitutes import SUBSTITUTES, key_of

LIBM = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")
LIBM.cos.argtypes, LIBM.cos.restype = [ctypes.c_double], ctypes.c_double
X = POINTS[0]


@pytest.fixture
def substituted():
    """Registers substitutes for the length of a test."""
    originals = []

    def register(original, replacement):
        originals.append(original)
        assert tidu.substitute(original)(replacement) is replacement

    yield register
    for original in originals:
        del SUBSTITUTES[key_of(original)]


def inner(x):
    return LIBM.cos(x)


def outer(x):
    return x[1] * inner(x[0])


def as_primitive():
    cosine = tidu.Primitive("cosine", lambda x: np.float64(LIBM.cos(x)), lambda x: x)
    cosine.def_derivative(lambda x: -np.sin(x))
    return cosine


def as_custom_jvp():
    cosine = tidu.custom_jvp(lambda x: math.cos(x))
    cosine.defjvps(lambda dx, y, x: -math.sin(x) * dx)
    return cosine


@pytest.mark.parametrize("make", [as_primitive, as_custom_jvp, lambda: lambda x: math.sin(x + math.pi / 2)])
def test_a_substitute_serves_a_call_further_down(make, substituted):
    substituted(LIBM.cos, make())
    assert_differentiates(outer)
    assert tidu.jit(tidu.grad(outer))(X) == pytest.approx([-0.7 * math.sin(0.3), math.cos(0.3), 0])


def test_the_original_serves_plain_values_and_its_replacement(substituted):
    def original(x, scale=1):
        return scale * x

    substituted(original, lambda x, scale=1: 10 * original(x, scale))
    assert tidu.value_and_grad(lambda x: original(x, scale=2) + original(5.0))(1.0) == (25, 20)
    assert original(1.0) == 1


def test_a_method_is_substituted_for_one_object_or_for_all(substituted):
    class Table:
        def look_up(self, x):
            return x

    one, other = Table(), Table()
    slopes = tidu.jacrev(lambda x: np.array([one.look_up(x), other.look_up(x)]))
    substituted(one.look_up, lambda x: 2 * x)
    assert slopes(1.0).tolist() == [2, 1]
    substituted(Table.look_up, lambda self, x: 3 * x)
    assert slopes(1.0).tolist() == [2, 3]


def test_a_substitute_takes_the_place_of_a_rule_of_tidus(substituted):
    substituted(np.cbrt, lambda x: 2 * x)
    assert tidu.grad(lambda x: np.cbrt(x))(1.0) == 2


def test_substitute_takes_only_functions():
    with pytest.raises(tidu.Error, match="was given a str"):
        tidu.substitute("cos")(np.cos)


def test_as_is_opts_out_for_what_it_calls_too():
    def constant(x):
        return math.exp(x)

    assert tidu.grad(lambda x: tidu.as_is(np.sin)(x) + constant(x))(0.0) == 2
    with pytest.raises(tidu.TraceError, match="constant runs as it is") as raised:
        tidu.grad(tidu.as_is(lambda x: constant(x)))(0.0)
    assert "substitute" not in str(raised.value)


def test_as_is_is_given_what_was_written_to_a_plain_array():
    def function(x):
        y = np.zeros(3)
        y[1:] = x[:2]
        return tidu.as_is(lambda y, weights: y @ weights["w"])(y, weights={"w": y})

    assert_differentiates(function)


def test_as_is_may_not_reach_such_an_array_in_another_way():
    def function(x):
        counts = np.zeros(2, int)
        counts[0] = np.sum(x > 0)
        return tidu.as_is(lambda: counts.sum())()

    with pytest.raises(tidu.TraceError, match="Pass it as an argument"):
        tidu.jit(function)(X)


def test_the_error_names_the_compiled_function_and_the_calls_that_lead_to_it():
    with pytest.raises(tidu.TraceError, match=r"^cos does not work .* tidu\.substitute\(") as raised:
        tidu.grad(outer)(X)
    lines = [line.split(maxsplit=1)[1] for line in str(raised.value).splitlines() if "test_boundaries.py:" in line]
    assert lines[:2] == ["return x[1] * inner(x[0])", "return LIBM.cos(x)"]


@pytest.mark.parametrize("transform", [tidu.grad, tidu.jit])
@pytest.mark.parametrize(
    ("name", "original", "call"),
    [
        ("kei", scipy.special.kei, lambda f, x: f(x)),
        ("dasum", scipy.linalg.blas.dasum, lambda f, x: f(x)),
        ("math.ulp", math.ulp, lambda f, x: f(x[0])),
        ("pack", struct.pack, lambda f, x: f("d", x[0])),
        ("ConvexHull", scipy.spatial.ConvexHull, lambda f, x: f(np.outer(x, x)[:, :2])),
        ("fourier_filter", scipy.ndimage.fourier_uniform, lambda f, x: f(x, 2)),
        ("normal", np.random.Generator.normal, lambda f, x: np.random.default_rng(0).normal(x)),
    ],
)
def test_the_remedy_that_the_error_offers_works(name, original, call, transform, substituted):
    with pytest.raises(tidu.TraceError, match=rf"{name} does not work .* tidu\.substitute\(") as raised:
        transform(lambda x: call(original, x))(X)
    assert raised.value.source.file == __file__
    substituted(original, lambda *arguments: 0 * np.sum(arguments[-1]) + 7)
    found = transform(lambda x: call(original, x) * x[0])(X)
    assert found == pytest.approx([7, 0, 0] if transform is tidu.grad else 2.1)


def test_no_substitute_is_offered_where_calls_are_not_followed():
    with pytest.raises(tidu.TraceError, match=r"kei does not work .* runs as it is") as raised:
        tidu.grad(tidu.as_is(lambda x: scipy.special.kei(x)))(1.0)
    assert "substitute" not in str(raised.value)


@pytest.mark.parametrize("function", [np.ma.masked_invalid, lambda x: x.view(np.recarray)])
def test_a_subclass_of_ndarray_is_refused(function):
    with pytest.raises(tidu.TraceError, match="cannot be viewed as a"):
        tidu.grad(lambda x: function(x).sum())(X)


def test_a_function_with_no_source_runs_as_it_is():
    namespace = {"np": tnp}
    exec("def f(x):\n y = np.zeros(2)\n y[0] = x[0] * x[1]\n return np.sum(np.sin(y))", namespace)
    assert_differentiates(namespace["f"])
    assert_differentiates(lambda x: math.exp(namespace["f"](x)))


def test_tidu_numpy_and_numpy_mix():
    def function(x):
        ours, plain = tnp.zeros(3), np.zeros(3)
        ours[1:], plain[:2] = x[:2], tnp.array([x[2], math.exp(x[0])])
        return tnp.dot(plain, np.asarray(ours)) + tnp.sum(plain)

    assert_differentiates(function)


def written_by_ctypes():
    array = np.zeros(3)
    ctypes.memmove(array.ctypes.data, X.ctypes.data, X.nbytes)
    (ctypes.c_double * 3).from_buffer(array)[0] = 5
    return array


def written_by_cython():
    np.random.default_rng(0).standard_normal(out=(array := np.empty(3)))
    return array


def written_by_fortran():
    scipy.linalg.blas.dscal(2.0, array := np.ones(3))
    return array


def written_by_pandas():
    frame = pd.DataFrame({"key": np.array([0, 0, 1]), "value": np.arange(3.0)})
    frame.loc[1, "value"] = 4
    return frame.groupby("key")["value"].transform("mean").to_numpy()


def read_by_scipy():
    return scipy.interpolate.CubicSpline(np.arange(4.0), np.array([0, 1, 4, 9.0]))(np.linspace(0, 1, 3))


@pytest.mark.parametrize(
    "make", [written_by_ctypes, written_by_cython, written_by_fortran, written_by_pandas, read_by_scipy]
)
def test_a_plain_array_may_be_handed_to_other_code(make):
    assert [outcome(make, dialect) for dialect in DIALECTS] == 2 * [outcome(make)]
    assert_differentiates(lambda x: make() @ x**2)


def test_as_strided_refuses_a_traced_array():
    with pytest.raises(tidu.TraceError, match="sliding_window_view"):
        tidu.grad(lambda x: np.lib.stride_tricks.as_strided(x, (2,), (0,)).sum())(X)
