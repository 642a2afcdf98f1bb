import gc
import pickle
import sys
import tracemalloc
import types
import weakref
from collections import namedtuple

import numpy as np
import pytest

from tests.tidu._backends.cpu.runtime.programs import array, build, fail_if_equal, m, n, twice_in_parallel
from tidu._backends.cpu.program import Copy, HostCall, KernelCall
from tidu._backends.memory import Address
from tidu._backends.templates import Kind, Leaf, Static

TOKEN = object()


def refuse(*arguments, **keywords):
    return "refused", arguments, keywords


def identity(*types, **options):
    given, made = [array(*type) for type in types], [array(*type) for type in types]
    steps = [Copy(Address(y), Address(x), type.nbytes) for (x, type), (y, _) in zip(given, made)]
    return build(given, made, steps, **options)


def nested_entry():
    executable = identity(((2, 3),), ((), np.complex128), ((),), ((), np.int64), ((), np.bool_))
    tree = {"w": [Leaf(0), None], 1000: (Leaf(1, Kind.SCALAR), Static(TOKEN))}
    arguments = tree, Leaf(2, Kind.FLOAT), Leaf(3, Kind.INT), Leaf(4, Kind.BOOL)
    result = [Leaf(0), {"z": Leaf(1, Kind.SCALAR), "a": (Leaf(2), None, Static(TOKEN))}]
    return executable.entry(arguments, (result, Leaf(3, Kind.SCALAR), Leaf(4, Kind.SCALAR), ()), refuse)


def good(w=None):
    w = np.arange(6.0).reshape(2, 3) if w is None else w
    return [{"w": [w, None], int("1000"): (np.complex128(1 + 2j), TOKEN)}, 2.5, -7, True]


def test_an_entry_is_a_builtin_that_takes_and_gives_trees():
    entry = nested_entry()
    (w, rest), count, flag, nothing = entry(*good())
    assert type(entry) is types.BuiltinFunctionType
    assert w.tolist() == [[0, 1, 2], [3, 4, 5]] and w.flags.owndata and w.flags.writeable
    assert repr(rest) == repr({"z": np.complex128(1 + 2j), "a": (np.array(2.5), None, TOKEN)})
    assert repr((count, flag, nothing)) == repr((np.int64(-7), np.True_, ()))


def test_an_equal_dtype_need_not_be_the_same_object():
    assert nested_entry()(*good(pickle.loads(pickle.dumps(np.ones((2, 3))))))[1] == -7


def changed(position, value):
    return [value if k == position else old for k, old in enumerate(good())]


ONES, TREE = np.ones((2, 3)), good()[0]
MISMATCHES = {
    "shape": good(np.ones((3, 2))),
    "rank": good(np.ones((2, 3, 1))),
    "dtype": good(ONES.astype(np.int64)),
    "byte order": good(ONES.astype(">f8")),
    "strides": good(np.asfortranarray(ONES)),
    "alignment": good(np.frombuffer(bytes(49), offset=1).reshape(2, 3)),
    "subclass": good(np.ma.array(ONES)),
    "list for array": good(ONES.tolist()),
    "tuple for list": changed(0, TREE | {"w": (ONES, None)}),
    "length": changed(0, TREE | {"w": [ONES]}),
    "none": changed(0, TREE | {"w": [ONES, 0]}),
    "static": changed(0, TREE | {1000: (np.complex128(1), object())}),
    "scalar": changed(0, TREE | {1000: (np.complex64(1), TOKEN)}),
    "named tuple": changed(0, TREE | {1000: namedtuple("Pair", "a b")(*TREE[1000])}),
    "extra key": changed(0, TREE | {"b": 1}),
    "other key": changed(0, {"v": TREE["w"], 1000: TREE[1000]}),
    "type of key": changed(0, {"w": TREE["w"], 1000.0: TREE[1000]}),
    "order of keys": changed(0, dict(reversed(TREE.items()))),
    "NumPy for Python": changed(1, np.float64(1)),
    "huge integer": changed(2, 2**63),
    "bool for int": changed(2, True),
    "int for bool": changed(3, 1),
    "count": good()[:3],
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_any_mismatch_goes_to_the_fallback(name):
    verdict, arguments, _ = nested_entry()(*MISMATCHES[name])
    assert verdict == "refused" and list(map(id, arguments)) == list(map(id, MISMATCHES[name]))


def test_keywords_go_to_the_fallback():
    assert nested_entry()(*good(), scale=2)[2] == {"scale": 2}


def test_named_sizes_are_bound_and_checked():
    executable = identity(((n, m),), ((2 * n + m, n),), lower_bounds={"n": 2})
    entry = executable.entry((Leaf(0), Leaf(1)), [Leaf(1), Leaf(0)], refuse)
    for rows, columns in (2, 0), (3, 4), (200, 100):
        x, y = np.ones((rows, columns)), np.arange(float((2 * rows + columns) * rows)).reshape(-1, rows)
        assert all(map(np.array_equal, entry(x, y), [y, x]))
    for shapes in [(1, 1), (3, 1)], [(2, 1), (4, 2)], [(2, 1), (6, 2)], [(2, 1), (5, 3)]:
        assert entry(*map(np.ones, shapes))[0] == "refused"


def test_entries_chain():
    entry = refuse
    for size in 1, 2, 3:
        entry = identity(((size,),)).entry((Leaf(0),), (Static(size), Leaf(0)), entry)
    assert [entry(np.ones(size))[0] for size in (1, 2, 3, 4)] == [1, 2, 3, "refused"]


def test_a_number_that_would_need_converting_is_left_to_the_fallback():
    assert identity(((), np.float32)).entry((Leaf(0, Kind.FLOAT),), Leaf(0), refuse)(1.0)[0] == "refused"


def test_templates_must_cover_the_arguments():
    with pytest.raises(ValueError, match="once"):
        identity(((1,),), ((1,),)).entry((Leaf(0), Leaf(0)), None, refuse)


def test_a_result_that_cannot_be_allocated_is_a_memory_error():
    entry = build([array((0, n))], [array((n,))], []).entry((Leaf(0),), Leaf(0), refuse)
    with pytest.raises(MemoryError):
        entry(np.zeros((0, 2**55)))
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_an_argument_outlives_its_removal_from_a_list_during_the_call():
    x, y, holder = array((1000,)), array((1000,)), [np.ones(1000)]
    argument, alive = weakref.ref(holder[0]), []

    def remove(arrays, registers):
        holder.clear()
        alive.append(argument() is not None)
        return []

    executable = build([x], [y], [HostCall(remove, (), ()), Copy(Address(y[0]), Address(x[0]), 8000)])
    assert executable.entry(([Leaf(0)],), Leaf(0), refuse)(holder).sum() == 1000
    assert alive == [True] and argument() is None


def test_an_entry_keeps_its_plan_alive_and_can_be_collected_in_a_cycle():
    class Function:
        def __init__(self):
            self.entry = twice_in_parallel(2).entry((Leaf(0),), Leaf(0), self.__init__)

    function = Function()
    gc.collect()
    assert function.entry(np.ones(3)).tolist() == [7, 7, 7]
    function = weakref.ref(function)
    gc.collect()
    assert function() is None


def test_many_calls_leak_nothing():
    entry, arguments, wrong = nested_entry(), good(), MISMATCHES["int for bool"]
    failing = build([array((n,))], [array((n,))], [KernelCall(fail_if_equal, (n, 1), IndexError)])
    failing = failing.entry((Leaf(0),), Leaf(0), refuse)
    large = np.ones(10_000)
    watched = TOKEN, arguments[0]["w"][0], wrong[0]["w"][0], np.dtype(float), np.dtype(complex), refuse

    def measure(calls):
        for _ in range(calls):
            entry(*arguments), entry(*wrong), failing(large)
            with pytest.raises(IndexError):
                failing(large[:1])
        gc.collect()
        return tracemalloc.get_traced_memory()[0], list(map(sys.getrefcount, watched))

    tracemalloc.start()
    try:
        (before, counts_before), (after, counts_after) = measure(10), measure(3000)
    finally:
        tracemalloc.stop()
    assert counts_after == counts_before and after - before < 12_000
