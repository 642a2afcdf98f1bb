import itertools
import random

import numpy as np
import pytest

from tests.tidu._backends.cpu.runtime.programs import array, build, i, n, store
from tidu._backends.cpu.program import For, KernelCall, Parallel, Program, Region, While
from tidu._backends.cpu.runtime.liveness import analyse
from tidu._backends.memory import Address, Buffer
from tidu._backends.offsets import Interval, assign_cells, assign_offsets


def touch(*buffers):
    return KernelCall(store, (*map(Address, buffers), 0))


def overlap(a, b):
    return a.first <= b.last and b.first <= a.last


def lifetimes(*steps):
    return analyse(Program((), (), (), steps)).temporaries


@pytest.mark.parametrize("count", [0, 1, 30, 400])
def test_blocks_that_are_in_use_together_share_no_memory(count):
    rng = random.Random(count)
    starts = [rng.randrange(100) for _ in range(count)]
    intervals = [Interval(t, t + rng.randrange(12), 64 * rng.randrange(20)) for t in starts]
    (offsets, total), cells = assign_offsets(intervals), assign_cells(intervals)
    for (a, p, c), (b, q, d) in itertools.combinations(zip(intervals, offsets, cells), 2):
        if overlap(a, b):
            assert c != d
            assert p + a.size <= q or q + b.size <= p or not a.size or not b.size
    assert all(p % 64 == 0 and p + a.size <= total for a, p in zip(intervals, offsets))
    assert total <= 1.5 * max(sum(a.size for a in intervals if a.first <= t <= a.last) for t in range(100))


@pytest.mark.parametrize("loop", [lambda *body: For("i", 0, 3, 1, body), lambda *body: While(body[:1], "i", body[1:])])
def test_a_buffer_that_crosses_a_loops_edge_lives_through_the_loop(loop):
    before, after, early, late = (Buffer(8) for _ in range(4))
    live = lifetimes(touch(before), loop(touch(early), touch(before, after), touch(late)), touch(after))
    assert overlap(live[before], live[late]) and overlap(live[after], live[early])
    assert not overlap(live[early], live[late])


def test_all_that_a_parallel_mentions_lives_through_it():
    a, b, c = Buffer(8), Buffer(8), Buffer(8)
    live = lifetimes(Parallel("i", 2, (touch(a), touch(b))), touch(c))
    assert overlap(live[a], live[b]) and not overlap(live[b], live[c])


def test_a_buffer_belongs_to_the_innermost_region_that_holds_all_its_mentions():
    a, b, c = Buffer(8), Buffer(8), Buffer(8)
    inner = Region((touch(a, b, c),))
    outer = Region((inner, touch(b)))
    live = lifetimes(outer, touch(c))
    assert [live[x].region for x in (a, b, c)] == [inner, outer, None]


@pytest.mark.parametrize("nbytes", [8000, 8 * n])
def test_a_chain_needs_room_for_two_links(nbytes):
    links = [Buffer(nbytes) for _ in range(50)]
    steps = [touch(a, b) for a, b in itertools.pairwise(links)]
    assert 16_000 <= build([array((n,))], [], steps, typical_sizes={"n": 1000}).peak_bytes < 17_000


def test_peak_bytes_counts_a_private_buffer_once_for_each_thread():
    assert build([], [], [touch(Buffer(640, private=True))], threads=3).peak_bytes == 3 * 640


@pytest.mark.parametrize("size", [0, 1, 512, 1001])
def test_buffers_are_aligned_apart_and_staggered(size):
    out = array((6,), np.int64)
    sizes = [3, 8192, 8192, 8 * n, n * n + 1, n]
    addresses = [Address(Buffer(nbytes, private=k == 5)) for k, nbytes in enumerate(sizes)]
    steps = [KernelCall(store, (Address(out[0], 8 * k), a, *addresses)) for k, a in enumerate(addresses)]
    (starts,) = build([array((n,))], [out], steps).run(np.zeros(size))
    spans = sorted(zip(starts, starts + np.array([3, 8192, 8192, 8 * size, size * size + 1, size])))
    assert not (starts % 64).any() and (starts[1] - starts[2]) % 4096
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))


def test_a_buffer_whose_size_changes_during_the_run_needs_a_region():
    with pytest.raises(ValueError, match="Region"):
        build([], [], [For("i", 0, 3, 1, (touch(Buffer(8 * i)),))])


def test_a_parallel_may_not_hold_another():
    with pytest.raises(ValueError, match="may not hold a Parallel"):
        lifetimes(Parallel("i", 2, (For("j", 0, 1, 1, (Parallel("k", 2, ()),)),)))
