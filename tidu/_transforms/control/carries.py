"""Records a user's loop body, and holds its carry to one type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu import _trees as tree
from tidu._paths import difference, leaf_names
from tidu._tracing.array import operands
from tidu._tracing.array.labels import common_labels
from tidu._tracing.record.boundary import ARRAY, Kind, as_argument, flatten_values, kind_of
from tidu._tracing.record.tidy import trace
from tidu_rules.errors import ShapeError
from tidu_rules.operation import ArrayGraph
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value, type_of

_KINDS = "bifc"  # of dtypes, in the order of promotion


class Body(NamedTuple):
    """`graph` maps `(*captured, *carry, *x)` to `(*carry, *y)`. `start` is the first carry, in its final types."""

    graph: ArrayGraph
    captured: tuple[PrimitiveValue, ...]
    start: list[Value]
    kinds: list[Kind]
    carry_structure: Any
    y_structure: Any


def can_take(weak: np.dtype[Any], dtype: np.dtype[Any]) -> bool:
    """Whether a Python scalar, held as `weak`, may become a `dtype`."""
    return _KINDS.index(weak.kind) <= _KINDS.index(dtype.kind.replace("u", "i"))


def as_dtype(leaf: Any, value: Value, dtype: np.dtype[Any]) -> Value:
    """`value`, that of the Python scalar `leaf`, as NumPy converts it: an integer that does not fit is an error."""
    return dtype.type(leaf) if type(leaf) in (int, float, complex) else operands.cast(value, dtype)


def trace_body(
    name: str, step: Callable[[Any, Sequence[Value]], tuple[Any, Any]], init: Any, x_types: Sequence[ArrayType] = ()
) -> Body:
    """Records `step(carry, x) -> (carry, y)`. A Python scalar in `init` takes the dtype that the body gives it."""
    leaves, (start, structure) = tree.leaves(init), flatten_values(init, f"the carry of {name}")
    kinds = [kind_of(leaf) for leaf in leaves]
    seen: list[Any] = []

    def flat(*values: Value) -> list[Value]:
        carry, y = step(tree.unflatten(structure, map(as_argument, values, kinds)), values[len(start) :])
        returned, (results, returned_structure) = tree.leaves(carry), flatten_values(carry, f"the carry of {name}")
        if returned_structure != structure:
            raise ShapeError(
                f"the body of {name} takes a carry with the structure {structure}, and returns {returned_structure}. "
                + difference(structure, returned_structure)
            )
        for position, (leaf, value, first) in enumerate(zip(returned, results, start)):
            if kind_of(leaf).weak and can_take(value.dtype, first.dtype):
                results[position] = as_dtype(leaf, value, first.dtype)
        ys, y_structure = flatten_values(y, f"what the body of {name} returns")
        seen[:] = [kind_of(leaf) for leaf in returned], y_structure
        return [*results, *ys]

    while True:
        graph, captured = trace(name, flat, [*map(type_of, start), *x_types])
        (returned_kinds, y_structure), before = seen, list(kinds)
        for position, (first, last, kind) in enumerate(zip(start, graph.output_types, returned_kinds)):
            if kinds[position].weak and kind.weak is not kinds[position].weak and can_take(first.dtype, last.dtype):
                start[position] = as_dtype(leaves[position], first, last.dtype)
                if not kind.weak:
                    kinds[position] = ARRAY
                elif last.dtype != first.dtype:
                    kinds[position] = kind
            elif kinds[position].labels and not common_labels([kinds[position].labels, kind.labels]):
                kinds[position] = ARRAY
        if kinds == before:
            break
    given, returned = [type_of(value) for value in start], list(graph.output_types[: len(start)])
    if given != returned:
        leaf, old, new = next(row for row in zip(leaf_names(structure, "carry"), given, returned) if row[1] != row[2])
        raise ShapeError(
            f"the body of {name} takes the {leaf} {old}, and returns {new}. Give the first carry the shape and dtype "
            "of the later ones."
        )
    return Body(graph, captured, start, kinds, structure, y_structure)
