import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.tidu._backends.cpu.runtime.processes import forks, run_python
from tests.tidu._backends.cpu.runtime.programs import accumulate, array, build, i, n, twice_in_parallel
from tidu._backends.cpu.program import Copy, For, KernelCall, Parallel
from tidu._backends.memory import Address
from tidu._backends.templates import Leaf

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_part_runs_once_in_each_of_many_jobs(threads):
    x, y = array((n,), np.int64), array((n,), np.int64)
    job = Parallel("i", n, (KernelCall(accumulate, (Address(y[0], 8 * i), i + 1)),))
    executable = build([x], [y], [Copy(Address(y[0]), Address(x[0]), 8 * n), For("j", 0, 3000, 1, (job,))], threads)
    for parts in 0, 1, 2, 3, 64:
        assert executable.run(np.zeros(parts, np.int64))[0].tolist() == [3000 * (k + 1) for k in range(parts)]


def test_many_python_threads_may_call_at_once():
    executable = twice_in_parallel(3)
    entry = executable.entry((Leaf(0),), Leaf(0), executable.run)

    def check(seed):
        x = np.random.default_rng(seed).integers(0, 99, 5000 + 3000 * seed).astype(float)
        return all((entry(x) == 4 * x + 3).all() and (executable.run(x)[0] == 4 * x + 3).all() for _ in range(100))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(check, range(6)))
    assert len(executable._machine.idle) <= 6


@linux_only
def test_workers_start_at_first_need_sleep_when_idle_and_wake_again():
    code = """
        import os, time
        executable = meeting(3)
        before = set(os.listdir("/proc/self/task"))
        print(len(set(executable.run()[0])))
        workers = set(os.listdir("/proc/self/task")) - before
        while any(open(f"/proc/self/task/{w}/stat").read().rpartition(")")[2].split()[0] != "S" for w in workers):
            time.sleep(0.01)
        print(len(workers), len(set(executable.run()[0])))
    """
    assert run_python(code) == ["3", "2", "3"]


@forks
def test_a_child_has_threads_of_its_own_after_fork_and_spawn():
    code = """
        import multiprocessing, os, threading
        executable, busy, stop = meeting(2), twice_in_parallel(2), threading.Event()
        executable.run()
        def keep_busy():
            while not stop.is_set():
                busy.run(np.ones(100_000))
        threading.Thread(target=keep_busy).start()
        for _ in range(4):
            if (child := os.fork()) == 0:
                sound = len(set(executable.run()[0])) == 2 and twice_in_parallel(2).run(np.ones(9))[0].sum() == 63
                os._exit(0 if sound else 1)
            print(os.waitpid(child, 0)[1])
        stop.set()
        work = "from tests.tidu._backends.cpu.runtime.programs import meeting; meeting(2).run()"
        child = multiprocessing.get_context("spawn").Process(target=exec, args=(work, {}))
        child.start(), child.join()
        print(child.exitcode)
    """
    assert run_python(code) == ["0"] * 5


def test_ctrl_c_stops_a_loop_that_never_ends():
    code = """
        import signal, threading, time
        from tidu._backends.templates import Leaf
        signal.signal(signal.SIGINT, signal.default_int_handler)
        flag, count = np.zeros(1, np.int64), Address(Buffer(8))
        x = array((1,), np.int64)
        forever = While((Let("go", 1), KernelCall(store, (Address(x[0]), 1))), "go", ())
        on_the_worker = Parallel("i", 2, (KernelCall(meet, (count, 2)), Switch(i, ((), (forever,)))))
        def interrupt():
            while not flag[0]:
                time.sleep(0)
            signal.raise_signal(signal.SIGINT)
        for step in forever, For("j", 0, 2**62, 1, forever.test), Parallel("i", 2, (forever,)), on_the_worker:
            executable = build([x], [], [KernelCall(store, (count, 0)), step], threads=2, nanoseconds=np.inf)
            for run in executable.run, executable.entry((Leaf(0),), None, print):
                flag[0] = 0
                threading.Thread(target=interrupt).start()
                try:
                    run(flag)
                except KeyboardInterrupt:
                    print("stopped")
        print(len(set(meeting(2).run()[0])))
    """
    assert run_python(code) == ["stopped"] * 8 + ["2"]


@linux_only
def test_regions_and_arenas_are_freed_even_after_failures():
    code = """
        def mapped_megabytes():
            return int(open("/proc/self/statm").read().split()[0]) // 256
        def fail():
            tape, big = Address(Buffer(2**26 * i)), Address(Buffer(2**26))
            body = Region((KernelCall(store, (tape, big)), KernelCall(fail_if_equal, (i, 2), KeyError)))
            executable = build([], [], [For("i", 1, 3, 1, (body,))])
            try:
                executable.run()
            except KeyError:
                return mapped_megabytes()
        first = fail()
        print(max(fail() for _ in range(20)) - first)
    """
    assert int(run_python(code)[0]) < 60
