import functools

import pytest

import tidu
from tests.tidu._backends import fuzzing
from tests.tidu._backends.cpu.routines.guarded_memory import FOREIGN, NARROW, WIDE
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
