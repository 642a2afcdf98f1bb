"""Makes SciPy's BLAS and LAPACK known to the linker by name, so that object code holds no address."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
from collections.abc import Iterable

import llvmlite.binding as llvm

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import I32, I64, VOID, Type
from tidu._backends.cpu.runtime import c_api

SHARING, GET_THREADS, SET_THREADS = "tidu_blas_sharing", "tidu_blas_get_threads", "tidu_blas_set_threads"

# The pairs of functions that get and set a BLAS's number of threads.
_THREAD_CONTROLS = (
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)

_INTEGERS = {b"int": I32, b"int64_t": I64, b"npy_int64": I64}

# A lock, the number of kernels inside BLAS, and the number of threads that it had before the first of them.
_sharing = (ctypes.c_int32 * 3)()


def symbol(name: str) -> str:
    return f"tidu_blas_{name}"


def register(names: Iterable[str]) -> None:
    """Must come before a kernel that calls `names` is loaded, even from the cache."""
    _register_thread_control()
    for name in names:
        _register(name)


@functools.cache
def _register(name: str) -> None:
    llvm.add_symbol(symbol(name), _exported(f"scipy_{name}_") or cython_pointer(name))


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    """Opening SciPy's files finds its BLAS without the long import of `scipy.linalg`."""
    scipy = importlib.util.find_spec("scipy")
    try:
        return [*map(ctypes.CDLL, system.blas_files(os.path.dirname(scipy.origin)))] if scipy and scipy.origin else []
    except OSError:
        return []


def _exported(name: str) -> int | None:
    return system.address_of(name, _libraries())


@functools.cache
def integer() -> Type:
    """The type of the library's integers. `VOID` if SciPy calls it by a name that is not known here."""
    if _exported("scipy_idamax_"):  # a build with 64-bit integers puts a suffix on its names
        return I32
    return _INTEGERS.get(c_api.capsule_name(_capsule("idamax")).partition(b" (")[0], VOID)


def cython_pointer(name: str) -> int:
    """The way that serves any build of SciPy, and not just the wheels with their own OpenBLAS."""
    return c_api.capsule_pointer(_capsule(name))


def _capsule(name: str) -> object:
    from scipy.linalg import cython_blas, cython_lapack

    return dict(cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__)[name]


@functools.cache
def thread_control() -> tuple[int, int] | None:
    """The addresses of the functions that get and set the number of threads, if this BLAS has them."""
    pairs = ((_exported(get), _exported(set)) for get, set in _THREAD_CONTROLS)
    return next(((get, set) for get, set in pairs if get and set), None)


@functools.cache
def _register_thread_control() -> None:
    if control := thread_control():
        for name, address in zip((GET_THREADS, SET_THREADS, SHARING), (*control, ctypes.addressof(_sharing))):
            llvm.add_symbol(name, address)
        system.register_at_fork(after_in_child=functools.partial(_forget_other_threads, control[1]))


def _forget_other_threads(set_threads: int) -> None:
    if _sharing[1]:
        ctypes.CFUNCTYPE(None, ctypes.c_int32)(set_threads)(_sharing[2])
    _sharing[0] = _sharing[1] = 0
