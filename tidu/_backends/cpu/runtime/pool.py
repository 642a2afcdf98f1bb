"""The one pool of native threads, and the kernel that shares a `Parallel` among them.

The caller describes a job and opens its *gate*. A worker that sees the gate open enters, claims parts until none is
left, and leaves. When the caller runs out of parts it shuts the gate and waits for those inside, so a worker that is
slow to wake delays nobody. The gate is one word: `job_number << 32 | workers_inside << 1 | is_open`.
"""

from __future__ import annotations

import functools

import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import I32, I64, PTR, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.runtime.executor import execute_from
from tidu._backends.cpu.runtime.instructions import Slot
from tidu._backends.cpu.runtime.native import Words, call, immortal, leave
from tidu._backends.threads import MOST_THREADS

SPIN_NANOSECONDS = 150_000  # how long an idle worker watches the gate before it sleeps
SPINS_BETWEEN_CLOCK_READS = 64
SPINS_BEFORE_YIELDING = 2048  # a caller that has waited this long may be keeping a worker off its core

_LINE = 16  # words between things that different threads write
# A job. One share for each thread follows it, a line apart.
_GATE, _STATUS, _BODY, _FRAME, _THREADS = range(5)
_NEXT, _END, _OWNER, _POOL = range(4)
# The pool.
_BUSY, _STARTED = 0, 1
_SLEEPING, _MUTEX, _CONDITION, _ATTRIBUTES, _JOB = (_LINE * line for line in range(1, 6))
# The header of a body, in the table. The slots that the body reads follow it.
_START, _REGISTER, _CAPTURE_COUNT, _CAPTURES = range(4)


def body_header(start: int, register: int, captures: list[int]) -> list[int]:
    """What the kernel needs to know of a body that starts `start` words into the table."""
    return [start, register, len(captures), *captures]


@functools.cache
def pool_address() -> int:
    """The pool's state. Its threads start when a job first needs them, and again in a forked child."""
    words = immortal(np.zeros(_JOB + _LINE * (MOST_THREADS + 2), np.int64))
    pool = words[-words.ctypes.data // 8 % _LINE :]

    def reset() -> None:
        pool[:] = 0
        system.initialise_threading(*(pool[at:].ctypes.data for at in (_MUTEX, _CONDITION, _ATTRIBUTES)))

    reset()
    system.register_at_fork(after_in_child=reset)
    return pool.ctypes.data


def _write_parallel(f: Function, target: Target) -> None:
    """(frame, pool, body's header, parts, threads)"""
    _write_work(f.module.function("work", VOID, [PTR, I64], "internal"))
    _write_worker(f.module.function("worker", I64, [PTR], "internal"), target)
    arguments = Words(f.parameters[0])
    frame, pool, parts = Words(arguments[0]), Words(arguments[1]), arguments[3]
    wanted = f.intrinsic("smin", arguments[4], parts)

    # A caller that finds the pool busy runs a job of its own, which no worker sees.
    place, team = f.variable(PTR, f.stack(I64, 2 * _LINE)), f.variable(I64, 1)
    with f.when(wanted > 1), f.when(pool.replace(_BUSY, 0, 1)):
        place.set(pool.after(_JOB).pointer)
        team.set(wanted)
    job, threads = Words(place.get()), team.get()
    job[_STATUS], job[_BODY], job[_FRAME], job[_THREADS] = 0, arguments[2], arguments[0], threads
    with f.loop(0, threads) as thread:
        share = _share(job, thread)
        share[_NEXT], share[_END] = parts * thread // threads, parts * (thread + 1) // threads

    with f.when(threads > 1):
        _start_workers(pool, threads)
        job.update("add", _GATE, 1 << 32 | 1)
        with f.when(pool.observe(_SLEEPING).ne(0), unlikely=True):
            system.lock(f, pool.address(_MUTEX))
            pool.update("xchg", _SLEEPING, 0)
            system.unlock(f, pool.address(_MUTEX))
            system.wake_all(f, pool.address(_CONDITION))
    call(f, "work", job.pointer, 0, result=VOID)
    with f.when(threads.eq(1)):
        leave(f, job[_STATUS])
    job.update("sub", _GATE, 1)
    _await_workers(job, _thread_frame(frame, 0), target)
    status = job[_STATUS]
    pool.update("xchg", _BUSY, 0)
    f.finish(f.convert("trunc", status, I32))


def _start_workers(pool: Words, threads: Value) -> None:
    """If the system refuses a thread, the others take its share."""
    f = pool.function
    with f.loop(pool[_STARTED] + 1, threads) as thread:
        share = _share(pool.after(_JOB), thread)
        share[_OWNER], share[_POOL], pool[_STARTED] = thread, pool.address(), thread
        system.start_thread(f, pool.address(_ATTRIBUTES), Value(f, PTR, "@worker"), share.pointer)


def _await_workers(job: Words, frame: Words, target: Target) -> None:
    f = job.function
    spins = f.variable(I64, 0)
    with f.forever() as done:
        f.break_if((job.observe(_GATE) & 0xFFFF_FFFF).eq(0), done)
        _pause(f, target)
        spins.set(spins.get() + 1)
        with f.when(spins.get() > SPINS_BEFORE_YIELDING, unlikely=True):
            system.yield_cpu(f)
            job.replace(_STATUS, 0, call(f, frame[Slot.POLL], frame.pointer, result=I32))


def _write_work(f: Function) -> None:
    """(job, thread). Runs the thread's own share, and then what is left of the others'."""
    job, thread = Words(f.parameters[0]), f.parameters[1]
    body, parent, threads = Words(job[_BODY]), Words(job[_FRAME]), job[_THREADS]
    frame = _thread_frame(parent, thread)
    frame[Slot.JOB_STATUS] = job.address(_STATUS)
    with f.loop(0, body[_CAPTURE_COUNT]) as index:
        slot = body[index + _CAPTURES]
        frame[slot] = parent[slot]
    with f.loop(thread, thread + threads) as turn:
        share = _share(job, f.select(turn < threads, turn, turn - threads))
        with f.forever() as exhausted:
            # Looking first keeps a finished share's cache line with its owner.
            f.break_if(share.observe(_NEXT) >= share[_END], exhausted)
            part = share.update("add", _NEXT, 1)
            f.break_if((part >= share[_END]) | job.observe(_STATUS).ne(0), exhausted)
            frame[body[_REGISTER]] = part
            status = execute_from(frame, Words(frame[Slot.TABLE]).address(body[_START]))
            with f.when(status.ne(0), unlikely=True):
                job.replace(_STATUS, 0, status)
    f.finish()


def _write_worker(f: Function, target: Target) -> None:
    """(share). The life of a worker."""
    share = Words(f.parameters[0])
    thread, pool = share[_OWNER], Words(share[_POOL])
    job = pool.after(_JOB)
    seen, spins, deadline = f.variable(I64, -1), f.variable(I64, 0), f.variable(I64, 0)
    with f.forever():
        gate = job.observe(_GATE)
        for is_new in f.either((gate >> 32).ne(seen.get())):
            if is_new:
                is_open = (gate & 1).ne(0)
                seen.set(f.select(is_open, seen.get(), gate >> 32))
                with f.when(is_open), f.when(job.replace(_GATE, gate, gate + 2)):
                    with f.when(thread < job[_THREADS]):
                        call(f, "work", job.pointer, thread, result=VOID)
                    job.update("sub", _GATE, 2)
                    seen.set(gate >> 32)
                deadline.set(0)
                continue
            _pause(f, target)
            spins.set(spins.get() + 1)
            with f.when((spins.get() & SPINS_BETWEEN_CLOCK_READS - 1).eq(0)):
                now = system.nanoseconds(f)
                deadline.set(f.select(deadline.get().eq(0), now + SPIN_NANOSECONDS, deadline.get()))
                with f.when(now > deadline.get()):
                    _sleep(pool, seen.get())
    f.finish(0)


def _sleep(pool: Words, seen: Value) -> None:
    """The worker raises its flag and then reads the gate; the caller does the reverse. So one sees the other."""
    f = pool.function
    system.lock(f, pool.address(_MUTEX))
    with f.forever() as woken:
        pool.update("xchg", _SLEEPING, 1)
        f.break_if((pool.observe(_JOB + _GATE) >> 32).ne(seen), woken)
        system.wait(f, pool.address(_CONDITION), pool.address(_MUTEX))
    system.unlock(f, pool.address(_MUTEX))


def _share(job: Words, thread: Value) -> Words:
    return job.after((thread + 1) * _LINE)


def _thread_frame(parent: Words, thread: Value | int) -> Words:
    return Words(parent.address() + parent[Slot.FRAME_BYTES] * (thread + 1))


def _pause(f: Function, target: Target) -> None:
    if target.triple.startswith("x86_64"):
        f.call("llvm.x86.sse2.pause", VOID)
    elif target.triple.startswith(("aarch64", "arm64")):
        f.call("llvm.aarch64.hint", VOID, f.constant(I32, 1))


PARALLEL = Kernel("runtime.parallel", _write_parallel)
