"""What loops written in plain Python cost, as multiples of Numba's time for the value alone."""

import resource
import statistics
import sys
import time
from types import FunctionType

import loop_workloads
import numpy as np
from timing import in_own_process, seconds_per_call

import tidu


def arguments_of(program, scale):
    return loop_workloads.PROGRAMS[program](np.random.default_rng(0), scale)


def on_numba(program):
    import numba.extending

    for helper in vars(loop_workloads).values():
        if isinstance(helper, FunctionType):
            numba.extending.register_jitable(helper)
    compiled, arguments = numba.njit(program), arguments_of(program, 1)
    return compiled(*arguments), seconds_per_call(lambda: compiled(*arguments))


def on_tidu(program, scale):
    """The value; the seconds of a value, a gradient and its first call; and the megabytes that a gradient needs."""
    arguments, alone, both = arguments_of(program, scale), tidu.jit(program), tidu.jit(tidu.value_and_grad(program))
    start = time.perf_counter()
    both.plan(*arguments)
    before = resident_megabytes()
    value, _ = both(*arguments)
    first, memory = time.perf_counter() - start, resident_megabytes() - before
    return value, *[seconds_per_call(lambda f=f: f(*arguments)) for f in (alone, both)], first, memory


def resident_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    print("| program | Numba, µs | value | with gradient | first call, s | time at 10× | MB | MB at 10× |")
    costs = []
    for program in loop_workloads.PROGRAMS:
        if program.__name__ in sys.argv[1:] or not sys.argv[1:]:
            expected, unit = in_own_process(on_numba, program)
            value, alone, both, first, memory = in_own_process(on_tidu, program, 1)
            _, _, larger, _, more = in_own_process(on_tidu, program, 10)
            np.testing.assert_allclose(value, expected, rtol=1e-9)
            costs.append((alone / unit, both / unit))
            cells = f"{unit * 1e6:,.0f}", *[f"{x:.2f}" for x in (*costs[-1], first)], f"{larger / both:.1f}×"
            print("|", " | ".join([program.__name__, *cells, f"{memory:.0f}", f"{more:.0f}"]), "|", flush=True)
    print("geometric means:", *[f"{statistics.geometric_mean(column):.2f}" for column in zip(*costs)])


if __name__ == "__main__":
    main()
