"""All that this backend asks of CuPy, other than its array functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

import numpy as np

from tidu_rules.errors import Error
from tidu_rules.types import ArrayType

# What the user wrote as a product and a sum is rounded twice, as in NumPy.
OPTIONS = ("--std=c++14", "--fmad=false")


def module_source(kernels: Iterable[str]) -> str:
    return "\n".join([resources.files(__package__).joinpath("prelude.cuh").read_text(), *kernels])


class Device:
    """The current device. Work goes to its current stream."""

    def __init__(self) -> None:
        try:
            import cupy
            import cupyx.scipy.linalg
        except ImportError as error:
            raise Error('Backend.CUDA runs through CuPy. Install it with: pip install ".[cuda]"') from error
        if not cupy.is_available():
            raise Error("Backend.CUDA found no CUDA device. Check the driver with nvidia-smi, or leave out backend=.")
        self.xp, self.xpx = cupy, cupyx

    @property
    def number(self) -> int:
        return self.xp.cuda.runtime.getDevice()

    def load(self, kernels: Iterable[str]) -> Callable[[str], Any]:
        """Gives each kernel by name, as a function of a grid, a block and the arguments."""
        return functools.cache(self.xp.RawModule(code=module_source(kernels), options=OPTIONS).get_function)

    def upload(self, value: Any) -> Any:
        """An array on this device, in C order and native byte order. It is `value` if that is one."""
        return self.xp.asarray(value, value.dtype.newbyteorder("="), order="C")

    def download(self, array: Any) -> np.ndarray:
        return self.xp.asnumpy(array)

    def address(self, array: Any) -> int:
        return array.data.ptr

    def view(self, base: Any, offset: int, type: ArrayType, strides: Iterable[Any]) -> Any:
        """`offset` counts bytes from the start of `base`, and `strides` count elements."""
        steps = tuple(stride * type.dtype.itemsize for stride in strides)
        return self.xp.ndarray(type.shape, type.dtype, base.data + offset, steps)

    def copy(self, target: Any, target_offset: int, source: Any, source_offset: int, nbytes: int) -> None:
        (target.data + target_offset).copy_from_device_async(source.data + source_offset, nbytes)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Records the launches and copies of `work` as a CUDA graph, without running them. Gives its replay."""
        with self.xp.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot be captured
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()
        return graph.launch

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()
