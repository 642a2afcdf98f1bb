import functools

import numpy as np
import pytest

import tidu
from tests.tidu._backends import fuzzing
from tests.tidu._backends.cpu.routines.guarded_memory import FOREIGN, NARROW, WIDE
from tests.tidu._backends.rounding import tolerances
from tidu._backends.cpu import compile as cpu
from tidu._backends.cpu.llvm.object_code import compile_object
from tidu._backends.cpu.program import KernelCall


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_random_programs_agree_with_the_reference(first):
    for seed in range(first, first + 25):
        fuzzing.compare(seed)


@pytest.mark.parametrize(("target", "threads"), [(NARROW, 1), (WIDE, 3)], ids=["narrow", "wide"])
def test_other_vector_widths_and_thread_counts_agree_too(monkeypatch, target, threads):
    monkeypatch.setattr(cpu, "compile_graph", functools.partial(cpu.compile_graph, target=target, threads=threads))
    for seed in range(200, 260):
        fuzzing.compare(seed)


def test_cotangents_that_cancel_may_be_added_in_another_order():
    fuzzing.compare(7201)


def test_each_result_has_the_tolerance_of_the_roundings_that_reach_it():
    def function(single, double):
        return np.sin(single) + double, np.sin(double) + single, (np.sin(double) + 1e6) - 1e6, double[::-1] * single

    reference, eighths = tidu.jit(function, backend=tidu.Backend.REFERENCE), np.arange(-16, 17) / 8
    single, double, cancelled, exact = tolerances(lambda: reference(eighths.astype(np.float32), eighths))
    assert 1e-7 < single < 1e-5 and 1e-16 < double < 1e-13 and 1e-10 < cancelled < 1e-7 and exact == 0


def test_results_that_are_off_in_the_fourth_digit_are_noticed():
    def faulty(function, **options):
        compiled = tidu.jit(function, backend=tidu.Backend.REFERENCE)
        return lambda *arrays: tidu.tree.map(lambda x: x * 1.0003 if x.dtype.kind in "fc" else x, compiled(*arrays))

    noticed = 0
    for seed in (seed for seed in range(100) if seed % 5):  # the others are also compared bit for bit
        function, arrays = fuzzing.case(seed)
        results = tidu.tree.leaves(tidu.jit(function, backend=tidu.Backend.REFERENCE)(*arrays))
        if any(x.dtype.kind in "fc" and x.any() for x in results):
            with pytest.raises(AssertionError, match="Not equal to tolerance"):
                fuzzing.compare(seed, faulty)
            noticed += 1
    assert noticed > 50


def calls_in(steps):
    for step in steps:
        if isinstance(step, KernelCall):
            yield step
        for body in (getattr(step, "body", ()), getattr(step, "test", ()), *getattr(step, "branches", ())):
            yield from calls_in(body)


@pytest.mark.parametrize("target", FOREIGN, ids=lambda target: target.cpu)
def test_kernels_compile_for_other_processors(target):
    kernels = set()
    for seed in range(301, 321, 2):
        function, arrays = fuzzing.case(seed)
        graph = tidu.jit(function, backend=tidu.Backend.REFERENCE).plan(*arrays).core
        program, _ = cpu.schedule_graph(graph, tidu.Numerics.FAST, {}, target, 2)
        kernels.update(call.kernel for call in calls_in(program.steps))
    assert len(kernels) > 10
    assert all(compile_object(str(kernel.module("kernel", target)), target) for kernel in kernels)
