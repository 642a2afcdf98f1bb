"""The CUDA backend's front door."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tidu._backends.binding import as_array, fit, is_on_device
from tidu._backends.compiled import Compiled, PlannedKernel
from tidu._backends.coverage import Numerics
from tidu._backends.cuda.device import Device
from tidu._backends.cuda.executable import Executable
from tidu_rules.operation import ArrayGraph, graph_with_sizes

_MOST_SPECIALISATIONS = 16  # each has an arena


def compile_graph(graph: ArrayGraph, numerics: Numerics, lower_bounds: Mapping[str, int]) -> Compiled:
    return _DevicePlan(graph, lower_bounds, Device())


def _specialised(device: Device, graph: ArrayGraph, number: int, sizes: tuple[tuple[str, int], ...]) -> Executable:
    return Executable(device, graph_with_sizes(graph, dict(sizes)) if sizes else graph)


class _DevicePlan(Compiled):
    """Compiled for each device, and each value of the named sizes. It describes itself as it last ran."""

    def __init__(self, graph: ArrayGraph, lower_bounds: Mapping[str, int], device: Device) -> None:
        self._types, self._lower_bounds, self._device = graph.input_types, lower_bounds, device
        self._executable = functools.lru_cache(_MOST_SPECIALISATIONS)(functools.partial(_specialised, device, graph))
        self._kernels: Sequence[PlannedKernel] = ()
        if not any(type.symbolic for type in self._types):
            self._select({})

    def _select(self, sizes: Mapping[str, int]) -> Executable:
        executable = self._executable(self._device.number, tuple(sizes.items()))
        self._kernels, self.peak_bytes = executable.kernels, executable.peak_bytes
        return executable

    def _bind(self, values: Sequence[Any]) -> tuple[Executable, list[Any]]:
        arrays = [x if is_on_device(x) else as_array(x, type) for x, type in zip(values, self._types)]
        executable = self._select(fit(self._types, self._lower_bounds, [*arrays, *values[len(arrays) :]]))
        return executable, list(map(self._device.upload, arrays))

    def run(self, *arrays: Any) -> list[Any]:
        """The results stay on the device if any argument was there."""
        executable, arguments = self._bind(arrays)
        results = executable.run(arguments)
        return results if any(map(is_on_device, arrays)) else [self._device.download(result) for result in results]

    @property
    def kernels(self) -> Sequence[PlannedKernel]:
        return self._kernels

    def profile(self, *arrays: Any) -> Sequence[float]:
        executable, arguments = self._bind(arrays)
        seconds = [0.0] * len(executable.kernels)
        executable.run(arguments, seconds)
        return seconds
