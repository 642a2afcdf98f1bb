"""Small kernels and programs, built by hand."""

import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import F64, I64
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import host_target
from tidu._backends.cpu.program import KernelCall, Let, Parallel, Program
from tidu._backends.cpu.runtime.executable import Executable
from tidu._backends.cpu.runtime.native import Words
from tidu._backends.memory import Address, Buffer
from tidu_rules.sizes import Size
from tidu_rules.types import ArrayType

i, j, m, n = map(Size.named, "ijmn")


def kernel(write):
    def whole(f, target):
        write(f, Words(f.parameters[0]))
        f.finish(0)

    return Kernel(f"test.{write.__name__}", whole)


@kernel
def store(f, arguments):
    Words(arguments[0])[0] = arguments[1]


@kernel
def accumulate(f, arguments):
    Words(arguments[0]).update("add", 0, arguments[1])


@kernel
def double_plus_one(f, arguments):
    with f.loop(0, arguments[2]) as index:
        f.store(f.load(F64, Words(arguments[1]).pointer, index) * 2.0 + 1.0, Words(arguments[0]).pointer, index)


@kernel
def fail_if_equal(f, arguments):
    with f.when(arguments[0].eq(arguments[1])):
        f.leave(1)


@kernel
def meet(f, arguments):
    """Counts itself in, and waits until that many have."""
    Words(arguments[0]).update("add", 0, 1)
    with f.forever() as done:
        f.break_if(Words(arguments[0]).observe(0) >= arguments[1], done)
        system.yield_cpu(f)


@kernel
def store_thread(f, arguments):
    Words(arguments[0])[0] = f.call("PyThread_get_thread_ident", I64)


def array(shape, dtype=np.float64):
    type = ArrayType(shape, dtype)
    return Buffer(type.nbytes), type


def build(arguments, results, steps, threads=1, constants=(), **options):
    program = Program(tuple(arguments), tuple(results), tuple(constants), tuple(steps), **options)
    return Executable(program, host_target(), threads)


def twice_in_parallel(threads, parts=7):
    """4x + 3, by way of a private buffer."""
    x, y = array((n,)), array((n,))
    begin, count, chunk = map(Size.named, ("begin", "count", "chunk"))
    scratch = Address(Buffer(8 * chunk, private=True))
    body = (
        Let("begin", i * chunk),
        Let("count", chunk, "min", n - begin),
        KernelCall(double_plus_one, (scratch, Address(x[0], 8 * begin), count)),
        KernelCall(double_plus_one, (Address(y[0], 8 * begin), scratch, count)),
    )
    steps = [Let("chunk", n + parts - 1, "//", parts), Parallel("i", parts, body)]
    return build([x], [y], steps, threads, nanoseconds=np.inf)


def meeting(threads):
    """Ends only if that many threads run at once, and gives their ids."""
    ids, count = array((threads,), np.int64), Address(Buffer(8))
    body = KernelCall(store_thread, (Address(ids[0], 8 * i),)), KernelCall(meet, (count, threads))
    return build([], [ids], [KernelCall(store, (count, 0)), Parallel("i", threads, body)], threads, nanoseconds=np.inf)
