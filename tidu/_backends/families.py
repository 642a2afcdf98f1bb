"""The families of core operations that a loop nest can compute."""

from __future__ import annotations

from tidu_rules.built_in import Elementwise
from tidu_rules.operation import ArrayNode

VIEWS = frozenset(["broadcast", "reshape", "permute", "slice", "windows"])
SOURCES = frozenset(["constant", "iota", "size_value"])
PIECEWISE = frozenset(["concatenate", "embed", "update"])
REDUCTIONS = {"reduce_sum": "add", "reduce_prod": "multiply", "reduce_max": "maximum", "reduce_min": "minimum"}
_LOOP_OPERATIONS = VIEWS | SOURCES | PIECEWISE | {*REDUCTIONS, "gather", "scatter", "overlap_add"}


def is_loop_operation(node: ArrayNode) -> bool:
    primitive = node.operation.primitive
    return isinstance(primitive, Elementwise) or (primitive._built_in and primitive.name in _LOOP_OPERATIONS)
