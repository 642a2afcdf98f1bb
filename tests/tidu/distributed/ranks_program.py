"""Run by every rank of a job. Each check compares this rank's share with what one process computes."""

import functools
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tidu
from tidu import distributed

CHECKS = []
reference_jit = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)


def check(function):
    CHECKS.append(function)
    return function


def agree(local, whole, rows, rank):
    """`local` runs on each rank's row, and `whole` gives the sum of all ranks' results from all the rows."""
    expected = tidu.grad(whole)(rows)[rank]
    warm = reference_jit(local)
    warm(rows[rank])
    for gradient in (tidu.grad(local), tidu.jit(tidu.grad(local)), tidu.grad(warm)):
        assert_allclose(gradient(rows[rank]), expected, atol=1e-12)
    direction = np.cos(rows)
    slope = tidu.jvp(local, (rows[rank],), (direction[rank],))[1]
    assert_allclose(distributed.all_reduce(slope), tidu.jvp(whole, (rows,), (direction,))[1], atol=1e-12)
    curvature = tidu.hvp(local, (rows[rank],), (direction[rank],))
    assert_allclose(curvature, tidu.hvp(whole, (rows,), (direction,))[rank], atol=1e-12)


@check
def each_collective_has_the_derivatives_of_the_global_function(comm, rows):
    rank, size = comm.rank, comm.size
    weights = np.arange(1.0, size + 1)
    pairs = [
        (distributed.all_reduce, lambda xs, r: xs.sum(0)),
        (distributed.all_gather, lambda xs, r: xs),
        (lambda x: distributed.reduce_scatter(weights[:, None] * x), lambda xs, r: weights[r] * xs.sum(0)),
        (lambda x: distributed.broadcast(x, root=1), lambda xs, r: xs[1]),
        (distributed.shift, lambda xs, r: xs[r - 1]),
        (lambda x: distributed.shift(x, -1, False), lambda xs, r: xs[r + 1] if r + 1 < size else np.zeros(4)),
    ]
    for collective, meaning in pairs:
        assert_allclose(collective(rows[rank]), meaning(rows, rank))
        batch = tidu.vmap(collective)(np.stack([rows[rank], 2 * rows[rank]]))
        assert_allclose(batch, [meaning(rows, rank), meaning(2 * rows, rank)])
        agree(
            lambda x, f=collective: weights[rank] * np.sum(np.sin(f(x))),
            lambda xs, f=meaning: sum(weights[r] * np.sum(np.sin(f(xs, r))) for r in range(size)),
            rows,
            rank,
        )


@check
def a_rank_takes_part_in_the_backward_pass_when_it_ignores_the_result(comm, rows):
    def local(x):
        total = distributed.all_reduce(x**2)
        return np.sum(np.sin(total)) if comm.rank == 0 else 0.0

    agree(local, lambda xs: np.sum(np.sin(np.sum(xs**2, axis=0))), rows, comm.rank)


@check
def a_rank_takes_part_when_its_operand_is_a_constant(comm, rows):
    def local(x):
        return np.sum(np.sin(distributed.broadcast(x**2 if comm.rank == 0 else np.zeros(4))) * x)

    agree(local, lambda xs: np.sum(np.sin(xs[0] ** 2) * xs), rows, comm.rank)


@check
def equal_and_unused_collectives_all_run(comm, rows):
    def local(x):
        first = distributed.all_reduce(x)
        second = distributed.all_reduce(x if comm.rank == 0 else 2 * x)
        return first if comm.rank == 0 else second

    expected = rows.sum(0) if comm.rank == 0 else 2 * rows.sum(0) - rows[0]
    assert_allclose(tidu.jit(local)(rows[comm.rank]), expected)


@check
def a_decomposed_stencil_has_the_gradient_of_the_whole(comm, rows):
    def diffused(u, left, right):
        padded = np.concatenate([left, u, right])
        return u + 0.1 * np.tanh(padded[2:] - 2 * u + padded[:-2])

    def step(u, _):
        return diffused(u, distributed.shift(u[-1:], 1, False), distributed.shift(u[:1], -1, False)), None

    def whole(xs):
        u = xs.ravel()
        for _ in range(5):
            u = diffused(u, np.zeros(1), np.zeros(1))
        return np.sum(u**2)

    agree(lambda u: np.sum(tidu.scan(step, u, None, length=5)[0] ** 2), whole, rows, comm.rank)


@check
def a_custom_rule_may_communicate(comm, rows):
    copy = tidu.custom_vjp(lambda x: x)
    copy.defvjp(lambda x: (x, None), lambda _, g: (distributed.all_reduce(g),))
    total = tidu.custom_vjp(lambda x: distributed.all_reduce(x))
    total.defvjp(lambda x: (total(x), None), lambda _, g: (g,))
    gradient = tidu.grad(lambda w: total(np.sum(copy(w) * rows[comm.rank])))
    for function in (gradient, tidu.jit(gradient)):
        assert_allclose(function(np.ones(4)), rows.sum(0))


@check
def training_on_uneven_shards_equals_training_in_one_process(comm, rows):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(11, 3)), random.normal(size=11)
    mine = slice(*[0, 8, 11, 11][comm.rank : comm.rank + 2])
    for reduction, reduce in [("sum", np.sum), ("mean", np.mean)]:

        def loss(p, x, y, reduce=reduce):
            return reduce((np.tanh(x @ p["w"]) + p["b"] - y) ** 2)

        step = distributed.data_parallel(loss, reduction)
        start = {"w": np.zeros(3), "b": np.float32(0.5)}
        assert [node.operation.effectful for node in tidu.make_graph(step)(start, x, y).nodes].count(True) == 1
        for function in (step, tidu.jit(step)):
            together = alone = start
            for _ in range(3):
                with np.errstate(invalid="ignore"):
                    value, gradient = function(together, x[mine], y[mine])
                expected, slope = tidu.value_and_grad(loss)(alone, x, y)
                together = tidu.tree.map(lambda p, g: p - 0.01 * g, together, gradient)
                alone = tidu.tree.map(lambda p, g: p - 0.01 * g, alone, slope)
                assert_allclose(value, expected, rtol=1e-6)
            assert_allclose(together["w"], alone["w"], rtol=1e-6)
            assert gradient["b"].dtype == np.float32


@check
def other_communicators_dtypes_and_trees_work(comm, rows):
    half = comm.Split(comm.rank % 2)
    assert distributed.all_reduce(comm.rank, half) == sum(range(comm.rank % 2, comm.size, 2))
    totals = distributed.all_reduce({"half": np.ones(2, np.float16), "complex": 1j, "empty": np.ones((0, 2))})
    assert (totals["half"].dtype, totals["half"][0], totals["complex"]) == (np.float16, comm.size, comm.size * 1j)
    assert distributed.all_gather(comm.rank == 0).tolist() == [rank == 0 for rank in range(comm.size)]
    assert_allclose(distributed.all_reduce(rows.T), comm.size * rows.T)


@check
def a_mean_in_half_precision_does_not_overflow(comm, rows):
    step = distributed.data_parallel(lambda w, x: w * np.mean(x), "mean")
    for function in (step, tidu.jit(step)):
        value, gradient = function(np.float16(2), np.full(70_000, 100 + 2 * comm.rank, np.float16))
        assert (value, gradient, gradient.dtype) == (2 * (99 + comm.size), 99 + comm.size, np.float16)


@check
def every_rank_is_told_when_the_calls_differ(comm, rows):
    is_last = comm.rank == comm.size - 1
    calls = {
        "int64": lambda: distributed.all_reduce(0 if is_last else 1.5),
        "float32": lambda: tidu.jit(distributed.all_gather)(np.ones(2, np.float32 if is_last else float)),
        "float64[3]": lambda: distributed.shift(np.ones(3 if is_last else 2)),
        "root=1": lambda: distributed.broadcast(1.0, root=int(is_last)),
        "all_gather": lambda: (distributed.all_gather if is_last else distributed.all_reduce)(1.0),
    }
    for difference, call in calls.items():
        with pytest.raises(tidu.ShapeError, match=f"rank {comm.size - 1} calls .*{re.escape(difference)}"):
            call()


def exit_on_the_last_rank(comm, how):
    if how == "exit from a part":
        comm = comm.Dup()
    if how != "exit at once":
        distributed.all_reduce(1.0, comm)
    if comm.rank == comm.size - 1:
        sys.exit(3 if how == "exit at once" else 0)
    distributed.all_reduce(1.0, comm)


def fail_on_the_last_rank(comm):
    def loss(w):
        if comm.rank == comm.size - 1:
            raise ValueError("this shard is corrupt")
        return w * w

    distributed.data_parallel(loss)(1.0)


if __name__ == "__main__":
    if sys.argv[1:] == ["fail at once"]:
        raise ValueError("this shard is corrupt")
    from mpi4py.MPI import COMM_WORLD, Finalize

    if sys.argv[1:] == ["fail"]:
        fail_on_the_last_rank(COMM_WORLD)
    if sys.argv[1:] and sys.argv[1].startswith("exit"):
        exit_on_the_last_rank(COMM_WORLD, sys.argv[1])
    for function in CHECKS:
        function(COMM_WORLD, np.random.default_rng(0).normal(size=(COMM_WORLD.size, 4)))
        COMM_WORLD.Barrier()
        if COMM_WORLD.rank == 0:
            print("passed", function.__name__, flush=True)
    if COMM_WORLD.rank == 1:  # the others leave it to their exit
        Finalize()
