"""What a pattern reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from computegraph import LocalValueId
from tidu._backends.coverage import Formula, PatternKind
from tidu_rules.operation import Operation
from tidu_rules.source import Source

# Operations of one operand, each applied to the result of the last.
Steps: TypeAlias = tuple[Operation, ...]
# The way down to a loop's body: at each level a node's id, and a position in its operation's `graphs`.
Path: TypeAlias = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class PatternMatch:
    """The `nodes` that end in `root`, by id and in order, compute `results` from `operands`.

    The same first result comes from applying `before` to each operand, then the pattern's own formula, then `after`.
    That formula is the core `operation` for a product. For the other kinds each pattern's file describes its `params`.
    """

    kind: PatternKind
    root: int
    nodes: tuple[int, ...]
    operands: tuple[LocalValueId, ...]
    results: tuple[LocalValueId, ...]
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)
    operation: Operation | None = field(default=None, repr=False)
    before: tuple[Steps, ...] = field(default=(), repr=False)
    after: Steps = field(default=(), repr=False)
    path: Path = ()
    source: Source | None = None

    @property
    def formula(self) -> Formula:
        return self.kind.formula
