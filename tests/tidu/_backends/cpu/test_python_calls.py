import gc
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tidu

X = np.arange(6.0).reshape(2, 3)
LARGE = np.linspace(0, 1, 40_000)


def same(x, *others, **params):
    return x


def agree(f, *arguments, **options):
    compiled, expected = tidu.jit(f, **options), tidu.jit(f, backend=tidu.Backend.REFERENCE)(*arguments)
    for results in [compiled(*arguments) for _ in range(3)]:
        tidu.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), results, expected)


@pytest.mark.parametrize("dtype", "?bHiqQefdgFD")
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_dtype_goes_there_and_back(dtype, shape):
    op = tidu.Primitive("op", lambda x: (x * x, np.asarray(x)), lambda x: (x, x))
    agree(op, np.full(shape, 3, dtype))


@pytest.mark.parametrize(
    ("impl", "infer"),
    [
        (lambda x: float(x.sum()), lambda x: x.with_shape(())),
        (lambda x: int(x.sum()), lambda x: tidu.ArrayType((), int)),
        (lambda x: bool(x.any()), lambda x: tidu.ArrayType((), bool)),
        (lambda x: x.T, lambda x: x.with_shape(x.shape[::-1])),
        (lambda x: x.astype(">f8"), same),
        (lambda x: x.astype(np.longlong), lambda x: x.with_dtype(int)),
        (lambda x: x.tolist(), same),
        (lambda x: (x,), same),
        (lambda x: [x, x[::-1]], lambda x: (x, x)),
        (lambda x: (x, x[::-1]), lambda x: (x, x)),
        (lambda x: np.broadcast_to(x[0], x.shape), same),
    ],
)
def test_a_result_may_come_in_any_form(impl, infer):
    agree(tidu.Primitive("op", impl, infer), X)


@pytest.mark.parametrize(
    ("impl", "infer"),
    [
        (lambda x: x.T.copy(), same),
        (lambda x: x.ravel(), same),
        (lambda x: x.astype(np.int64), same),
        (lambda x: 1.0, same),
        (lambda x: None, same),
        (lambda x: 1.0, lambda x: tidu.ArrayType((), np.float32)),
        (lambda x: (x, x, x), lambda x: (x, x)),
        (lambda x: (x, "x"), lambda x: (x, x)),
        (lambda x: x, lambda x: ()),
    ],
)
def test_a_result_that_infer_did_not_promise_is_refused(impl, infer):
    with pytest.raises(tidu.RuleError, match="the impl of op returned"):
        tidu.jit(tidu.Primitive("op", impl, infer, effectful=True))(X)


def test_many_operands_none_and_parameters():
    total = tidu.Primitive(
        "total", lambda *xs, gain: gain * np.float64(sum(xs)), lambda *xs, gain: tidu.ArrayType((), float), True
    )
    agree(lambda x: [total(*[x + i for i in range(count)], gain=2) for count in (0, 7, 8, 20)], 1.0)


def test_a_loop_on_several_threads_hands_out_arrays_that_the_impl_may_keep():
    kept = []
    op = tidu.Primitive("op", lambda x, row: kept.append(row) or x + row, same)
    compiled = tidu.jit(lambda rows: tidu.scan(lambda x, row: (op(x, row),) * 2, np.zeros(2), rows)[1])
    tables = np.arange(4000.0).reshape(4, 500, 2)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(compiled, tables)), tables.cumsum(1))
    assert_array_equal(np.sort(kept, axis=None), tables.ravel())


def test_the_impl_runs_outside_transforms_and_without_warnings_and_leaks_nothing():
    inner, result = tidu.jit(np.log), np.zeros(3)
    compiled = tidu.jit(tidu.Primitive("op", lambda x: (np.log(x), inner(x), 1 / int(x[1]), result)[-1], same))
    compiled(X[0])
    before = sys.getrefcount(result), np.geterr()
    with warnings.catch_warnings(action="error"):
        assert tidu.grad(lambda a: a * (1 + compiled(X[0])[0]))(1.0) == 1
    with pytest.raises(ZeroDivisionError):
        compiled(np.zeros(3))
    assert (sys.getrefcount(result), np.geterr()) == before


def test_an_object_whose_method_is_the_impl_can_be_collected():
    class Model:
        def twice(self, x):
            return 2 * x

    model = Model()
    model.run, alive = tidu.jit(tidu.Primitive("twice", model.twice, same)), weakref.ref(model)
    assert [model.run(1.0) for _ in range(3)] == [2, 2, 2]
    del model
    gc.collect()
    assert alive() is None


def written_to(op):
    def f(x):
        y = op(x)
        y[0] = 7
        return y, op(y), y.sum()

    return f


@pytest.mark.parametrize("shapes", [None, ["n"]])
@pytest.mark.parametrize(
    "program",
    [
        lambda op: op,
        lambda op: lambda x: op(op(x + 1)) * 2,
        lambda op: lambda x: (op(x)[None], op(x[::-1])),
        lambda op: lambda x: op(x) + np.max(op(LARGE)),
        lambda op: lambda x: tidu.fori_loop(0, 20, lambda i, x: op(x), x),
        lambda op: lambda x: tidu.scan(lambda x, _: (op(x), op(-x)), x, np.zeros(3)),
        lambda op: lambda x: tidu.cond(x[1] > 0, op, np.negative, x),
        written_to,
    ],
)
def test_sharing_memory_changes_no_result_and_a_view_may_be_kept(program, shapes):
    kept = []
    op = tidu.Primitive("op", lambda x: kept.append(x[1:]) or x[::-1] + 1, same, copies=False)
    agree(program(op), np.arange(40_000.0), shapes=shapes)
    gc.collect()
    assert all(view.tobytes() for view in kept)


def test_a_shared_result_that_replaces_an_argument_reaches_the_caller():
    op, x = tidu.Primitive("op", np.negative, same, copies=False), LARGE.copy()
    tidu.jit(lambda x: np.copyto(x, op(x)))(x)
    assert_array_equal(x, -LARGE)


@pytest.mark.parametrize("shapes", [None, ["n"]])
@pytest.mark.parametrize(
    ("op", "remedy"), [(tidu.Primitive("op", np.gcd, same), "def_lowering"), (np.gcd, "outside the loop")]
)
def test_a_hot_call_from_a_loop_warns_once_at_the_users_line(op, remedy, shapes):
    compiled = tidu.jit(lambda x: tidu.fori_loop(0, 4000, lambda i, x: op(x, x + i), x), shapes=shapes)
    with warnings.catch_warnings(record=True, action="always") as caught:
        counts = [compiled(np.array([6, 4])).size and len(caught) for _ in range(6)]
    assert counts == [0, 0, 1, 1, 1, 1]
    assert remedy in str(caught[0].message) and caught[0].filename == __file__


def test_effects_and_calls_outside_loops_do_not_warn():
    op, effect = tidu.Primitive("op", np.negative, same), tidu.Primitive("effect", np.negative, same, effectful=True)
    branch = tidu.jit(lambda x: tidu.cond(x > 0, op, np.sin, x))
    with warnings.catch_warnings(action="error"):
        assert tidu.jit(lambda x: tidu.fori_loop(0, 10_001, lambda i, x: effect(x), x))(1.0) == -1
        assert sum(branch(1.0) for _ in range(10_001)) == -10_001


@pytest.mark.parametrize("dtype", "egG")
def test_half_and_extended_precision_are_passed_on_and_carried(dtype):
    x = np.linspace(0, 1, 37).astype(dtype) / 3
    agree(lambda x: (x, x, *[x + 1] * 2, tidu.fori_loop(0, 9, lambda i, pair: pair[::-1], (x, -x))), x)
