import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tidu
from tests.tidu._transforms.control.inspection import counted_sine, jit, names_in

A = np.arange(6.0).reshape(2, 3)


def test_axes_may_be_trees():
    def f(pair, scale):
        return {"product": pair["a"] * pair["b"] * scale, "scale": scale, "each": scale}

    axes = {"product": -1, "scale": None, "each": 0}
    result = tidu.vmap(f, ({"a": 0, "b": -1}, None), axes)({"a": A, "b": A.T}, 2.0)
    assert_array_equal(result["product"], 2 * (A * A).T)
    assert result["scale"] == 2.0
    assert_array_equal(result["each"], [2.0, 2.0])


def test_nested_maps_keep_their_axes_apart():
    assert_array_equal(tidu.vmap(lambda x: tidu.vmap(lambda y: x - y)(A[1]))(A[0, :2]), A[0, :2, None] - A[1])


def test_keyword_arguments_are_mapped_and_a_size_may_be_given():
    assert_array_equal(tidu.vmap(lambda x, *, y: x + y, in_axes=None)(1.0, y=A), A + 1)
    assert_array_equal(tidu.vmap(lambda: 1.0, axis_size=2)(), [1.0, 1.0])


@pytest.mark.parametrize(
    "options",
    [
        {"in_axes": (0, 1)},
        {"in_axes": 2},
        {"in_axes": None},
        {"in_axes": (0,)},
        {"out_axes": None},
        {"out_axes": 2},
        {"axis_size": 5},
        {"in_axes": None, "axis_size": -1},
        {"in_axes": None, "axis_size": 2.5},
    ],
)
def test_axes_that_do_not_fit_are_refused(options):
    with pytest.raises(tidu.ShapeError):
        tidu.vmap(np.add, **options)(A, A)


@pytest.mark.parametrize("shared", [np.array(1.0), np.ones(1)])
def test_arguments_that_are_not_mapped_are_read_only(shared):
    def overwrite(x, shared):
        shared[...] = 2.0

    with pytest.raises(tidu.TraceError, match="copy"):
        tidu.vmap(overwrite, (0, None))(A, shared)


def test_a_primitive_without_a_batching_rule_is_scanned():
    sine, _ = counted_sine()
    assert names_in(tidu.make_graph(tidu.vmap(sine))(np.ones(1000))) == ["scan", "counted_sine"]
    assert_allclose(tidu.grad(lambda x: np.sum(tidu.vmap(tidu.vmap(sine))(x)))(A), np.cos(A))
    assert tidu.vmap(sine)(np.ones((0, 2))).shape == (0, 2)
    assert_allclose(jit(tidu.vmap(sine), shapes=("n",))(A[1]), np.sin(A[1]))
