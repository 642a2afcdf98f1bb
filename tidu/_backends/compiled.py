"""What a backend makes of a core graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tidu._backends.backend import Backend
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.source import Source
from tidu_rules.subgraphs import nodes_within

Declined: TypeAlias = tuple[tuple[Backend, str], ...]  # each with its reason


@dataclass(frozen=True)
class PlannedKernel:
    """One step of a plan: the nodes that it computes, who serves it, and why those ahead in the chain did not."""

    name: str
    backend: Backend
    nodes: tuple[ArrayNode, ...]
    declined: Declined = ()
    threaded: bool = False
    depth: int = 0  # how many loops and branches it is inside
    live_bytes: int = 0  # of temporaries, while it runs
    transfer_bytes: int = 0  # between the host and a device
    transfer_seconds: float = 0.0  # an estimate
    _graph: ArrayGraph | None = field(default=None, repr=False, compare=False)  # that the nodes belong to

    @property
    def sources(self) -> tuple[Source, ...]:
        nodes = (node for outer in self.nodes for node in (outer, *nodes_within(outer.operation)))
        return tuple(dict.fromkeys(node.source for node in nodes if node.source))


def name_of(node: ArrayNode) -> str:
    """What a plan calls the work of `node`. A user's primitive that is left in a plan is a call to its `impl`."""
    operation = node.operation
    return operation.name if operation.primitive._built_in or operation.graphs else f"{operation.name}.impl"


class Compiled:
    """A graph that is ready to run."""

    peak_bytes = 0  # of temporaries

    def run(self, *arrays: Any) -> list[Any]:
        """The results, for arguments in any layout. Each is fresh, or an argument that was to be updated in place."""
        raise NotImplementedError

    @property
    def kernels(self) -> Sequence[PlannedKernel]:
        raise NotImplementedError

    def profile(self, *arrays: Any) -> Sequence[float]:
        """Runs once, and gives the seconds spent in each of `kernels`."""
        raise NotImplementedError

    def entry(self, arguments: Any, result: Any, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """A quicker way in for calls that match the templates, if the backend has one."""
        return fallback
