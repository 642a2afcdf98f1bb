"""What it costs to call a user's primitive: in a compiled loop, on a large array, and under `vmap(grad(...))`."""

import ctypes
import ctypes.util
import functools
import math
import warnings

import numpy as np
import scipy.special
from timing import seconds_per_call, time_ratio

import tidu

TRIPS, LARGE, POINTS = 100_000, 2_000_000, 20_000


def same(x):
    return x


def seconds_per_trip(op):
    """All of a trip, with the routine's own time. Each trip waits for the one before."""
    compiled = tidu.jit(lambda x: tidu.fori_loop(0, TRIPS, lambda i, x: op(x) + 0.5, x))
    compiled(0.3)
    return seconds_per_call(lambda: compiled(0.3)) / TRIPS


def in_a_loop():
    warnings.filterwarnings("ignore", "a compiled loop has gone back to Python")  # which is what is timed
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    for name in ("fabs", "erf"):
        op = tidu.Primitive(name, getattr(math, name), same)
        print(f"  {name}, Python impl  {seconds_per_trip(op) * 1e9:8.0f} ns")
        op.def_native(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)((name, libm)))
        print(f"  {name}, def_native   {seconds_per_trip(op) * 1e9:8.1f} ns")
    print(f"  dawsn, Python impl {seconds_per_trip(tidu.Primitive('dawson', scipy.special.dawsn, same)) * 1e9:7.0f} ns")


def on_a_large_array():
    x = np.linspace(0, 3, LARGE)
    for routine in (np.negative, np.cumsum, scipy.special.dawsn):
        for copies in (True, False):
            op = tidu.Primitive(routine.__name__, routine, same, copies=copies)
            calls = [functools.partial(f, x) for f in (op, tidu.jit(op))]
            plain, compiled = (time_ratio(call, functools.partial(routine, x)) for call in calls)
            print(f"  {routine.__name__:9} copies={copies!s:6} {plain:5.2f} plain {compiled:5.2f} under jit")


def batched_gradient():
    dawson, x = tidu.Primitive("dawson", scipy.special.dawsn, same), np.linspace(-3, 3, POINTS)
    dawson.def_derivative(lambda x: 1 - 2 * x * dawson(x))
    gradient = tidu.vmap(tidu.grad(dawson))
    for name, f in {
        "by hand": lambda x: 1 - 2 * x * scipy.special.dawsn(x),
        "plain": gradient,
        "jit": tidu.jit(gradient),
    }.items():
        print(f"  {name:8} {seconds_per_call(functools.partial(f, x)) * 1e3:6.2f} ms")


if __name__ == "__main__":
    print("A trip of a compiled loop")
    in_a_loop()
    print(f"A call on {LARGE:,} entries, over the bare routine")
    on_a_large_array()
    print(f"vmap(grad(dawson)) on {POINTS:,} points")
    batched_gradient()
