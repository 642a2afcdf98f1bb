"""Threads, processes, interrupts and the disk cache, through `jit`."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tidu
from tests.tidu._backends.cpu.runtime.processes import forks

BIG = np.linspace(0, 1, 200_000)


def energy(x):
    return np.sum(np.exp(-x * x))


def run_script(text, **environment):
    command = [sys.executable, "-c", textwrap.dedent(text)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_many_threads_trace_and_call_at_once():
    shared = tidu.jit(tidu.grad(energy))

    def job(i):
        x = BIG + i
        own = tidu.jit(lambda x: x[: 10 + i % 4] * i)
        return np.allclose(shared(x), -2 * x * np.exp(-x * x)) and np.array_equal(own(x), x[: 10 + i % 4] * i)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(job, range(24)))
    assert shared.cache_info().compiles == 1


@forks
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_compiles():
    f = tidu.jit(energy)
    expected = f(BIG)

    def child():
        os._exit(0 if f(BIG) == expected and tidu.jit(lambda x: np.sum(x * 0 + 3))(BIG) == 600_000 else 1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


@forks
def test_a_child_forked_while_another_thread_traces_collects_garbage():
    assert run_script("""
        import gc, os, threading, tidu
        tracing, forked = threading.Event(), threading.Event()
        def f(x):
            tracing.set()
            forked.wait()
            return x
        threading.Thread(target=tidu.jit(f), args=(1.0,)).start()
        tracing.wait()
        if (child := os.fork()) == 0:
            os._exit(gc.isenabled())
        print(gc.isenabled(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        forked.set()
    """) == ["False", "1"]


def test_ctrl_c_stops_a_loop_that_never_ends():
    assert run_script("""
        import signal, threading, tidu
        f = tidu.jit(lambda x: tidu.while_loop(lambda y: y > 0, lambda y: y * 1.0 + 1, x))
        f(-1.0)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
        threading.Timer(0.2, signal.raise_signal, (signal.SIGINT,)).start()
        try:
            f(1.0)
        except KeyboardInterrupt:
            print("stopped", f(-2.0))
    """) == ["stopped", "-2.0"]


def test_a_second_process_writes_no_code(tmp_path):
    script = """
        import numpy as np, tidu
        from tidu._backends.cpu.llvm.builder import Module
        written = []
        original = Module.function
        Module.function = lambda *arguments, **options: written.append(1) or original(*arguments, **options)
        print(tidu.jit(tidu.grad(lambda x: np.sum(np.tanh(x @ x))))(np.eye(40))[0, 1], len(written))
    """
    first, second = (run_script(script, TIDU_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first[0] == second[0] and int(first[1]) > 0 and second[1] == "0"


def test_importing_starts_no_thread_and_loads_nothing_heavy():
    assert run_script("""
        import os, sys, numpy
        count = lambda: len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else 0
        before = count()
        import tidu
        tidu.grad, tidu.jit, tidu.vmap, tidu.scan
        heavy = {"scipy", "llvmlite", "rich", "hypothesis", "jaxtyping", "opt_einsum"}
        print(count() - before, *heavy & set(sys.modules))
    """) == ["0"]


def test_compiling_a_program_that_needs_no_scipy_does_not_import_it():
    assert run_script("""
        import sys, numpy as np, tidu
        tidu.jit(tidu.grad(lambda x: np.sum(np.cumsum(np.tanh(x @ x), 0))))(np.eye(40))
        print("scipy" in sys.modules)
    """) == ["False"]


def test_an_unrolled_loop_compiles_each_distinct_kernel_once():
    @tidu.as_is
    def simulate(x, steps):
        for step in range(steps):
            x = x + (1e-3 + 1e-6 * step) * np.sin(x) * x[::-1]
        return np.sum(x)

    def distinct_kernels(steps):
        f, x = tidu.jit(tidu.grad(simulate), static_argnums=1), np.linspace(0, 1, 16)
        np.testing.assert_allclose(f(x, steps), tidu.grad(simulate)(x, steps), rtol=1e-10)
        timed = f.plan(x, steps)._compiled._executable.program.steps
        return len({call.kernel.key for step in timed for call in step.body})

    assert distinct_kernels(1500) <= distinct_kernels(750) + 3 < 30


def test_an_array_above_two_to_the_31_elements_indexes_correctly():
    x = np.zeros(2**31 + 9, np.int8)  # untouched pages take no memory
    x[-2], x[5] = 7, 1
    total, picked, tail = tidu.jit(lambda x, i: (np.max(x), x[i], x[-3:]))(x, np.array([2**31 + 7, 5]))
    assert (total, picked.tolist(), tail.tolist()) == (7, [7, 1], [0, 7, 0])
