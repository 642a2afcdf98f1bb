"""A compiled function, with every stage that led to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tidu._backends.backend import Backend
from tidu._backends.compiled import Compiled, PlannedKernel
from tidu._backends.coverage import Numerics
from tidu_rules.operation import ArrayGraph


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """`graph` is what was recorded and `lowered` the same, node for node. `core` is that inlined and simplified, and
    `elected` has the winning `patterns` in it.
    """

    graph: ArrayGraph
    lowered: ArrayGraph
    core: ArrayGraph
    elected: ArrayGraph
    candidates: Sequence[Any]
    patterns: Sequence[Any]
    choices: Sequence[Any]
    numerics: Numerics
    backend: Backend
    _compiled: Compiled = field()

    @property
    def kernels(self) -> Sequence[PlannedKernel]:
        return self._compiled.kernels

    @property
    def peak_bytes(self) -> int:
        """The most memory that temporaries take during a call. Arguments, results and constants are not counted."""
        return self._compiled.peak_bytes
