"""`tidu.debug`, `disable_jit` and `eval_shape`."""

import functools
import threading
import types

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
from numpy.testing import assert_allclose

import tidu
from tidu import ArrayType, debug

X = np.array([0.5, 2.0, 1.0])
reference = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)


def python_statements(x, note):
    total = 0.0
    note("start")
    for i in range(40):
        total = np.sin(total) + x[i % 3]
        if total > 2:
            note("large", i, total)
    while total < 30:
        note("doubling", total)
        total = 2 * total
    return total


def control_functions(x, note):
    @tidu.checkpoint
    def step(carry, entry):
        note("step", carry, entry)
        carry = tidu.cond(entry > 0.7, lambda: note("yes") or carry * entry, lambda: note("no", entry) or carry)
        return 1 + np.cos(carry) / 2, None

    total = tidu.scan(step, x[0], np.tile(x, 2), checkpoint=True, reverse=True)[0]
    total = tidu.while_loop(lambda t: note("test", t) or t < 1e4, lambda t: note("body", t) or t * t + x[1], total)
    return tidu.fori_loop(0, 2, lambda i, t: note("trip", i) or np.log(t + 2), total)


def ragged_loops(x, note):
    total = 0.0
    for i in range(np.sum(x > 0) + 1):
        for j in range(i):
            total += np.sin(x[i - 1] * x[j] + total)
            note("pair", i, j, total)
    return total


def in_chunks(x, note):
    return np.sum(tidu.vmap(lambda entry: note("example", entry) or entry**3, chunk_size=2)(np.tile(x, 3)))


TRANSFORMS = {
    "jit": tidu.jit,
    "jit of grad": lambda f: tidu.jit(tidu.grad(f)),
    "grad": tidu.grad,
    "grad around jit": lambda f: tidu.grad(lambda x: reference(f)(x)),
    "grad of checkpoint": lambda f: reference(tidu.grad(tidu.checkpoint(f))),
    "jacfwd": lambda f: reference(tidu.jacfwd(f)),
    "hessian in chunks": lambda f: tidu.hessian(f, chunk_size=2),
    "vmap": lambda f: lambda x: tidu.vmap(f)(x[None]),
    "why_nan": tidu.why_nan,
}


@pytest.mark.parametrize("program", [python_statements, control_functions, ragged_loops, in_chunks])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_callbacks_run_as_often_and_in_the_order_that_python_would(program, transform):
    expected, seen = [], []
    with tidu.disable_jit():
        program(X, functools.partial(debug.callback, lambda *a: expected.append(a)))
    note = functools.partial(debug.callback, lambda *a: seen.append(a))
    found = TRANSFORMS[transform](lambda x: program(x, note))(X)
    if "grad" in transform:
        assert_allclose(found, tidu.grad(program)(X, lambda *_: None))
    assert len(expected) > 5 and seen == [pytest.approx(entry) for entry in expected]


def test_a_loop_that_prints_is_still_compiled_and_prints_on_every_call(capsys):
    def f(x):
        for i in range(300):
            x = x + 1
            debug.print("{i}: {:.1f}", x, i=i, ordered=True)
        return x

    compiled = tidu.jit(f)
    assert len(compiled.plan(0.0).graph.nodes) < 20 and capsys.readouterr().out == ""
    for _ in range(3):
        compiled(0.0)
        assert capsys.readouterr().out == "".join(f"{i}: {i + 1}.0\n" for i in range(300))
    assert compiled.cache_info().compiles == 1


def test_a_callback_gets_trees_of_its_own_plain_arrays():
    seen = []

    def spoil(data, *, label):
        seen.append((label, type(data["x"]), data["x"].tolist(), data["rest"]))
        data["x"][:] = -1

    def f(x):
        y = x * 2
        debug.callback(spoil, {"x": y, "rest": (None, True, 3)}, label="y")
        y[0] = 7
        return y

    for run in f, tidu.jit(f), lambda x: tidu.jvp(f, (x,), (x,))[0]:
        assert run(X).tolist() == [7, 4, 2]
        assert seen.pop() == ("y", np.ndarray, [1, 4, 2], (None, True, 3))


def test_a_callback_gets_named_sizes_and_refuses_what_it_could_not_be_shown(capsys):
    tidu.jit(lambda x: debug.print("{}", x.shape), shapes=["n"])(X)
    assert capsys.readouterr().out == "(3,)\n"
    for hide in (lambda x: x[x > 1]), (lambda x: types.SimpleNamespace(x=x)):
        with pytest.raises(tidu.TraceError, match="arrays of known shape"):
            tidu.jit(lambda x, hide=hide: debug.print("{}", hide(x)))(X)


def test_under_vmap_a_callback_runs_for_each_example_that_reaches_it():
    seen = []

    def f(x):
        if x > 0.7:
            debug.callback(seen.append, x)
        return x

    tidu.jit(tidu.vmap(f))(X)
    assert seen == [2, 1]


def test_a_function_that_must_be_traced_twice_never_calls_back_twice():
    seen = []

    def f(x):
        debug.callback(seen.append, x)
        size = 0.0
        for _ in range(1000):
            x, size = np.sin(x) + size, size + 0.002
        return x * np.ones(int(size))

    def in_a_branch(x):
        return tidu.cond(True, tidu.vmap(f), tidu.vmap(f), x)

    with pytest.raises(tidu.TraceError, match="would repeat an effect"):
        in_a_branch(X)
    tidu.vmap(f)(X)
    assert seen == X.tolist()


def test_a_print_comes_before_a_later_error_and_its_own_errors_reach_the_caller(capsys):
    def f(x, i):
        debug.print("at {}", i)
        return x[i]

    with pytest.raises(IndexError):
        tidu.jit(f)(X, 5)
    assert capsys.readouterr().out == "at 5\n"
    with pytest.raises(ZeroDivisionError):
        tidu.jit(lambda x: debug.callback(lambda x: 1 / x, x))(0.0)
    for mistake in debug.print, debug.callback:
        with pytest.raises(tidu.TraceError, match="takes a"):
            mistake(X)


def test_without_jit_functions_see_plain_values_and_nothing_is_compiled():
    seen = []

    @tidu.jit
    def f(x):
        seen.append(x[x > 0.7].size)
        return np.sum(x**2)

    with tidu.disable_jit():
        assert f(X) == 5.25 and tidu.grad(f)(X).tolist() == [1, 4, 2]
    assert seen == [2, 2] and f.cache_info() == (0, 0)


def test_jit_is_disabled_only_in_its_block_and_its_thread():
    calls = []
    f = tidu.jit(lambda x: calls.append(1) or x + 1)
    for _ in range(3):
        f(1.0)
    with pytest.raises(KeyError), tidu.disable_jit():
        f(1.0)
        with tidu.disable_jit(False):
            f(1.0)
        (thread := threading.Thread(target=f, args=(1.0,))).start()
        thread.join()
        raise KeyError
    f(1.0)
    assert len(calls) == 2


def test_without_jit_loops_and_branches_run_in_python_and_compute_the_same():
    seen = []

    def f(x):
        total, ys = tidu.scan(lambda c, e: (seen.append(e > 0.7) or c * e, {"y": c}), 1.0, x, reverse=True)
        total = tidu.fori_loop(0, 2, lambda i, t: tidu.switch(i, [np.sin, np.exp], t), total)
        return tidu.while_loop(lambda t: t < 9, lambda t: 2 * t, total) + np.sum(ys["y"] * x)

    def run():
        return f(X), tidu.grad(f)(X), tidu.vmap(tidu.jit(f))(X[None]), tidu.jacfwd(f)(X)

    expected = run()
    seen.clear()
    with tidu.disable_jit():
        tidu.tree.map(assert_allclose, run(), expected)
    assert seen[:6] == [True, True, False] * 2


def test_an_ode_is_solved_without_jit():
    def end(rate):
        return scipy.integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-6).y[0, -1]

    with tidu.disable_jit():
        assert tidu.grad(end)(1.0) == pytest.approx(-np.exp(-1), rel=1e-4)


def test_eval_shape_gives_types_and_runs_nothing(capsys):
    def f(p, x, *, scale):
        debug.print("ran")
        x[0] = 0
        return {"y": np.linalg.inv(p["w"]) @ x.T * scale, "count": (x > 0).sum(), "none": None}

    huge = np.broadcast_to(np.float32(0), (10**11, 3))
    found = tidu.eval_shape(f, {"w": ArrayType((3, 3), np.float32)}, huge, scale=2.0)
    assert found == {"y": ArrayType((3, 10**11), np.float32), "count": ArrayType((), int), "none": None}
    assert capsys.readouterr().out == "" and huge[0, 0] == 0


def test_eval_shape_takes_transforms_sparse_matrices_and_traced_values():
    assert tidu.eval_shape(tidu.jit(tidu.hessian(np.sin)), X).shape == (3, 3, 3)
    matrix = scipy.sparse.csr_array(np.eye(3, 4))
    assert tidu.eval_shape(lambda a: (2 * a.T, a.sum()), matrix) == (ArrayType((4, 3), float), ArrayType((), float))
    assert tidu.jit(lambda x: np.ones(tidu.eval_shape(np.diff, x).shape))(X).shape == (2,)
    with pytest.raises(tidu.ShapeError, match=r"test_debug\.py"):
        tidu.eval_shape(np.add, X, X[:2])
