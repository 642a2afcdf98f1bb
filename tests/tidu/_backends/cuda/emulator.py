"""A stand-in for CuPy, with just the calls that the backend makes. Kernels are compiled by g++ and run on the CPU."""

import contextlib
import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np
import scipy.linalg


class Pointer:
    def __init__(self, owner, ptr):
        self.owner, self.ptr = owner, ptr

    def __add__(self, nbytes):
        return Pointer(self.owner, self.ptr + nbytes)

    def copy_from_device_async(self, source, nbytes):
        submit(lambda target=self.ptr, source=source.ptr: ctypes.memmove(target, source, nbytes))


class DeviceArray(np.ndarray):
    __cuda_array_interface__ = np.ndarray.__array_interface__

    @property
    def data(self):
        return Pointer(self, self.ctypes.data)

    def __getitem__(self, index):
        return np.asarray(super().__getitem__(index)).view(DeviceArray)


class Stream:
    """Work is done at once, unless it is being captured."""

    captured = None

    def __init__(self, non_blocking):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def begin_capture(self):
        Stream.captured = []

    def end_capture(self):
        work, Stream.captured = Stream.captured, None

        def launch():
            cupy.graph_launches += 1
            for item in work:
                item()

        return types.SimpleNamespace(launch=launch)


def submit(work):
    work() if Stream.captured is None else Stream.captured.append(work)


def eager(function):
    """CuPy allocates, waits or calls cuBLAS in these, none of which can be captured."""

    def call(*arguments, **keywords):
        assert Stream.captured is None
        with np.errstate(all="ignore"):
            return function(*arguments, **keywords)

    return call


@functools.cache
def compiled(code, options):
    kernels = dict(re.findall(r"__launch_bounds__\(\d+\) (\w+)(\(.*?\n}\n)", code, re.DOTALL))
    entries = []
    for name, text in kernels.items():
        parameters = text[1 : text.index(")")].split(", ")
        passed = ", ".join(f"({parameter.split()[0]})given[{i}]" for i, parameter in enumerate(parameters))
        entries.append(f'extern "C" void enter_{name}(long long* given) {{ {name}({passed}); }}')
    with tempfile.TemporaryDirectory() as folder:
        library, header = Path(folder, "kernels.so"), Path(__file__).with_suffix(".h")
        command = [
            shutil.which("g++"),
            "-std=c++14",
            "-shared",
            "-fPIC",
            "-include",
            header,
            "-xc++",
            "-",
            "-o",
            library,
        ]
        subprocess.run(command, input="\n".join([code, *entries]), text=True, check=True)
        return ctypes.CDLL(str(library)), kernels


class RawModule:
    def __init__(self, *, code, options):
        self.code, self.options = code, options

    def get_function(self, name):
        library, kernels = compiled(self.code, self.options)

        def launch(grid, block, arguments):
            assert grid[0] > 0 and all(type(x) is np.int64 for x in arguments)
            given = (ctypes.c_longlong * len(arguments))(*arguments)
            submit(lambda: library.launch(library[f"enter_{name}"], *grid, *block, "across_" in kernels[name], given))

        return launch


def empty(shape, dtype):
    """Filled with what reads as NaN, so that an entry which is never written shows."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 1 if array.dtype == bool else 255
    return array.view(DeviceArray)


def view(shape, dtype, memptr, strides):
    """NumPy checks that it lies inside the allocation."""
    owner = np.asarray(memptr.owner).reshape(-1).view(np.uint8)
    return np.ndarray(shape, dtype, owner, memptr.ptr - owner.ctypes.data, strides).view(DeviceArray)


def upload(value, dtype=None, order=None):
    return (np.asarray if isinstance(value, DeviceArray) else np.array)(value, dtype, order=order).view(DeviceArray)


def download(array):
    cupy.downloads += 1
    return np.array(array)


cupy = types.SimpleNamespace(
    downloads=0,
    graph_launches=0,
    is_available=lambda: True,
    RawModule=RawModule,
    ndarray=view,
    empty=eager(empty),
    zeros=eager(lambda shape, dtype: np.zeros(shape, dtype).view(DeviceArray)),
    asarray=eager(upload),
    asnumpy=eager(download),
    linalg=types.SimpleNamespace(cholesky=eager(np.linalg.cholesky)),
    fft=np.fft,
    cuda=types.SimpleNamespace(
        Stream=Stream,
        runtime=types.SimpleNamespace(getDevice=lambda: 0),
        get_current_stream=lambda: types.SimpleNamespace(synchronize=eager(lambda: None)),
    ),
    **{name: eager(getattr(np, name)) for name in ("matmul", "pad", "cumsum", "where")},
)
cupyx = types.SimpleNamespace(
    errstate=lambda *, linalg: contextlib.nullcontext(), scipy=types.SimpleNamespace(linalg=scipy.linalg)
)
MODULES = {"cupy": cupy, "cupyx": cupyx, "cupyx.scipy": cupyx.scipy, "cupyx.scipy.linalg": scipy.linalg}
