import gc
import math
import random
import weakref

import numpy as np
import pytest

from tests.tidu._backends.cpu.runtime.programs import (
    accumulate,
    array,
    build,
    double_plus_one,
    fail_if_equal,
    i,
    j,
    m,
    n,
    store,
    twice_in_parallel,
)
from tidu._backends.cpu.program import (
    Copy,
    For,
    HostCall,
    KernelCall,
    Let,
    Parallel,
    Read,
    Region,
    Switch,
    Timed,
    While,
)
from tidu._backends.cpu.runtime import recycling
from tidu._backends.memory import Address, Array, Buffer
from tidu_rules.errors import RuleError, ShapeError
from tidu_rules.sizes import Size, substitute
from tidu_rules.types import ArrayType

INT64 = np.dtype(np.int64)


def total_of(steps_for, *arguments, threads=1):
    """Runs the steps that `steps_for(add)` gives, where `add(x)` is a step that adds to the total."""
    out = array((), np.int64)
    steps = [
        KernelCall(store, (Address(out[0]), 0)),
        *steps_for(lambda x: KernelCall(accumulate, (Address(out[0]), x))),
    ]
    return build(arguments, [out], steps, threads)


@pytest.mark.parametrize("bounds", [(0, 5, 1), (3, 100, 7), (4, 4, 1), (5, 2, 1), (-3, 3, 2), (0, 1000, 1)])
def test_for_follows_range(bounds):
    assert total_of(lambda add: [For("i", *bounds, (add(i * i + 1),))]).run() == [
        sum(k * k + 1 for k in range(*bounds))
    ]


@pytest.mark.parametrize("seed", range(12))
def test_polynomials_have_their_values_in_nested_loops(seed):
    rng = random.Random(seed)
    dims = [
        sum(math.prod(rng.choices([i, j, m, n], k=rng.randrange(4)), start=rng.randint(-9, 9)) for _ in range(terms))
        for terms in (1, 2, 3, 6)
    ]

    def steps(add):
        inner = Parallel("j", i, tuple(map(add, dims))) if seed % 2 else For("j", 0, i, 1, tuple(map(add, dims)))
        return [For("i", 1, n, 1, (inner,))]

    values = [{"i": a, "j": b, "m": 3, "n": 6} for a in range(1, 6) for b in range(a)]
    expected = sum(substitute(dim, value) for dim in dims for value in values)
    assert total_of(steps, array((m, n)), threads=2).run(np.zeros((3, 6))) == [expected]


def test_let_has_five_operations():
    def steps(add):
        lets = [Let(op, i + 20, op, 7) for op in ("+", "min", "max", "//", "%")]
        return [For("i", 3, 4, 1, (*lets, *(add(100**k * Size.named(let.register)) for k, let in enumerate(lets))))]

    assert total_of(steps).run() == [2_03_23_07_30]


def test_a_word_may_use_all_64_bits():
    assert total_of(lambda add: [add(2**64 - 2)]).run() == [-2]


@pytest.mark.parametrize("value", [np.True_, np.int8(-5), np.int16(-300), np.int32(70_000), np.int64(-(2**40))])
def test_read_extends_the_sign(value):
    x = array((), value.dtype)
    assert total_of(lambda add: [Read("i", Address(x[0]), value.dtype), add(i)], x).run(value) == [value]


@pytest.mark.parametrize("index, expected", [(-4, 1), (0, 1), (1, 0), (2, 3), (9, 3)])
def test_switch_clamps_its_index(index, expected):
    x = array((), np.int64)

    def steps(add):
        return [Read("i", Address(x[0]), INT64), Switch(i * i * i, ((add(1),), (), (add(3),)))]

    assert total_of(steps, x).run(index) == [expected]


@pytest.mark.parametrize("start", [0, -1, -100])
def test_while_runs_until_its_register_is_zero(start):
    def steps(add):
        return [Let("i", start - 1), While((Let("i", i + 1),), "i", (add(i),))]

    assert total_of(steps).run() == [sum(range(start, 0))]


def test_constants_and_empty_buffers_are_copied():
    y, empty, constant = array((3,)), array((0, 2)), Buffer(24)
    steps = [Copy(Address(y[0]), Address(constant), 24), Copy(Address(empty[0]), Address(Buffer(0)), 0)]
    results = build([], [y, empty], steps, constants=[(constant, np.arange(6.0)[::2])]).run()
    assert results[0].tolist() == [0, 2, 4] and results[1].shape == (0, 2)


def test_any_layout_gives_the_same_answer():
    x, y = array((3, 4)), array((3, 4))
    executable = build([x], [y], [KernelCall(double_plus_one, (Address(y[0]), Address(x[0]), 12))])
    plain = np.arange(12.0).reshape(3, 4)
    unaligned = np.frombuffer(b"." + plain.tobytes(), offset=1).reshape(3, 4)
    for given in plain, np.asfortranarray(plain), plain.astype(">f8"), unaligned, np.repeat(plain, 2, 1)[:, ::2]:
        (result,) = executable.run(given)
        assert (result == 2 * plain + 1).all() and result.flags.writeable and result.flags.owndata


@pytest.mark.parametrize(
    "shapes, message",
    [
        ([(3,), (7,)], r"float64\[2\*n\] with n = 3, and it is float64\[7\]"),
        ([(3, 1), (6,)], r"array 0"),
        ([(1,), (2,)], "at least 2"),
        ([(3,)], "takes 2"),
    ],
)
def test_arguments_that_break_the_declaration_are_refused(shapes, message):
    with pytest.raises(ShapeError, match=message):
        build([array((n,)), array((2 * n,))], [], [], lower_bounds={"n": 2}).run(*map(np.zeros, shapes))


def test_another_dtype_is_refused():
    for value in np.float32(1), 1.5:
        with pytest.raises(ShapeError, match="int64"):
            build([array((), np.int64)], [], []).run(value)


@pytest.mark.parametrize("loop", [lambda body: For("i", 0, 50, 1, body), lambda body: Parallel("i", 50, body)])
def test_a_failing_kernel_raises_its_error_and_leaves_the_plan_usable(loop):
    step = KernelCall(fail_if_equal, (i, n), lambda: IndexError("out of range"))
    executable = total_of(lambda add: [loop((step, add(1)))], array((n,)), threads=2)
    with pytest.raises(IndexError, match="out of range"):
        executable.run(np.zeros(40))
    assert executable.run(np.zeros(50)) == [50]


@pytest.mark.parametrize("private", [False, True])
def test_a_region_allocates_by_a_size_that_is_read(private):
    x, tape = array((), np.int64), Buffer(8 * m, private)

    def steps(add):
        fill = For("i", 0, m, 1, (KernelCall(store, (Address(tape, 8 * i), i)),))
        drain = For("i", 0, m, 1, (Read("j", Address(tape, 8 * i), INT64), add(j)))
        body = (Parallel("part", 3, (fill, drain)),) if private else (fill, drain)
        return [Read("m", Address(x[0]), INT64), Region(body)]

    executable = total_of(steps, x, threads=2)
    for count in 2**55, 2**61 + 1:
        with pytest.raises(MemoryError):
            executable.run(count)
    for count in 0, 1000, 10:
        assert executable.run(count) == [sum(range(count)) * (3 if private else 1)]


def test_an_arena_whose_size_overflows_is_a_memory_error():
    executable = build([array((0, n))], [], [KernelCall(store, (Address(Buffer(8 * n * n + 8)), 0))])
    with pytest.raises(MemoryError):
        executable.run(np.zeros((0, 2**32)))


def host_program(function):
    x, y, kept = array((n,)), array((2, n)), Address(Buffer(8 * n))
    reversed_twice = Array(Address(kept.buffer, 8 * n - 8), y[1], (0, -1))
    first_row = Array(Address(y[0]), x[1], (1,))
    steps = [
        KernelCall(double_plus_one, (kept, Address(x[0]), n)),
        HostCall(function, (reversed_twice,), (first_row,)),
        Copy(Address(y[0], 8 * n), kept, 8 * n),
    ]
    return build([x], [y], steps, nanoseconds=np.inf)


def test_a_host_call_sees_strided_arrays_and_registers():
    seen = []

    def function(arrays, registers):
        seen.extend(arrays)
        return [arrays[0].sum(0) * registers["n"]]

    executable = host_program(function)
    assert executable.run(np.arange(3.0))[0].tolist() == [[30, 18, 6], [1, 3, 5]]
    executable.run(np.zeros(3))
    assert seen[0].tolist() == [[5, 3, 1]] * 2 and not seen[0].flags.writeable


def test_a_host_call_may_enter_its_own_executable():
    def function(arrays, registers):
        return [executable.run(arrays[0][0])[0][0] if arrays[0].max() < 20 else arrays[0][0]]

    executable = host_program(function)
    assert executable.run(np.ones(1))[0].tolist() == [[31], [3]]


def test_a_host_calls_exception_reaches_the_caller_unchanged():
    error = KeyError("mine")

    def function(arrays, registers):
        raise error

    with pytest.raises(KeyError) as caught:
        host_program(function).run(np.ones(1))
    assert caught.value is error


@pytest.mark.parametrize("results", [[], [np.zeros(1)], [np.zeros(3, np.float32)]])
def test_a_host_calls_results_are_checked(results):
    with pytest.raises(RuleError, match="expected"):
        host_program(lambda arrays, registers: results).run(np.ones(3))


def test_a_profile_counts_only_the_labels_that_ran():
    executable = total_of(
        lambda add: [Timed(4, (For("i", 0, 9999, 1, (add(1),)),)), For("i", 0, 0, 1, (Timed(7, ()),))]
    )
    seconds = executable.profile()
    assert seconds.keys() == {4, 7} and seconds[4] > 0 == seconds[7]
    assert executable.run() == [9999]


def test_a_long_program_runs_in_a_small_arena():
    links = [Address(Buffer(8)) for _ in range(20_000)]
    out = array((), np.int64)
    copies = [Copy(target, source, 8) for source, target in zip(links, [*links[1:], Address(out[0])])]
    executable = build([], [out], [KernelCall(store, (links[0], 42)), *copies])
    assert executable.run() == [42] and executable.peak_bytes == 128


def test_the_arena_is_reused_and_goes_with_its_executable():
    executable = twice_in_parallel(2)
    for size in 10, 1000, 0, 5:
        assert (executable.run(np.ones(size))[0] == 7).all()
    (frame,) = map(weakref.ref, executable._machine.idle)
    del executable
    assert frame() is None


def test_a_large_result_reuses_the_memory_of_a_dead_one_only():
    gc.collect()
    executable, x = twice_in_parallel(1), np.ones(100_000)
    recycler = recycling.recycler(executable.target)
    (first,), (second,) = executable.run(x), executable.run(x)
    address = first.ctypes.data
    assert second.ctypes.data != address
    del first
    assert recycler.kept_bytes >= x.nbytes and executable.run(x)[0].ctypes.data == address
    second.resize(200_000, refcheck=False)
    assert second.sum() == 700_000 and np._core.multiarray.get_handler_name() == "default_allocator"
    del executable
    assert recycler.kept_bytes == 0


def test_the_recycler_keeps_a_bounded_amount():
    recycler = recycling.recycler(twice_in_parallel(1).target)
    for nbytes in [recycling.MOST_BYTES // 3] * 2 + [recycling.LEAST_BYTES]:
        arrays = [recycler.empty(ArrayType((nbytes + k,), np.uint8)) for k in range(5)]
        del arrays
        assert 0 < recycler.kept_bytes <= recycling.MOST_BYTES
    for k in range(2 * recycling.MOST_BLOCKS):
        recycler.empty(ArrayType((recycling.LEAST_BYTES + 100 + k,), np.uint8))
    assert recycler.kept_bytes < 2 * recycling.MOST_BLOCKS * recycling.LEAST_BYTES
    recycler.drop_blocks()
