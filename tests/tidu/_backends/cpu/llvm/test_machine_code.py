import ctypes
import dataclasses
import gc
import math
import os
import stat
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.tidu._backends.cpu.runtime.processes import forks, run_python
from tidu._backends.cpu import system
from tidu._backends.cpu.llvm import disk_cache, machine_code
from tidu._backends.cpu.llvm.builder import F16, F32, F64, I64
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.object_code import ObjectFile, compile_modules
from tidu._backends.cpu.llvm.target import Target, host_target
from tidu._backends.cpu.runtime import entry_code, executor, pool

has_modes = pytest.mark.skipif(system.WINDOWS, reason="needs the permissions of POSIX")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    gc.collect()
    monkeypatch.setenv("TIDU_CACHE_DIR", str(tmp_path))
    return tmp_path / "machine-code"


def adder(amount, written, repeats=1):
    """Adds `amount` to the error function, by way of an inner function whose name all adders share."""

    def write(f, target):
        written.append(amount)
        inner = f.module.function("inner", F64, [F64], "internal")
        inner.finish(inner.call("erf", F64, inner.parameters[0]) + float(amount))
        x = f.load(F64, f.parameters[0])
        for _ in range(repeats):
            f.store(f.call("inner", F64, x), f.parameters[0])
        f.finish(0)

    return Kernel(f"test.adder {amount} {repeats}", write)


def check(amounts, repeats=1):
    """Loads and runs adders, and gives those that had to be written."""
    written = []
    for amount, code in zip(amounts, machine_code.load([adder(a, written, repeats) for a in amounts], host_target())):
        x = np.array([0.5])
        ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(code.address)(x.ctypes.data)
        assert x[0] == pytest.approx(math.erf(0.5) + amount, rel=1e-14)
    return written


def test_equal_keys_compile_once_and_code_goes_with_its_last_user(folder):
    written = []
    first, second = machine_code.load([adder(1, written), adder(1, written)], host_target())
    assert first is second is machine_code.load([adder(1, written)], host_target())[0] and written == [1]
    engine = weakref.ref(first.owner)
    del first, second
    assert engine() is None


def test_large_batches_compile_on_several_threads_for_several_callers(folder, monkeypatch):
    monkeypatch.setenv("TIDU_NUM_THREADS", "3")
    with ThreadPoolExecutor(3) as callers:
        written = list(callers.map(lambda start: check(range(start, start + 8), repeats=40), (0, 4, 8)))
    assert sorted(amount for amounts in written for amount in amounts) == list(range(16))


def test_a_hit_on_disk_writes_no_kernel(folder):
    assert [check([1, 2, 3]), check([3, 4, 1]), check([4, 2])] == [[1, 2, 3], [4], []]


@has_modes
def test_the_cache_is_closed_to_others(folder):
    check([1, 2])
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir()))


def test_a_second_process_compiles_nothing(folder):
    code = """
        Kernel.module = None
        print(twice_in_parallel(2).run(np.ones(4))[0].sum())
    """
    assert run_python(code.replace("Kernel.module = None", "")) == run_python(code) == ["28.0"]


def test_the_name_of_an_entry_covers_the_target_and_the_generator(monkeypatch):
    names = {disk_cache.symbol_for("a", host_target()), disk_cache.symbol_for("b", host_target())}
    names.add(disk_cache.symbol_for("a", dataclasses.replace(host_target(), vector_bytes=8)))
    monkeypatch.setattr(disk_cache, "_context", disk_cache._context.__wrapped__)
    assert disk_cache.symbol_for("a", host_target()) in names
    monkeypatch.setattr(disk_cache, "_source_stamps", lambda folder: [("edited.py", 1, 1)])
    assert len(names | {disk_cache.symbol_for("a", host_target())}) == 4


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "overwritten": lambda path: path.write_bytes(path.read_bytes().replace(b"ELF", b"ELG") + b"."),
}
if not system.WINDOWS:
    DAMAGE["open to others"] = lambda path: path.chmod(0o666)
    DAMAGE["a pipe"] = lambda path: (path.unlink(), os.mkfifo(path))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again_and_mended(folder, damage):
    check([1, 2])
    for path in list(folder.glob("kernel_*")):
        DAMAGE[damage](path)
    assert [check([1, 2]), check([1, 2])] == [[1, 2], []]


def test_an_entry_under_another_name_is_not_used(folder):
    check([1])
    next(folder.glob("kernel_*")).rename(folder / disk_cache.symbol_for(adder(2, []).key, host_target()))
    assert check([2]) == [2]


def test_an_entry_that_needs_an_unknown_symbol_is_not_used(folder):
    symbol = disk_cache.symbol_for(adder(1, []).key, host_target())
    disk_cache.write(disk_cache.open_folder(), ObjectFile(b"", (symbol,), ("tidu_absent",)))
    assert check([1]) == [1]


def test_a_folder_that_others_can_write_is_not_used(folder, monkeypatch):
    check([1])
    folder.chmod(0o777)
    monkeypatch.setenv("USERPROFILE", str(folder.parent / "elsewhere"))  # which is what counts on Windows
    assert check([1]) == [1]


def test_a_folder_that_cannot_be_made_costs_only_a_recompile(folder):
    folder.write_text("a file")
    assert [check([1]), check([1])] == [[1], [1]]


def full_disk(*arguments):
    raise OSError(28, "No space left on device")


def test_a_full_disk_leaves_no_draft_behind(folder, monkeypatch):
    monkeypatch.setattr(os, "replace", full_disk)
    assert [check([1]), check([1])] == [[1], [1]] and not list(folder.glob("kernel_*"))


def test_hard_links_are_not_needed(folder, monkeypatch):
    monkeypatch.setattr(os, "link", full_disk)
    assert [check([1, 2, 3]), check([2]), check([1, 3])] == [[1, 2, 3], [], []]


def test_racing_writers_leave_whole_entries(folder):
    path, files = (
        disk_cache.open_folder(),
        [ObjectFile(bytes([k]) * 9999, ("kernel_a", "kernel_b"), ()) for k in range(4)],
    )

    def race(file):
        return [disk_cache.write(path, file) or disk_cache.read(path, "kernel_b") for _ in range(30)]

    with ThreadPoolExecutor(4) as writers:
        seen = {each for history in writers.map(race, files) for each in history}
    assert seen - {None} if system.WINDOWS else None not in seen  # Windows opens no file while it is being replaced
    assert seen <= {*files, None}


def test_the_cache_is_bounded_and_spares_other_files(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 400_000)
    path = disk_cache.open_folder()
    (folder / "notes").write_text("mine")
    for k in range(100):
        disk_cache.write(path, ObjectFile(bytes(20_000), (f"kernel_{k}",), ()))
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 400_000
    assert disk_cache.read(path, "kernel_99") and (folder / "notes").exists()


def test_faulty_kernels_are_errors(folder):
    def calls_nothing(f, target):
        f.call("tidu_absent", I64)
        f.finish(0)

    def uses_before_defining(f, target):
        f.emit(I64, "add i64 %v1, 1")
        f.finish(0)

    for write, message in (calls_nothing, "tidu_absent"), (uses_before_defining, "reference their own value"):
        with pytest.raises(RuntimeError, match=message):
            machine_code.load([Kernel(f"test.{write.__name__}", write)], host_target())


@pytest.mark.skipif(system.WINDOWS, reason="llvmlite writes only ELF there")
def test_the_runtime_compiles_for_arm():
    target = Target("arm64-apple-darwin", "apple-m1", "", 16, 32, True)
    kernels = {"a": executor.EXECUTE, "b": pool.PARALLEL, "c": entry_code.LOCATE_ENTRY}
    files = compile_modules({name: kernel.module(name, target) for name, kernel in kernels.items()}, target)
    assert all(file.code.startswith(b"\xcf\xfa\xed\xfe") for file in files)
    assert sorted(name for file in files for name in file.defines) == ["a", "b", "c"]


def test_calls_that_llvm_adds_of_its_own_accord_resolve(folder):
    narrow, dtype = (F16, np.float16) if system.LINUX else (F32, np.float32)  # only libgcc rounds to half precision

    def write(f, target):
        x = f.intrinsic("pow", f.load(F64.times(4), f.parameters[0]), f.constant(F64.times(4), [1.5, 2.5, 0.3, 0.7]))
        f.store(f.convert("fpext", f.convert("fptrunc", x, narrow), F64), f.parameters[0])
        f.finish(0)

    (code,), x = machine_code.load([Kernel("test.library calls", write)], host_target()), np.full(4, 3.0)
    ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(code.address)(x.ctypes.data)
    assert (x == (3.0 ** np.array([1.5, 2.5, 0.3, 0.7])).astype(dtype)).all()


@forks
def test_a_child_forked_while_another_thread_compiles_can_compile(folder):
    code = """
        import os, threading
        from tidu._backends.cpu.llvm.machine_code import load
        writing = threading.Event()
        def write(f, target):
            writing.set()
            for k in range(2000):
                f.store(f.constant(I64, k), f.parameters[0], k)
            f.finish(0)
        threading.Thread(target=load, args=([Kernel("test.long", write)], host_target())).start()
        writing.wait()
        if (child := os.fork()) == 0:
            os._exit(int(twice_in_parallel(2).run(np.ones(2))[0].sum()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(code) == ["14"]


def test_ctrl_c_anywhere_in_llvmlite_is_raised_and_leaves_its_lock_free(folder):
    code = """
        import gc, itertools, signal, sys
        from tidu._backends.cpu.llvm.interrupts import LLVM_LOCK
        from tidu._backends.cpu.llvm.machine_code import load
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gc.disable()  # Python itself ignores what a destructor raises
        target, kept, stopped = host_target(), [], 0
        for moment in itertools.count(0, 7):
            events = itertools.count()
            def interrupt(frame, event, argument):
                if frame.f_globals["__name__"].startswith("llvmlite") and next(events) == moment:
                    signal.raise_signal(signal.SIGINT)
            try:
                sys.setprofile(interrupt)
                kept.append(load([Kernel(f"test.{moment}", lambda f, target: f.finish(0))], target))
                break
            except KeyboardInterrupt:
                stopped += 1
            finally:
                sys.setprofile(None)
            assert not LLVM_LOCK._is_owned()
        print(stopped > 20, next(events) <= moment, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run_python(code) == ["True"] * 3


def test_a_lock_that_an_interrupt_left_held_does_not_stop_the_next_compile(folder):
    code = """
        import threading
        from tidu._backends.cpu.llvm.interrupts import LLVM_LOCK
        LLVM_LOCK.acquire()
        twice_in_parallel(2)
        other = threading.Thread(target=lambda: print(LLVM_LOCK.acquire(blocking=False), LLVM_LOCK.release()))
        other.start()
        other.join()
    """
    assert run_python(code) == ["True", "None"]
