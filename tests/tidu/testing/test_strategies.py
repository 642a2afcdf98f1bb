"""What is drawn for a jaxtyping type."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxtyping import Bool, Complex64, Float, Float32, Float64, Inexact, Int, Shaped, UInt8

import tidu
from tidu.testing import arrays
from tidu.testing._search import Sampler


def drawn(*types, count=60, **bounds):
    return [
        draw.arguments for draw in Sampler(st.tuples(*[arrays(type, **bounds) for type in types]), 0).examples(count)
    ]


def test_named_sizes_agree_and_include_zero_and_one():
    examples = drawn(Float64[np.ndarray, "n d"], Float64[np.ndarray, "d 3"], Bool[np.ndarray, "rows=n"])
    assert all(b.shape == (a.shape[1], 3) and c.shape == a.shape[:1] for a, b, c in examples)
    assert {0, 1, 2, 3} <= {len(a) for a, _, _ in examples}


def test_sizes_may_be_expressions_even_before_their_names_appear():
    examples = drawn(Float64[np.ndarray, "2*n+1 n-1"], Float64[np.ndarray, "n"], count=20)
    assert all(a.shape == (2 * len(b) + 1, len(b) - 1) for a, b in examples)


def test_variadic_sizes_agree_and_anonymous_ones_need_not():
    examples = drawn(Bool[np.ndarray, "*batch 2"], Bool[np.ndarray, "*batch"], Bool[np.ndarray, "... _"])
    assert all(a.shape == (*b.shape, 2) for a, b, _ in examples)
    assert {0, 1, 2} <= {b.ndim for _, b, _ in examples}
    assert any(a.shape[:-1] != c.shape[:-1] for a, _, c in examples)


@pytest.mark.parametrize("shape", ["#n #d", "*#batch"])
def test_broadcastable_sizes_differ_and_still_broadcast(shape):
    examples = drawn(Bool[np.ndarray, shape], Bool[np.ndarray, shape])
    assert any(np.broadcast_shapes(a.shape, b.shape) != a.shape for a, b in list(examples))
    assert all((a & b).ndim == max(a.ndim, b.ndim) for a, b in examples)


@pytest.mark.parametrize(
    ("type", "dtypes"),
    [
        (Float[np.ndarray, "2"], {"float32", "float64"}),
        (Inexact[np.ndarray, "2"], {"float32", "float64", "complex64", "complex128"}),
        (Int[np.ndarray, "2"], {"int32", "int64"}),
        (Float32[np.ndarray, "2"] | Complex64[np.ndarray, "2"], {"float32", "complex64"}),
    ],
)
def test_a_family_gives_each_of_its_dtypes_and_the_same_one_throughout_an_example(type, dtypes):
    examples = drawn(type, type, count=40)
    assert {a.dtype.name for a, _ in examples} == dtypes
    assert all(a.dtype == b.dtype for a, b in examples)


def test_values_fill_the_default_range_and_include_zeros_and_ties():
    vectors = [x for (x,) in drawn(Float64[np.ndarray, "4"])]
    values = np.concatenate(vectors)
    assert -10 <= values.min() < -8 and 8 < values.max() <= 10
    assert any(0 < np.count_nonzero(x) < 4 for x in vectors)
    assert any(len(set(x[x != 0])) < np.count_nonzero(x) for x in vectors)


def test_some_values_are_tiny_and_so_are_some_whole_arrays():
    sizes = np.abs([x for (x,) in drawn(Float64[np.ndarray, "4"])])
    assert {-2, -3, -4, -5, -6} <= set(np.floor(np.log10(sizes[sizes > 0])))
    assert np.any((sizes.min(axis=1) > 0) & (sizes.max(axis=1) < 1e-4))


@settings(max_examples=30, deadline=None, database=None, derandomize=True)
@given(arrays(Float32[np.ndarray, "n 20"], 0.5, 2), arrays(Int[np.ndarray, "n"], max_value=3))
def test_the_strategies_serve_a_hypothesis_test_too(x, i):
    assert x.dtype == np.float32 and x.shape == (len(i), 20)
    assert np.all((x >= 0.5) & (x <= 2)) and np.all(i <= 3)


@pytest.mark.parametrize("type", [Float32[np.ndarray, "5"], Float64[np.ndarray, "40 40"], UInt8[np.ndarray, "5"]])
@pytest.mark.parametrize(("low", "high"), [(0.7, 1.1), (20, None), (1e-9, 1e9)])
def test_bounds_hold_in_every_dtype(type, low, high):
    for (x,) in drawn(type, count=10, min_value=low, max_value=high):
        assert isinstance(x, type) and low <= float(x.min()) and float(x.max()) <= (high or 40)


def test_any_dtype_is_a_numeric_one_and_python_scalars_stay_so():
    examples = drawn(Shaped[np.ndarray, "1"], float, int, count=20)
    assert all(x.dtype.kind in "biufc" and (type(a), type(b)) == (float, int) for x, a, b in examples)


@pytest.mark.parametrize("bounds", [(2, 1), (0, np.inf), (np.nan, 1)])
def test_bounds_that_hold_nothing_are_refused(bounds):
    with pytest.raises(tidu.TraceError, match="finite bounds in order"):
        arrays(Float64[np.ndarray, "n"], *bounds)
