"""Under `jit` alone, a function's writes reach the caller's arrays, and are made in their own memory."""

import copy
import dataclasses
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tidu

N = 300
INDICES = np.array([7, -2, 7, 40])


def matrix(seed=0, n=N):
    return np.random.default_rng(seed).uniform(1, 2, (n, n))


def assert_like_numpy(function, *arguments, compiled=None):
    """Three calls in a row, since each of the first three may take another way in."""
    compiled, plain = compiled or tidu.jit(function), copy.deepcopy(arguments)
    for _ in range(3):
        got, expected = (compiled(*arguments), arguments), (function(*plain), plain)
        assert tidu.tree.structure(got) == tidu.tree.structure(expected)
        for a, b in zip(tidu.tree.leaves(got), tidu.tree.leaves(expected)):
            np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-12)
    return compiled


def bytes_used(compiled, *arguments):
    """By a call: NumPy's arrays, which include the results, and the temporaries of the plan."""
    temporaries = compiled.plan(*arguments).peak_bytes
    tracemalloc.start()
    try:
        compiled(*arguments)
        return tracemalloc.get_traced_memory()[1] + temporaries
    finally:
        tracemalloc.stop()


def slices(a, i):
    a[0] = 1
    a[5:9, ::2] = a[20:24, 1::2] * 2
    a[:, -1] += a[:, 0]


def index_arrays(a, i):
    a[i] = a[i + 1]
    a[i, i] *= 3
    np.add.at(a, i, 1)
    a[:, i] -= 1
    a[i, 1:] += 2
    a[1:, i] = 3


def old_entries_returned(a, i):
    row, entry = a[3].copy(), a[i[0], 2]
    a[3], a[i[0], 2] = 0, 5
    return row, entry, a[3, :5].sum()


def through_views(a, i):
    a[2][3:6] = 0
    a.reshape(-1)[1000:1003] = 4
    a.T[7] += 1
    a[1:-1, 1:-1][4, 5] = 9
    np.fill_diagonal(a, 2)


def whole(a, i):
    a *= 2
    a[a > 3.5] = 1


def scalar_loop(a, i):
    for k in range(1, N):
        a[k, k] += 0.5 * a[k - 1, k - 1]


def row_loop(a, i):
    for k in range(1, 100):
        a[k, 1:] = 0.5 * (a[k - 1, 1:] + a[k - 1, :-1])


def loop_with_products(a, i):
    for k in range(1, 50):
        a[k, :20] = np.linalg.solve(a[100:120, :20] + 40 * np.eye(20), a[k - 1, :20])


def loop_on_a_condition(a, i):
    k = i[0]
    while k < 200 and a[k, 0] > 0:
        a[k, 1] = k
        k += 3


def branch(a, i):
    if a[0, 0] > 0:
        a[i[0], :3] = 7


jitted_helper = tidu.jit(index_arrays)


def nested(a, i):
    jitted_helper(a, i)
    a[1] = 0


SMALL_WRITES = [
    *(slices, index_arrays, old_entries_returned, through_views, whole, branch, nested),
    *(scalar_loop, row_loop, loop_with_products, loop_on_a_condition),
]


@pytest.mark.parametrize("function", SMALL_WRITES)
def test_writes_reach_the_caller_and_nothing_is_copied_whole(function):
    a = matrix()
    compiled = assert_like_numpy(function, a, INDICES)
    assert bytes_used(compiled, a, INDICES) < a.nbytes / 8


def random_program(rng):
    """Some writes through chains of views of two arguments, with reads of them in between."""

    def view(array, depth):
        steps = []
        for _ in range(depth):
            index = tuple(
                [slice(None), slice(1, None), slice(None, None, -1), slice(1, -1, 2), n // 2][
                    rng.integers(4 + (axis > 0))
                ]
                for axis, n in enumerate(array.shape)
            )
            steps.append((index, tuple(rng.permutation(array[index].ndim).tolist())))
            array = array[index].transpose(steps[-1][1])
        return steps, array.shape

    plan = []
    for _ in range(4):
        steps, shape = view(np.empty((20, 18, 8)), rng.integers(3))
        axis = rng.integers(len(shape))
        where = [rng.integers(-shape[axis], shape[axis], 2), int(rng.integers(shape[axis])), slice(-2, None)]
        plan.append((rng.integers(2), steps, (slice(None),) * axis + (where[rng.integers(3)],), rng.integers(3)))

    def program(*arrays):
        seen = []
        for target, steps, index, kind in plan:
            part = arrays[target]
            for selection, axes in steps:
                part = part[selection].transpose(axes)
            seen.append(2 * part[index])
            if kind == 0:
                part[index] = np.flip(part[index]) + arrays[1 - target][1, 2, 3]
            elif kind == 1:
                part[index] -= np.sum(arrays[target][0]) / 100
            else:
                np.add.at(part, index, 1)
        return seen[::2]

    return program


@pytest.mark.parametrize("seed", range(12))
def test_random_writes_through_views_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    assert_like_numpy(random_program(rng), *rng.normal(size=(2, 20, 18, 8)))


def jacobi(a, b):
    for _ in range(30):
        b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        a[1:-1, 1:-1] = 0.25 * (b[:-2, 1:-1] + b[2:, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:])


def leapfrog(a, b):
    for _ in range(31):
        b[1:] = a[:-1] - 0.5 * b[1:]
        a, b = b, a


def seidel(a, b):
    for i in range(1, a.shape[0] - 1):
        a[i, 1:-1] += a[i - 1, 1:-1] + a[i + 1, 1:-1]
        for j in range(1, a.shape[1] - 1):
            a[i, j] = (a[i, j] + a[i, j - 1]) / 4


def forward_substitution(a, b):
    for i in range(a.shape[0]):
        b[0, i] = (b[1, i] - a[i, :i] @ b[0, :i]) / (40 * a[i, i])


def shortest_paths(a, b):
    for k in range(a.shape[0]):
        a[:] = np.minimum(a, np.add.outer(a[:, k], a[k, :]) / 3)


def products(a, b):
    a[:] = 0.01 * a @ b + 0.5 * a
    b += 0.01 * b.T


def exchange(a, b):
    kept = a.copy()
    a[...] = b
    b[...] = kept


def shift(a, b):
    a[1:] = a[:-1]
    b[::-1] = b


def old_array_still_needed(a, b):
    before = a.copy()
    a[0] = b[1]
    return before @ a, a.copy(), a[:2]


@pytest.mark.parametrize(
    "function",
    [jacobi, leapfrog, seidel, forward_substitution, shortest_paths, products, exchange, shift, old_array_still_needed],
)
def test_kernels_that_work_in_place_agree_with_numpy(function):
    assert_like_numpy(function, matrix(0, 40), matrix(1, 40))


LAYOUTS = {
    "rows of a larger array": lambda base: base[10:60].reshape(-1)[: 50 * 50].reshape(50, 50),
    "strided": lambda base: base[1:100:2, 49::-1],
    "Fortran": lambda base: base.reshape(-1)[: 50 * 50].reshape(50, 50).T,
    "byte-swapped": lambda base: base.view(base.dtype.newbyteorder())[:50, :50],
    "unaligned": lambda base: base.reshape(-1).view(np.uint8)[1 : 1 + 8 * 50 * 50].view(float).reshape(50, 50),
}


@pytest.mark.parametrize("backend", [None, tidu.Backend.REFERENCE])
def test_one_plan_writes_to_any_layout_and_to_nothing_around_it(backend):
    compiled = tidu.jit(index_arrays, backend=backend)
    for view in LAYOUTS.values():
        got, expected = matrix(), matrix()
        view(got)[...] = view(expected)[...] = matrix(1, 50)
        compiled(view(got), INDICES)
        index_arrays(view(expected), INDICES)
        assert got.tobytes() == expected.tobytes()
    assert compiled.cache_info().compiles == 1


def test_one_plan_writes_in_place_at_every_symbolic_size():
    def ends(x, y):
        x[0], x[-1] = x[-1], y.sum()
        y[:2] += x[1]

    compiled = tidu.jit(ends, shapes=["n", "m"])
    for n in 2, 7, 100_000:
        x = np.arange(float(n))
        assert_like_numpy(ends, x, np.ones(n % 5 + 2), compiled=compiled)
    assert bytes_used(compiled, x, np.ones(3)) < x.nbytes / 8
    assert "copy" not in [kernel.name for kernel in compiled.plan(x, x[:3]).kernels]
    assert compiled.cache_info().compiles == 1


def set_first(x, y):
    x[0] = y[-1] + 1
    return x


def test_a_written_argument_that_is_returned_is_the_callers_own_array():
    x = np.zeros(3)
    assert tidu.jit(set_first)(x, np.ones(2)) is x
    assert x.tolist() == [2, 0, 0]


def test_arrays_with_no_axes_or_no_entries_can_be_written_to():
    def bump(count, empty):
        count += 1
        empty[:] = 1

    assert_like_numpy(bump, np.array(4), np.zeros((0, 3)))


def test_parts_of_one_array_that_do_not_overlap_can_be_passed_together():
    compiled, x = tidu.jit(set_first), np.arange(8.0)
    compiled(x[:4], x[4:])
    compiled(x[1::2], x[::2])
    assert x.tolist() == [8, 7, 2, 3, 4, 5, 6, 7]


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: (x[:4], x[:4]), "overlaps another"),
        (lambda x: (x[:4], x[3:7]), "overlaps another"),
        (lambda x: (x[:4], x[3:7].view(Subclass)), "overlaps another"),
        (lambda x: (np.broadcast_to(x[:4], 4), x[4:]), "read-only"),
        (lambda x: (np.lib.stride_tricks.as_strided(x, (4,), (0,)), x[4:]), "share memory"),
    ],
)
def test_an_argument_that_cannot_be_written_safely_is_refused_at_every_call(arguments, message):
    compiled, x = tidu.jit(set_first), np.arange(8.0)
    for _ in range(3):
        compiled(np.zeros(4), np.zeros(4))
        with pytest.raises(tidu.TraceError, match=message):
            compiled(*arguments(x))
    assert x.tolist() == list(range(8))


def test_an_argument_that_is_also_closed_over_is_refused():
    x = np.arange(4.0)
    compiled = tidu.jit(lambda y: set_first(y, x))
    assert compiled(np.zeros(4))[0] == 4
    with pytest.raises(tidu.TraceError, match="closes over"):
        compiled(x)
    assert x.tolist() == [0, 1, 2, 3]


def test_planning_and_profiling_leave_the_arguments_alone():
    a = matrix()
    tidu.jit(slices).plan(a, INDICES).profile(a, INDICES)
    np.testing.assert_array_equal(a, matrix())


def after_an_assertion(a, b, i):
    a[0, 0] = 5
    assert b.sum() < 0
    a[1, 1] = 6


def after_a_bad_read(a, b, i):
    entries = b[i * 100]
    a[0] = 5
    return np.exp(entries).sum()


def after_a_bad_write(a, b, i):
    b[i[0] * 100] = 1
    a[0] = 5


def outside_a_slice(a, b, i):
    a[:40, 1:][i[-1:]] = 5


def from_a_bad_read(a, b, i):
    a[:4] = b[i * 2]


def after_a_singular_matrix(a, b, i):
    inverse = np.linalg.inv(0 * b)
    a[0, 0] = 5
    return inverse


def by_a_factorisation_that_fails(a, b, i):
    a[:] = np.linalg.cholesky(-b)


def from_a_draft(a, b, i):
    draft = a.copy()
    draft[0] = 5
    assert b.sum() < 0
    a[:] = draft


def in_a_loop(a, b, i):
    for k in range(50):
        assert k < i[-1]
        a[k] = 2 * b[k]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        *[(each, AssertionError) for each in (after_an_assertion, from_a_draft, in_a_loop)],
        *[(each, IndexError) for each in (after_a_bad_read, after_a_bad_write, outside_a_slice, from_a_bad_read)],
        *[(each, np.linalg.LinAlgError) for each in (after_a_singular_matrix, by_a_factorisation_that_fails)],
    ],
)
def test_a_call_that_fails_makes_no_write_that_numpy_would_not(function, error):
    got, expected = matrix(0, 50), matrix(0, 50)
    for call, a in (tidu.jit(function), got), (function, expected):
        with pytest.raises(error):
            call(a, matrix(1, 50), INDICES)
    assert np.all((got == expected) | (got == matrix(0, 50)))


def test_threads_write_to_their_own_parts_of_one_array():
    def count(row, i):
        np.add.at(row, i, 1)

    compiled, counts = tidu.jit(count), np.zeros((4, 50))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: [compiled(row, INDICES) for _ in range(100)], counts))
    np.testing.assert_array_equal(counts, 4 * [100 * np.bincount(INDICES % 50, minlength=50)])


@tidu.tree.register_dataclass
@dataclasses.dataclass
class State:
    field: np.ndarray
    time: float


def test_assignments_into_dicts_lists_and_dataclasses_are_carried_out():
    def step(table, items, state):
        table["w"][0] += 1
        table["total"] = table["w"].sum()
        items[0], items[1] = items[1], 2 * items[0]
        items[0][1] = 7
        state.field[2] = state.time
        state.time += 0.5

    weights = np.ones(3)
    table = {"w": weights}
    assert_like_numpy(step, table, [np.zeros(3), np.ones(3)], State(np.zeros(3), 1.0))
    assert table["w"] is weights


@pytest.mark.parametrize("transform", [tidu.grad, tidu.vmap])
def test_under_other_transforms_an_argument_stays_read_only(transform):
    def scale(x):
        x[0] *= 2
        return x.sum()

    x = np.ones((2, 2))
    for function in (transform(tidu.jit(scale)), tidu.jit(transform(scale))):
        with pytest.raises(tidu.TraceError, match="read-only"):
            function(x)
    np.testing.assert_array_equal(x, 1)
