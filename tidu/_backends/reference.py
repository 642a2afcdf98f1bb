"""The reference backend: NumPy, one operation at a time. It ends every chain, and is the oracle for all the others.

NumPy's bits depend on the layout of its operands and on the number of BLAS threads, so both are pinned here.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import computegraph
from tidu._backends.backend import Backend
from tidu._backends.binding import bind
from tidu._backends.compiled import Compiled, PlannedKernel, name_of
from tidu._tracing.record.replay import compiled_graph
from tidu._transforms.control.scan import scan
from tidu._transforms.control.switch import switch
from tidu._transforms.control.while_loop import while_loop
from tidu._transforms.control.with_size import with_size
from tidu_rules.builder import PrimitiveBuilder
from tidu_rules.costs import estimate
from tidu_rules.facts import facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitive import Primitive
from tidu_rules.scope import SCOPE, Scope


class _OneBlasThread:
    """BLAS's thread count belongs to the process, so the first in lowers it and the last out restores it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit = self._libraries.limit(limits=1)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


def run_node(node: ArrayNode, operands: Sequence[Any], sizes: Mapping[str, int]) -> Sequence[Any]:
    """The results of one node of a core graph. Errors name the node's line."""
    operation, facts = node.operation, facts_of(node)
    if operation.primitive in _CONTROL:
        return _CONTROL[operation.primitive](node, list(operands), sizes)
    operation = operation.with_sizes(sizes) if sizes else operation
    operands = [np.asarray(x, order="C") if x.ndim else x[()] for x in operands]
    scope = Scope(PrimitiveBuilder("the reference backend"), None)
    scope.source, token = node.source, SCOPE.set(scope)
    may_use_blas = operation.primitive._built_in and facts.calls_blas and not facts.fusible
    try:
        with np.errstate(all="ignore"), _one_blas_thread() if may_use_blas else contextlib.nullcontext():
            return operation.evaluate(operands)
    finally:
        SCOPE.reset(token)


def run_graph(graph: ArrayGraph, values: Sequence[Any], sizes: Mapping[str, int]) -> list[Any]:
    return computegraph.evaluate(compiled_graph(graph), values, lambda node, operands: run_node(node, operands, sizes))


def _scan(node: ArrayNode, operands: list[Any], sizes: Mapping[str, int]) -> list[Any]:
    params = node.operation.with_sizes(sizes).params
    fixed, count = params["constants"], params["carries"]
    constants, carry, xs = operands[:fixed], operands[fixed : fixed + count], operands[fixed + count :]
    stacks = [np.empty(type.with_sizes(sizes).shape, type.dtype) for type in node.types[count:]]
    for i in range(params["length"])[:: -1 if params["reverse"] else 1]:
        results = run_graph(node.operation.params["body"], [*constants, *carry, *[x[i] for x in xs]], sizes)
        carry = results[:count]
        for stack, y in zip(stacks, results[count:]):
            stack[i] = y
    return [*carry, *stacks]


def _while_loop(node: ArrayNode, operands: list[Any], sizes: Mapping[str, int]) -> list[Any]:
    params = node.operation.params
    constants, carry = operands[: params["constants"]], operands[params["constants"] :]
    while run_graph(params["test"], [*constants, *carry], sizes)[0]:
        carry = run_graph(params["body"], [*constants, *carry], sizes)
    return carry


def _switch(node: ArrayNode, operands: list[Any], sizes: Mapping[str, int]) -> list[Any]:
    branches = node.operation.params["branches"]
    return run_graph(branches[min(max(int(operands[0]), 0), len(branches) - 1)], operands[1:], sizes)


def _with_size(node: ArrayNode, operands: list[Any], sizes: Mapping[str, int]) -> list[Any]:
    params = node.operation.params
    return run_graph(params["body"], operands[1:], {**sizes, params["name"]: int(operands[0])})


_CONTROL: Mapping[Primitive, Callable[[ArrayNode, list[Any], Mapping[str, int]], list[Any]]] = {
    scan: _scan,
    while_loop: _while_loop,
    switch: _switch,
    with_size: _with_size,
}


class Reference(Compiled):
    def __init__(self, graph: ArrayGraph, lower_bounds: Mapping[str, int]) -> None:
        self._graph, self._lower_bounds = graph, lower_bounds

    def run(self, *arrays: Any) -> list[Any]:
        values, sizes = bind(self._graph.input_types, self._lower_bounds, arrays)
        return [np.array(result, order="C") for result in run_graph(self._graph, values, sizes)]

    @functools.cached_property
    def kernels(self) -> Sequence[PlannedKernel]:
        held: dict[int, int] = {}
        kernels, live = [], 0
        for node, _, writes, releases in compiled_graph(self._graph).instructions:
            held.update({slot: estimate(type.nbytes) for slot, type in zip(writes, node.types)})
            live += sum(held[slot] for slot in writes)
            kernels.append(
                PlannedKernel(name_of(node), Backend.REFERENCE, (node,), live_bytes=live, _graph=self._graph)
            )
            live -= sum(held.pop(slot, 0) for slot in releases)
        return kernels

    @property
    def peak_bytes(self) -> int:  # type: ignore[override]
        return max((kernel.live_bytes for kernel in self.kernels), default=0)

    def profile(self, *arrays: Any) -> Sequence[float]:
        values, sizes = bind(self._graph.input_types, self._lower_bounds, arrays)
        seconds = []

        def timed(node: ArrayNode, operands: list[Any]) -> Sequence[Any]:
            start = time.perf_counter()
            results = run_node(node, operands, sizes)
            seconds.append(time.perf_counter() - start)
            return results

        computegraph.evaluate(compiled_graph(self._graph), values, timed)
        return seconds
