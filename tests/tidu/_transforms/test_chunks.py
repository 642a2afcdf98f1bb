import functools
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tidu

W, X = np.linspace(0.5, 1.5, 3), np.linspace(-1, 2, 21).reshape(7, 3)
reference = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)
anywhere = pytest.mark.parametrize("wrap", [lambda f: f, reference], ids=["plain", "staged"])


def assert_same(found, expected):
    assert tidu.tree.structure(found) == tidu.tree.structure(expected)
    tidu.tree.map(functools.partial(assert_allclose, strict=True, atol=1e-13), found, expected)


def layer(w, x, *, shift):
    return {"y": np.sin(w * x) * (2 if x[0] > 0 else 1) + shift, "shared": np.exp(w)}


@anywhere
@pytest.mark.parametrize("chunk_size", [1, 3, 7, 8])
def test_chunks_change_no_result_of_vmap(wrap, chunk_size):
    def mapped(size):
        return tidu.vmap(layer, (None, 1), {"y": -1, "shared": None}, chunk_size=size)

    assert_same(wrap(mapped(chunk_size))(W, X.T, shift=X[:, 0]), mapped(None)(W, X.T, shift=X[:, 0]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: tidu.grad(f, (0, 1)),
        lambda f: tidu.jit(tidu.grad(f, (0, 1))),
        lambda f: tidu.hessian(f, chunk_size=2),
        lambda f: lambda w, x: tidu.vmap(f, (0, None), chunk_size=2)(x[:5], x),
        lambda f: tidu.jit(tidu.grad(f), shapes=[None, "n 3"], backend=tidu.Backend.REFERENCE),
    ],
)
def test_chunks_nest_and_are_differentiated(transform):
    def loss(size):
        return lambda w, x: np.sum(tidu.vmap(lambda row: np.sin(w @ row) * row, chunk_size=size)(x) ** 2)

    assert_same(transform(loss(3))(W, X), transform(loss(None))(W, X))


def test_chunks_of_no_argument_and_of_no_example():
    assert tidu.vmap(lambda: 2.0, axis_size=5, chunk_size=2)().tolist() == [2] * 5
    assert tidu.vmap(np.sin, chunk_size=2)(np.ones((0, 3))).shape == (0, 3)


def system(p, x):
    y = x
    while np.sum(y * y) < 50:
        y = 1.5 * y + np.sin(p["a"])
    return (np.outer(y, p["b"]), np.sqrt(x)), np.sum(x)


@anywhere
@pytest.mark.parametrize("transform", [tidu.jacfwd, tidu.jacrev])
@pytest.mark.parametrize("chunk_size", [1, 4])
def test_chunks_change_no_jacobian_even_beside_an_infinite_slope(wrap, transform, chunk_size):
    arguments = {"a": 0.3, "b": W[:2]}, np.array([0.0, 1.0, 2.0])
    with np.errstate(all="ignore"):
        found = wrap(transform(system, (0, 1), has_aux=True, chunk_size=chunk_size))(*arguments)
    assert_same(found, transform(system, (0, 1), has_aux=True)(*arguments))


@pytest.mark.parametrize("transform", [tidu.jacfwd, tidu.jacrev, tidu.hessian])
def test_a_chunked_jacobian_runs_its_function_once_on_known_values(transform):
    calls = []

    def f(x):
        calls.append(len(x[x > 0]))
        return np.cumsum(x[x > 0] ** 3)

    assert_same(transform(f, chunk_size=2)(X[:, 0]), transform(f)(X[:, 0]))
    assert calls == [4, 4]


@anywhere
def test_a_chunked_jacobian_is_holomorphic_and_differentiable(wrap):
    for transform in tidu.jacfwd, tidu.jacrev:
        assert_allclose(wrap(transform(np.sin, holomorphic=True, chunk_size=2))(W * 1j), np.diag(np.cos(W * 1j)))
        slope = tidu.grad(lambda x, transform=transform: np.sum(transform(np.sin, chunk_size=2)(x)))
        assert_allclose(wrap(slope)(W), -np.sin(W))


POINT, GRID = np.linspace(0, 1, 42), np.linspace(0, 1, 200)
MATRIX = np.outer(POINT, POINT)


def spread_out(x):
    """Its temporaries are far larger than its argument and its result."""
    return np.sin(np.cumsum(np.sin(np.outer(x, GRID)), 0)).sum(1)


LARGE = {
    "vmap": (lambda size: tidu.vmap(spread_out, chunk_size=size), MATRIX),
    "view": (lambda size: tidu.vmap(lambda x: np.sin(np.outer(x, GRID))[0, 0], chunk_size=size), MATRIX),
    "grad": (lambda size: tidu.grad(lambda x: np.sum(tidu.vmap(spread_out, chunk_size=size)(x))), MATRIX),
    "jacfwd": (lambda size: tidu.jacfwd(spread_out, chunk_size=size), POINT),
    "jacrev": (lambda size: tidu.jacrev(spread_out, chunk_size=size), POINT),
    "hessian": (lambda size: tidu.hessian(lambda x: np.sum(spread_out(x)), chunk_size=size), POINT),
}


@pytest.mark.parametrize("name", [name for name in LARGE if name != "view"])
def test_chunks_bound_the_memory_of_a_plan(name):
    function, x = LARGE[name]
    assert tidu.jit(function(4)).plan(x).peak_bytes < tidu.jit(function(None)).plan(x).peak_bytes / 4


@pytest.mark.parametrize("name", LARGE)
def test_chunks_bound_the_memory_without_jit(name):
    def peak(size):
        tracemalloc.start()
        function(size)(x)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    function, x = LARGE[name]
    function(40)(x)  # loads and derives what both need
    assert peak(4) < peak(None) / 4


@pytest.mark.parametrize("transform", [tidu.vmap, tidu.jacfwd, tidu.jacrev, tidu.hessian])
def test_a_chunk_size_is_checked_and_pickled(transform):
    for size in 0, -1, 2.0:
        with pytest.raises(tidu.ShapeError, match=r"(?s)positive integer.*test_chunks\.py"):
            transform(np.sin, chunk_size=size)
    assert pickle.loads(pickle.dumps(transform(np.sin, chunk_size=2)))._recipe[1][-1] == 2
