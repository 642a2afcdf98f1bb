"""All that differs between POSIX systems and Windows: first for Python, and then for the code that tidu generates."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import glob
import importlib.machinery
import mmap
import os
import platform
import stat
import sys
import time
from collections.abc import Callable

from tidu._backends.cpu.llvm.builder import I32, I64, VOID, Function, Value
from tidu._backends.cpu.runtime.native import Words, call

WINDOWS, LINUX = sys.platform == "win32", sys.platform == "linux"

# Processes and processors


def register_at_fork(**hooks: Callable[[], object]) -> None:
    if not WINDOWS:
        os.register_at_fork(**hooks)


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def processor_model() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
        first = file.read(8192).partition("\n\n")[0].splitlines()
        return repr([line for line in first if line.startswith(("model", "cpu family", "CPU part", "CPU implementer"))])
    return f"{platform.machine()} {platform.processor()}"


@functools.cache
def why_no_native_code() -> str | None:
    """None if this process can load machine code. A policy such as SELinux's may forbid executable memory."""
    try:
        import llvmlite.binding as llvm

        llvm.check_jit_execution()
    except (ImportError, OSError) as error:
        return str(error)
    return None


# Caches


def cache_root() -> str:
    import platformdirs

    return os.path.expanduser(os.environ.get("TIDU_CACHE_DIR") or platformdirs.user_cache_dir("tidu"))


def open_private(path: str, flags: int) -> int:
    """An `opener` that follows no link, waits for no pipe, and creates files for this user alone."""
    return os.open(path, flags if WINDOWS else flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def is_private(path: str, status: os.stat_result) -> bool:
    """Whether only this user can write to `path`. Windows shows no owner in `status`, but guards a user's profile."""
    if WINDOWS:
        inside, profile = (os.path.normcase(os.path.realpath(each)) for each in (path, os.path.expanduser("~")))
        return inside.startswith(profile + os.sep)
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


# Symbols

PASSES_COMPLEX_IN_REGISTERS = not WINDOWS


@functools.cache
def c_libraries() -> list[ctypes.CDLL]:
    """Loads the libraries that kernels call: the system's, and Python's."""
    if WINDOWS:  # a process has several C libraries, each with its own heap, and Python's is this one
        return [ctypes.CDLL("ucrtbase"), ctypes.CDLL("kernel32"), ctypes.pythonapi]
    if LINUX:  # LLVM calls these for operations that the CPU lacks
        for library in ("libm.so.6", "libgcc_s.so.1"):
            with contextlib.suppress(OSError):
                ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    return [ctypes.CDLL(None)]


def address_of(name: str, libraries: list[ctypes.CDLL]) -> int | None:
    functions = (getattr(library, name) for library in libraries if hasattr(library, name))
    return next((ctypes.cast(function, ctypes.c_void_p).value for function in functions), None)


def blas_files(scipy: str) -> list[str]:
    """The libraries in which to look for the BLAS of the SciPy in that folder."""
    if WINDOWS:  # a lookup there does not go on to the libraries that one is linked to
        return glob.glob(os.path.join(glob.escape(scipy + ".libs"), "*openblas*.dll"))
    extension = importlib.machinery.PathFinder.find_spec("cython_lapack", [os.path.join(scipy, "linalg")])
    return [extension.origin] if extension and extension.origin else []


# Threads

_STACK_BYTES = 8 << 20
_ONLY_RESERVE_THE_STACK, _NO_TIMEOUT = 0x10000, 0xFFFF_FFFF  # Windows's STACK_SIZE_PARAM_IS_A_RESERVATION and INFINITE


def initialise_threading(mutex: int, condition: int, attributes: int) -> None:
    """Each is the address of 128 bytes of zeros, which is all that Windows needs."""
    if not WINDOWS:
        (libc,), pointer = c_libraries(), ctypes.c_void_p
        libc.pthread_mutex_init(pointer(mutex), None)
        libc.pthread_cond_init(pointer(condition), None)
        libc.pthread_attr_init(pointer(attributes))
        libc.pthread_attr_setstacksize(pointer(attributes), ctypes.c_size_t(_STACK_BYTES))


def start_thread(f: Function, attributes: Value, routine: Value, argument: Value) -> None:
    if WINDOWS:
        call(f, "CreateThread", 0, _STACK_BYTES, routine, argument, _ONLY_RESERVE_THE_STACK, 0)
    else:
        call(f, "pthread_create", f.stack(I64), attributes, routine, argument, result=I32)


def yield_cpu(f: Function) -> None:
    call(f, "SwitchToThread" if WINDOWS else "sched_yield", result=I32)


def lock(f: Function, mutex: Value) -> None:
    call(f, "AcquireSRWLockExclusive" if WINDOWS else "pthread_mutex_lock", mutex, result=VOID)


def unlock(f: Function, mutex: Value) -> None:
    call(f, "ReleaseSRWLockExclusive" if WINDOWS else "pthread_mutex_unlock", mutex, result=VOID)


def wait(f: Function, condition: Value, mutex: Value) -> None:
    if WINDOWS:
        call(f, "SleepConditionVariableSRW", condition, mutex, _NO_TIMEOUT, 0, result=I32)
    else:
        call(f, "pthread_cond_wait", condition, mutex, result=I32)


def wake_all(f: Function, condition: Value) -> None:
    call(f, "WakeAllConditionVariable" if WINDOWS else "pthread_cond_broadcast", condition, result=VOID)


# Clocks

_SECOND = 1_000_000_000
_CLOCK_MONOTONIC_COARSE = 6  # Linux's


def nanoseconds(f: Function, coarse: bool = False) -> Value:
    """The time on a monotonic clock. A `coarse` one is quicker to read, and ticks every few milliseconds."""
    if WINDOWS and coarse:
        return call(f, "GetTickCount64") * 1_000_000
    moment = Words(f.stack(I64, 2))
    if WINDOWS:
        call(f, "QueryPerformanceCounter", moment.address(0), result=I32)
        call(f, "QueryPerformanceFrequency", moment.address(1), result=I32)
        ticks, rate = moment[0], moment[1]
        return ticks // rate * _SECOND + ticks % rate * _SECOND // rate
    clock = _CLOCK_MONOTONIC_COARSE if coarse and LINUX else time.CLOCK_MONOTONIC
    call(f, "clock_gettime", clock, moment.address(), result=I32)
    return moment[0] * _SECOND + moment[1]


# Memory. Windows has separate functions for aligned blocks, so what any of these gives must go back to `FREE`.

ALIGNMENT = 64
FREE = "_aligned_free" if WINDOWS else "free"
_HUGE_PAGE_BYTES, _LEAST_BYTES_FOR_HUGE_PAGES = 2 << 20, 4 << 20


def allocate(f: Function, nbytes: Value) -> Value:
    """The address of a block that is aligned for any vector, or 0."""
    if WINDOWS:
        return call(f, "_aligned_malloc", nbytes, ALIGNMENT)
    block, huge = Words(f.stack(I64)), nbytes >= _LEAST_BYTES_FOR_HUGE_PAGES
    alignment = f.select(huge, f.constant(I64, _HUGE_PAGE_BYTES), ALIGNMENT)
    failed = call(f, "posix_memalign", block.address(), alignment, nbytes, result=I32).ne(0)
    if LINUX:
        with f.when(huge & ~failed):
            call(f, "madvise", block[0], nbytes, mmap.MADV_HUGEPAGE, result=I32)
    return f.select(failed, 0, block[0])


def allocate_zeros(f: Function, count: Value, size: Value) -> Value:
    return call(f, "_aligned_recalloc", 0, count, size, ALIGNMENT) if WINDOWS else call(f, "calloc", count, size)


def reallocate(f: Function, block: Value, nbytes: Value) -> Value:
    return call(f, "_aligned_realloc", block, nbytes, ALIGNMENT) if WINDOWS else call(f, "realloc", block, nbytes)
