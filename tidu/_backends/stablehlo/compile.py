"""Runs a module through jaxlib's client, on the first device that it has."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tidu._backends.backend import Backend
from tidu._backends.binding import bind
from tidu._backends.compiled import Compiled, PlannedKernel
from tidu._backends.coverage import Numerics
from tidu._backends.stablehlo.translate import translate
from tidu_rules.errors import Error
from tidu_rules.operation import ArrayGraph

_MOST_SPECIALISATIONS = 64


def compile_graph(
    graph: ArrayGraph, numerics: Numerics, lower_bounds: Mapping[str, int], matches: Sequence[Any] = ()
) -> Compiled:
    return _Translated(graph, lower_bounds, matches)


def _import_jax() -> Any:
    try:
        import jax
    except ImportError as error:
        raise Error('Backend.STABLEHLO runs through jaxlib. Install it with: pip install ".[xla]"') from error
    return jax


class _Executable:
    """A graph of fixed sizes, compiled."""

    def __init__(self, graph: ArrayGraph, matches: Sequence[Any], sizes: tuple[tuple[str, int], ...]) -> None:
        self._jax = _import_jax()
        from jaxlib import xla_client

        text, self._failures = translate(graph, matches, dict(sizes), checked=True)
        self._device = self._jax.local_devices()[0]
        devices = xla_client.DeviceList((self._device,))
        self._loaded = self._device.client.compile_and_load(text, devices, xla_client.CompileOptions())
        self.peak_bytes: int = self._loaded.get_compiled_memory_stats().temp_size_in_bytes

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Without this, which holds for this thread and block alone, jax would narrow 64-bit arguments.
        with self._jax.enable_x64(True):
            buffers = self._loaded.execute([self._jax.device_put(array, self._device) for array in arrays])
            *results, status = [np.array(buffer, order="C") for buffer in buffers]
        if status:
            error, message = self._failures[int(status) - 1]
            raise error(message)
        return results


class _Translated(Compiled):
    """XLA needs fixed sizes, so a graph with named ones is compiled for each value that calls give them."""

    def __init__(self, graph: ArrayGraph, lower_bounds: Mapping[str, int], matches: Sequence[Any]) -> None:
        self._graph, self._lower_bounds = graph, lower_bounds
        self._executable = functools.lru_cache(_MOST_SPECIALISATIONS)(functools.partial(_Executable, graph, matches))
        if any(type.symbolic for type in graph.input_types):
            _import_jax()
        else:
            self.peak_bytes = self._executable(()).peak_bytes

    def run(self, *arrays: Any) -> list[Any]:
        values, sizes = bind(self._graph.input_types, self._lower_bounds, arrays)
        executable = self._executable(tuple(sizes.items()))
        self.peak_bytes = executable.peak_bytes
        return executable.run(values)

    @property
    def kernels(self) -> Sequence[PlannedKernel]:
        return [
            PlannedKernel(
                "module", Backend.STABLEHLO, self._graph.nodes, live_bytes=self.peak_bytes, _graph=self._graph
            )
        ]

    def profile(self, *arrays: Any) -> Sequence[float]:
        start = time.perf_counter()
        self.run(*arrays)
        return [time.perf_counter() - start]
