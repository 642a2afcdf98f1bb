import dataclasses
import functools

import numpy as np
import pytest
from jaxtyping import Float

import tidu
import tidu.numpy as tnp
from tidu._backends.cpu import compile as cpu
from tidu._backends.cpu.llvm.target import host_target
from tidu._backends.cpu.runtime.liveness import analyse
from tidu_rules.sizes import substitute

RNG = np.random.default_rng(0)


def ramp(x):
    return np.sum(x * tnp.arange(x.shape[0])[:, None]) / np.sqrt(x.shape[0])


def recurrent(x):
    last, outputs = tidu.scan(lambda c, row: (np.tanh(c + row), c * row), x[0], x)
    return np.sum(last) + np.sum(outputs**2)


def written(x):
    y = tnp.zeros((x.shape[0] + 2, 3))
    y[1:-1] = x
    y[0] += y[-2]
    return np.sum(y[1:] * y[:-1])


LOSSES = {
    "mean": lambda x: np.sum(np.mean(x, axis=0) ** 2) + np.var(x),
    "slices": lambda x: np.sum((x[1:] - x[:-1]) ** 2) + x[-1, 0] * np.sum(x[::-1] * x),
    "reshape": lambda x: np.sum(np.sin(x.reshape(-1)) * np.concatenate([x[:, 0], x[:, 1], x[:, 2]])),
    "pairs": lambda x: np.sum(np.exp(-np.sum((x[:, None] - x) ** 2, axis=-1))),
    "products": lambda x: np.sum(np.tanh(x @ np.ones((3, 20))).T @ x),
    "softmax": lambda x: np.sum(tidu.special.logsumexp(x, axis=0)) + np.max(x),
    "roll": lambda x: np.sum(np.roll(x, 1, axis=0) * np.cumsum(x, axis=0)),
    "vmap": lambda x: np.sum(tidu.vmap(tidu.grad(lambda row: np.prod(np.sin(row))))(x)),
    "arange": ramp,
    "scan": recurrent,
    "writes": written,
}


@pytest.mark.parametrize("name", LOSSES)
def test_one_plan_serves_every_size(name):
    plain = tidu.value_and_grad(LOSSES[name])
    f = tidu.jit(plain, shapes=["n 3"])
    for n in (5, 2, 37, 1, 300, *[20_001] * (name not in ("pairs", "scan"))):
        x = RNG.normal(size=(n, 3))
        for got, wanted in zip(f(x), plain(x)):
            np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-9)
    assert f.cache_info().compiles == 1


@pytest.mark.parametrize("backend", [tidu.Backend.CPU, tidu.Backend.REFERENCE])
def test_a_size_may_be_zero(backend):
    f = tidu.jit(lambda x: (np.sum(x, axis=0), np.sum(x), np.exp(x), x.T @ x), shapes=["n m"], backend=backend)
    for shape in [(4, 3), (0, 3), (4, 0), (0, 0)]:
        x = np.ones(shape)
        for got, wanted in zip(f(x), (x.sum(0), x.sum(), np.exp(x), x.T @ x)):
            np.testing.assert_allclose(got, wanted, strict=True)


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_rows_run_tile_by_tile_at_any_size(monkeypatch, vector_bytes):
    target = dataclasses.replace(host_target(), vector_bytes=vector_bytes)
    monkeypatch.setattr(cpu, "compile_graph", functools.partial(cpu.compile_graph, target=target, threads=2))

    def entropy(x):
        p = tidu.special.softmax(np.tanh(x), axis=1)
        return -np.sum(p * np.log(p))

    plain = tidu.value_and_grad(entropy)
    f = tidu.jit(plain, shapes=["n 40"])
    for n in (3, 0, 1, 64, 5003):
        x = RNG.normal(size=(n, 40))
        for got, wanted in zip(f(x), plain(x)):
            np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
    plan = f.plan(x)
    assert all(kernel.threaded for kernel in plan.kernels if kernel.name == "loop")
    # A tile has more rows where vectors are wider, but no temporary grows as a whole intermediate would.
    temporaries = analyse(plan._compiled._executable.program).temporaries
    assert sum(substitute(buffer.nbytes, {"n": 10**6}) for buffer in temporaries) < 10**6 * 40 * 8 / 4


def test_annotations_declare_the_sizes():
    def apply(w: Float[np.ndarray, "d"], x: Float[np.ndarray, "n d"], scale: float):
        return scale * (x @ w)

    f = tidu.jit(apply, shapes="annotations")
    assert [f(np.ones(d), np.ones((n, d)), 2.0).sum() for n, d in ((2, 3), (5, 7))] == [12, 70]
    assert f.cache_info().compiles == 1


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((4, 3), (7,)), "declared as float64.2.n., and n is 4"),
        (((4, 2), (8,)), "declared as float64.n, 3"),
        (((4,), (8,)), "has 2 axes"),
        (((0, 3), (0,)), "n to be at least 1"),
    ],
)
def test_arguments_that_break_the_declaration_are_refused_on_every_call(shapes, message):
    f = tidu.jit(lambda x, y: np.sum(x[1:]) + np.sum(y), shapes=["n 3", "2*n"])
    assert [f(np.ones((4, 3)), np.ones(8)) for _ in range(3)] == [17] * 3
    with pytest.raises(tidu.ShapeError, match=message):
        f(*map(np.ones, shapes))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + y,
        lambda x, y: x.reshape(2, -1),
        lambda x, y: x if x.shape[0] == 4 else y,
        lambda x, y: x if x.shape == y.shape else y,
        lambda x, y: x if x.shape[0] > 2 else y,
        lambda x, y: list(range(x.shape[0])),
    ],
)
def test_what_cannot_be_proved_is_an_error_at_the_users_line(function):
    with pytest.raises(tidu.ShapeError, match=r"test_declared_shapes\.py"):
        tidu.jit(function, shapes=["n", "m"])(np.ones(4), np.ones(4))


def test_a_function_with_declared_shapes_works_inside_other_transforms():
    f = tidu.jit(lambda x: np.mean(x * x), shapes=["n"])
    np.testing.assert_allclose(tidu.grad(f)(np.ones(4)), 0.5)
    assert tidu.jit(lambda x: f(x[1:]), shapes=["m"])(np.arange(3.0)) == 2.5


@pytest.mark.parametrize("equal_nan", [False, True])
def test_arrays_of_different_named_sizes_are_equal_when_a_call_makes_them_so(equal_nan):
    compiled = tidu.jit(lambda a, b: np.array_equal(a, b, equal_nan), shapes=["n k", "m l"])
    x = np.arange(6.0).reshape(2, 3)
    arrays = [x, x + 1, x.reshape(3, 2), x[:1], 0 * x, 0 * x[:1], x[:0], x[:, :0], np.where(x > 2, np.nan, x)]
    for a in arrays:
        assert [compiled(a, b) for b in arrays] == [np.array_equal(a, b, equal_nan) for b in arrays]
    assert compiled.cache_info().compiles == 1


def _with_sizes(expression):
    """A function that has no source, so that nothing but the sizes themselves can refuse."""
    return tidu.jit(eval(f"lambda a, b: np.sum(a) * ({expression})"), shapes=["n 3", "m 3"])


@pytest.mark.parametrize(
    "question",
    [
        "a.shape == b.shape",
        "a.size != 6",
        "np.shape(a)[0] in (1, 2)",
        "a.T.shape.count(2)",
        "np.array_equiv(a, b)",
        "np.average(a, (1, 0), b.T)",
    ],
)
def test_an_equality_that_holds_only_for_some_sizes_is_refused(question):
    with pytest.raises(tidu.ShapeError):
        _with_sizes(question)(np.ones((2, 3)), np.ones((2, 3)))


def test_an_equality_that_holds_for_all_sizes_or_for_none_is_answered():
    answers = [
        "a.shape == np.sin(a).shape and a.shape[1:] == b.shape[1:] and a.size == 3 * a.shape[0]",
        "a[1:].shape != a.shape and a.shape[0] != 0",
        "not np.array_equal(a[1:], a) and not np.array_equiv(a, b[:, :2])",
    ]
    assert [_with_sizes(answer)(np.ones((2, 3)), np.ones((4, 3))) for answer in answers] == [6, 6, 6]


def test_a_type_rule_compares_sizes_as_the_built_in_ones_do():
    def infer(a, b):
        if a.shape != b.shape:
            raise tidu.ShapeError("the shapes must agree.")
        return a

    add = tidu.Primitive("add", np.add, infer)
    np.testing.assert_array_equal(tidu.jit(add, shapes=["n", "n"])(np.ones(2), np.ones(2)), [2, 2])
    with pytest.raises(tidu.ShapeError, match="must agree"):
        tidu.jit(add, shapes=["n", "m"])(np.ones(2), np.ones(2))
