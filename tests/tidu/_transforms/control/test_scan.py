import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tidu
from tests.tidu._transforms.control.inspection import (
    counted_sine,
    jit,
    names_in,
    nodes_named,
    peak_bytes,
    stacked_types,
)
from tests.tidu.programs import python_scan

XS = np.linspace(0.1, 1.2, 12).reshape(4, 3)


def iterate(step, start, length):
    return tidu.scan(lambda carry, _: (step(carry), None), start, length=length)[0]


def test_scan_takes_and_returns_trees():
    def step(carry, x):
        return {"total": carry["total"] + x[0] * x[1]}, (carry["total"], None)

    last, (before, nothing) = tidu.scan(step, {"total": np.zeros(3)}, (XS, np.arange(4)), reverse=True, unroll=2)
    terms = XS * np.arange(4)[:, None]
    assert_allclose(last["total"], terms.sum(axis=0))
    assert_allclose(before, np.cumsum(terms[::-1], axis=0)[::-1] - terms, atol=1e-15)
    assert nothing is None


def test_results_are_fresh_and_writable():
    start = np.ones(3)
    last, ys = tidu.scan(lambda carry, x: (carry, x), start, XS)
    last[0] = ys[0, 0] = -1.0
    assert start[0] == 1.0 and XS[0, 0] == 0.1


def test_a_python_scalar_carry_takes_the_dtype_of_the_body():
    rows = XS.astype(np.float32)
    assert tidu.scan(lambda total, x: (total + x.sum(), None), 0, rows)[0].dtype == np.float32
    assert iterate(lambda x: x + 0.5, 0, 3) == 1.5
    assert iterate(lambda pair: (pair[1], pair[1] * np.float32(2)), (0.0, 1.0), 3)[0].dtype == np.float32
    assert tidu.scan(lambda i, x: (i + 1, i * x), 0, rows)[1].dtype == np.float32


@pytest.mark.parametrize(
    ("start", "step", "shown"),
    [
        (np.float32(1), lambda x: x * np.float64(2), r"float32\[\].*float64\[\]"),
        (0.0, lambda x: x + np.ones(2), r"float64\[\].*float64\[2\]"),
        (0.5, lambda x: np.int64(1), r"float64\[\].*int64\[\]"),
        ((1.0, 2.0), lambda x: x[0], "structure"),
    ],
)
def test_any_other_change_of_the_carry_is_an_error_that_shows_both(start, step, shown):
    with pytest.raises(tidu.ShapeError, match=shown) as caught:
        iterate(step, start, 2)
    assert "test_scan.py" in str(caught.value)


@pytest.mark.parametrize(
    "options", [{}, {"xs": XS, "length": 5}, {"xs": (XS, XS.T)}, {"xs": 1.0}, {"length": -1}, {"length": 2.0}]
)
def test_a_length_that_is_missing_or_ambiguous_is_refused(options):
    with pytest.raises(tidu.Error):
        tidu.scan(lambda carry, x: (carry, None), 0.0, **options)


def test_a_body_must_return_a_pair():
    with pytest.raises(tidu.TraceError, match="pair"):
        tidu.scan(lambda carry, x: carry + x, np.zeros(3), XS)


def test_a_body_cannot_write_to_an_array_outside_it():
    def f(x):
        outside = x.copy()

        def step(carry):
            outside[0] = carry
            return carry

        return iterate(step, 1.0, 2)

    with pytest.raises(tidu.TraceError, match="outside"):
        tidu.grad(f)(np.ones(2))


def test_an_index_out_of_range_passes_through():
    with pytest.raises(IndexError):
        jit(lambda table: tidu.fori_loop(0, 5, lambda i, total: total + table[i], 0.0))(np.ones(4))


def test_the_graph_of_a_gradient_does_not_grow_with_the_length():
    def graph(length):
        return tidu.make_graph(tidu.grad(lambda x: iterate(np.sin, x, length)))(1.0)

    assert names_in(graph(3)) == names_in(graph(10**9))


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_the_forward_loop_of_a_gradient_runs_once(wrap):
    sine, calls = counted_sine()
    wrap(tidu.value_and_grad(lambda x: iterate(lambda y: sine(y) ** 2, x, 5)))(1.0)
    assert len(calls) == 5


def test_invariants_and_xs_are_not_stacked():
    def loss(w, xs):
        def step(carry, x):
            state, same_w = carry
            return (state * (np.exp(same_w) @ w) * x * (state + 1), same_w), None

        return np.sum(tidu.scan(step, (xs[0], w), xs)[0][0])

    assert stacked_types(loss, np.ones(3), XS) == ["float64[4, 3]"]


def test_costly_results_are_stacked_and_not_computed_again():
    def loss(w):
        return np.sum(iterate(lambda h: np.exp(w @ h) * h, np.ones(100), 7))

    _, backward = nodes_named("scan", tidu.make_graph(tidu.grad(loss))(np.eye(100)))
    assert "exp" not in names_in(backward.operation.params["body"])
    assert stacked_types(loss, np.eye(100)) == ["float64[7, 100]"] * 2


def test_one_entry_is_stacked_where_one_entry_of_a_large_carry_is_read():
    def loss(a):
        def step(i, table):
            table = table.copy()
            table[i] = a * table[i - 1]
            return table

        return np.sum(tidu.fori_loop(1, 500, step, np.ones(500)))

    assert stacked_types(loss, 0.5) == ["float64[499]"]
    assert_allclose(tidu.grad(loss)(0.5), 4.0)


def test_masks_that_discard_nothing_leave_no_trace():
    def loss(p):
        return np.sum(iterate(lambda y: np.stack([y[0] * y[1], p[0] * y[0]]) * p[1], np.ones(2), 3))

    graph = tidu.make_graph(tidu.grad(loss))(np.ones(2))
    assert "where" not in names_in(graph) and len(nodes_named("scan", graph)) == 2


def test_forward_mode_stores_nothing():
    start = np.ones(2000)
    assert peak_bytes(tidu.jvp, lambda x: iterate(np.sin, x, 300), (start,), (start,)) < 40 * start.nbytes


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
@pytest.mark.parametrize(("length", "kept"), [(3, slice(None)), (6, slice(3))])
def test_steps_whose_results_are_dropped_put_no_nan_in_the_gradient(wrap, length, kept):
    def loss(x, scan=tidu.scan):
        return np.sum(scan(lambda carry, drop: (np.sqrt(carry - drop), carry), x, np.ones(length))[1][kept])

    expected = tidu.grad(loss)(3.0, python_scan)
    assert np.isfinite(expected)
    assert_allclose(wrap(tidu.grad(loss))(3.0), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_entries_that_a_body_discards_put_no_nan_upstream():
    def loss(x):
        return tidu.scan(lambda total, row: (total + row[0], None), 0.0, np.sqrt(x))[0]

    assert_array_equal(tidu.grad(loss)(np.array([[4.0, -1.0], [1.0, 0.0]])), [[0.25, 0.0], [0.5, 0.0]])


def test_a_true_singularity_stays_visible():
    assert tidu.grad(lambda x: iterate(np.sqrt, x, 1))(0.0) == np.inf


def test_a_linear_loop_with_a_counter_transposes():
    def weighted(xs):
        return tidu.scan(lambda carry, x: ((carry[0] + 1, carry[1] + carry[0] * x), None), (1.0, 0.0), xs)[0][1]

    assert_array_equal(tidu.linear_transpose(weighted, np.zeros(3))(1.0)[0], [1.0, 2.0, 3.0])


@pytest.mark.parametrize("f", [lambda x: iterate(lambda y: y * y, x, 2), lambda x: iterate(lambda y: y + x, 1.0, 2)])
def test_a_loop_that_is_not_linear_is_not_transposed(f):
    with pytest.raises(tidu.LinearityError):
        tidu.linear_transpose(f, 1.0)(1.0)


def test_whole_graphs_with_loops_linearize_and_transpose():
    linear = tidu.ad.linearize(tidu.make_graph(lambda x: iterate(np.sin, x, 3))(1.0))
    assert [type(node.role).__name__ for node in nodes_named("scan", linear.graph)] == ["Primary", "Linearized"]
    assert [node.operation.params["reverse"] for node in nodes_named("scan", tidu.ad.transpose(linear).graph)] == [True]


def test_complex_loops_follow_the_convention_of_other_gradients():
    def loss(scan, z):
        return np.abs(scan(lambda carry, x: (carry * z + x, carry), z, XS[0])[0])

    assert_allclose(tidu.grad(loss, 1)(tidu.scan, 0.3 + 0.4j), tidu.grad(loss, 1)(python_scan, 0.3 + 0.4j))


def test_effects_run_at_each_step_even_if_nothing_uses_them():
    sine, calls = counted_sine(effectful=True)
    tidu.grad(lambda x: iterate(lambda y: [sine(y), 2 * y][1], x, 3))(1.0)
    assert calls == [1.0, 2.0, 4.0]


def test_a_symbolic_length_serves_every_size():
    def loss(xs):
        return tidu.fori_loop(0, xs.shape[0], lambda i, y: y * xs[i], tidu.scan(lambda y, x: (y * x, y), 1.0, xs)[0])

    gradient = jit(tidu.grad(loss), shapes=("n",))
    for xs in (XS[0], XS[:, 0]):
        assert_allclose(gradient(xs), 2 * np.prod(xs) ** 2 / xs)
