"""An effect, such as a line in a log, needs no JVP rule unless a derivative flows from its results to an output."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tidu_rules.builder import apply
from tidu_rules.contracts import missing_rule
from tidu_rules.operation import Operation
from tidu_rules.primitive import Primitive
from tidu_rules.source import Source
from tidu_rules.values import Value


class UnknownSlope(NamedTuple):
    """Stands for the tangent of such a result, or of what is computed from one, or for its place on a tape."""

    name: str
    source: Source | None


def is_effect_without_rule(operation: Any) -> bool:
    return isinstance(operation, Operation) and operation.primitive.effectful and operation.primitive._jvp_rule is None


def with_unknown_slope(name: str, result: Value, operands: Sequence[Value]) -> Value:
    """`result`, as if the effect called `name` had made it from `operands`."""
    mark = Primitive(name, _first, _first, effectful=True, copies=False)
    mark.def_lowering(_first)
    mark.def_batch(lambda values, axes: ([mark(*values)], axes[:1]))
    return apply(mark.bind(), [result, *operands])[0]


def _first(x: Any, *others: Any) -> Any:
    return x


def unknown_among(slopes: Iterable[Any], has_effect: bool = False) -> UnknownSlope | None:
    """The one that an operation passes on to its results. A linear effect must run, so it cannot wait."""
    unknown = next((slope for slope in slopes if type(slope) is UnknownSlope), None)
    if unknown and has_effect:
        raise missing_rule(unknown.name, "JVP", "a derivative flows through it", unknown.source)
    return unknown


def require_known(slopes: Iterable[Any]) -> None:
    unknown_among(slopes, has_effect=True)
