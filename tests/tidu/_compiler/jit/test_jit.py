import collections
import dataclasses
import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

import tidu

X = np.linspace(-1, 1, 12).reshape(3, 4)


def wave(x):
    """A docstring."""
    return np.sin(x) * x


def three_calls(function, *arguments):
    """The first call compiles, the second makes a native entry, and the third goes through it."""
    return [function(*arguments) for _ in range(3)]


def test_one_plan_serves_each_signature():
    f = tidu.jit(wave)
    for x in (X, X + 1, X.astype(np.float32), X[0], X):
        for result in three_calls(f, x):
            assert result.dtype == x.dtype
            np.testing.assert_allclose(result, wave(x), rtol=1e-6)
    assert f.cache_info().compiles == 3


def test_trees_go_in_and_come_out():
    Point = collections.namedtuple("Point", "x y")

    @tidu.tree.register_dataclass
    @dataclasses.dataclass
    class Box:
        content: object

    f = tidu.jit(lambda d, p: {"sum": d["a"] + d["b"][0], "rest": (None, [p.x * p.y]), "box": Box(p.x)})
    for result in three_calls(f, {"b": [2.0], "a": X}, Point(3, np.float32(2))):
        np.testing.assert_array_equal(result["sum"], X + 2)
        assert result["rest"] == (None, [6.0]) and type(result["rest"][1][0]) is np.float32
        assert result["box"] == Box(3)


def test_results_are_fresh_and_writable():
    f = tidu.jit(lambda x: (x, x, x.reshape(-1), np.zeros(3)))
    first, second = f(X), f(X)
    arrays = [X, *first, *second, *f(X)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_python_scalars_are_weak_and_are_not_compiled_in():
    f = tidu.jit(lambda x, scale: x * scale)
    x = np.ones(3, np.float32)
    assert [f(x, scale)[0] for scale in (2.0, 3.0, 4.0)] == [2, 3, 4]
    assert f(x, 2.0).dtype == np.float32 and f(x, np.float64(2)).dtype == np.float64
    assert f.cache_info().compiles == 2


def test_static_arguments_are_told_apart_by_type_and_bits():
    f = tidu.jit(lambda x, k: np.copysign(x, k) + k, static_argnums=1)
    for _ in range(3):
        assert [f(1.0, k) for k in (0.0, -0.0, 1, True)] == [1, -1, 2, 2]
    assert f.cache_info().compiles == 4


def test_an_argument_named_static_is_static_by_position_too():
    @tidu.jit(static_argnames="count")
    def head(x, count):
        return x[:count]

    assert head(X, 2).shape == head(X, count=2).shape == (2, 4)


def test_the_order_of_a_dict_is_part_of_the_signature():
    first = tidu.jit(lambda d: next(iter(d.values())))
    for _ in range(3):
        assert (first({"a": 1.0, "b": 2.0}), first({"b": 2.0, "a": 1.0})) == (1, 2)


def test_closures_are_frozen_until_the_cache_is_cleared():
    table = np.arange(1000.0)
    f = tidu.jit(lambda x: np.sum(table * x))
    before = three_calls(f, 1.0)
    table[:] = 0
    assert f(1.0) == before[0] != 0
    f.clear_cache()
    assert f(1.0) == 0


def test_a_closure_over_a_traced_value_keeps_its_derivative():
    assert [tidu.grad(lambda a: tidu.jit(lambda x: a * a * x)(3.0))(a) for a in (1.0, 2.0)] == [6, 12]


def test_a_closure_that_comes_to_hold_a_traced_value_is_traced_again():
    settings = {"gain": 2.0}
    amplify = tidu.jit(lambda x: settings["gain"] * x)
    assert three_calls(amplify, 3.0) == [6] * 3

    def response(gain):
        settings["gain"] = gain
        return amplify(3.0)

    assert tidu.value_and_grad(response)(5.0) == (15, 3)


def test_jit_nests_with_the_other_transforms():
    f = tidu.jit(lambda x: np.sum(wave(x)))
    three_calls(f, X[0])
    expected = np.cos(X) * X + np.sin(X)
    for g in (tidu.vmap(tidu.grad(f)), tidu.jit(tidu.vmap(tidu.jit(tidu.grad(f))))):
        np.testing.assert_allclose(g(X), expected, rtol=1e-14)


def test_a_jitted_function_is_a_good_citizen():
    class Model:
        scale = 3.0

        @tidu.jit(static_argnums=0)
        def apply(self, x):
            return self.scale * x

    f = tidu.jit(wave)
    assert (f.__name__, f.__doc__) == ("wave", "A docstring.")
    assert Model().apply(2.0) == 6
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tidu.jit(np.square)))(X), X * X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tidu.jit(tidu.as_is(lambda x: x if x > 0 else -x))(1.0), "np.where"),
        (lambda: tidu.jit(lambda x, s: x)(1.0, "text"), "str"),
        (lambda: tidu.jit(lambda x, s: x, static_argnums=1)(1.0, [1]), "hashable"),
        (lambda: tidu.jit(wave, static_argnames="y"), "no such argument"),
        (lambda: tidu.jit(wave, backend="cpu"), "tidu.Backend"),
        (lambda: tidu.jit(lambda x: x)(np.ma.array([1.0], mask=[True])), "MaskedArray"),
        (lambda: tidu.jit(3), "takes a function"),
    ],
)
def test_bad_input_is_refused_at_the_users_line(call, message):
    with pytest.raises(tidu.TraceError, match=message) as caught:
        call()
    assert "test_jit.py" in str(caught.value)


@pytest.mark.parametrize("backend", [tidu.Backend.CPU, tidu.Backend.REFERENCE])
@pytest.mark.parametrize("position", [3, -4, 2**62])
def test_an_index_out_of_range_raises_and_names_its_line(backend, position):
    def pick(x, i):
        return np.sum(x[i] * 2)

    f, inside = tidu.jit(tidu.grad(pick), backend=backend), np.zeros(50, np.int64)
    three_calls(f, X, inside)
    with pytest.raises(IndexError, match=r"x\[i\] \* 2"):
        f(X, np.append(inside[1:], position))
    assert f(X, inside)[0, 0] == 100


def test_recompiling_warns_once_and_names_the_argument():
    f = tidu.jit(lambda scale, data: scale * data, backend=tidu.Backend.REFERENCE)
    with pytest.warns(RuntimeWarning, match=r"argument 1 \(data\) keeps changing type") as caught:
        for n in range(1, 20):
            f(2.0, np.ones(n))
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_graph_past_the_limit_is_refused_and_points_to_scan(monkeypatch):
    def forever(x):
        for _ in iter(int, 1):
            x = x + 1

    monkeypatch.setenv("TIDU_MAX_GRAPH_NODES", "500")
    with pytest.raises(tidu.TraceError, match=r"tidu\.scan"):
        tidu.jit(forever)(1.0)


def test_a_dropped_function_frees_its_plan():
    f = tidu.jit(wave)
    three_calls(f, X)
    plan = weakref.ref(f.plan(X))
    del f
    gc.collect()
    assert plan() is None


def test_many_calls_leak_nothing():
    f = tidu.jit(lambda pair: {"y": pair[0] * pair[1], "total": np.sum(pair[0])})
    three_calls(f, (X, 2.0))
    references, blocks = sys.getrefcount(X), sys.getallocatedblocks()
    for _ in range(100_000):
        f((X, 2.0))
    assert sys.getrefcount(X) == references and sys.getallocatedblocks() < blocks + 100


def test_an_allocation_that_cannot_be_met_is_a_memory_error():
    def table(x):
        return x[:, None, None] * x[:, None] * x

    x = np.ones(100_000)
    for f in (table, lambda x: np.cumsum(table(x))[-1]):
        with pytest.raises(MemoryError):
            tidu.jit(f)(x)


def test_named_tuples_take_the_native_way_in_and_keep_their_classes(monkeypatch):
    Point, Other = collections.namedtuple("Point", "x y"), collections.namedtuple("Other", "y x")

    class Swapped(Point):
        def __new__(cls, x, y):
            return super().__new__(cls, y, x)

    moved, point = tidu.jit(lambda p: Point(p.x - p.y, Other(p.x, None))), Point(np.ones(1), 3.0)
    swapped = tidu.jit(lambda x: Swapped(x, -x))
    assert len({repr(swapped(1.0)) for _ in range(3)}) == 1
    for _ in range(3):
        assert moved(point).x == -2 and moved(Other(*point)).x == 2
    monkeypatch.setattr(type(moved), "_dispatch", None)
    assert repr(moved(point)) == repr(Point(np.array([-2.0]), Other(np.ones(1), None)))
