"""Decides from its own JVP rule whether a user's primitive is linear in some of its operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tidu._tracing.array.operands import as_value
from tidu_rules.errors import MissingRuleError, RuleError
from tidu_rules.operation import Operation
from tidu_rules.types import ArrayType


def linear_group(
    operation: Operation, types: Sequence[ArrayType], active: tuple[bool, ...], new_builder: Callable[[], Any]
) -> Sequence[int] | None:
    """The operands in which `operation` is linear jointly with the `active` ones, or `None` if it is not linear.

    It is linear if its derivative in the active operands does not read them. Another operand whose slope does not
    read them either is added to them, and so belongs to the group. Without a rule to go by, it is taken on trust.
    """
    verdicts, key = operation.primitive._linear_groups, (operation, tuple(types), active)
    if key in verdicts:
        return verdicts[key]
    chosen = {position for position, flag in enumerate(active) if flag}

    def is_constant_slope(positions: set[int]) -> bool | None:
        reads = _operands_read(operation, types, positions, new_builder())
        return None if reads is None else reads.isdisjoint(chosen)

    group: list[int] | None = sorted(chosen)
    try:
        if not is_constant_slope(chosen):
            group = None
    except (MissingRuleError, NotImplementedError):
        pass
    for position, type in enumerate(types):
        if group is not None and type.inexact and position not in chosen:
            try:
                group += [position] if is_constant_slope({position}) else []
            except (RuleError, NotImplementedError, TypeError):
                continue  # the rule need not serve an operand that is never differentiated
    return verdicts.keep(key, group)


def _operands_read(operation: Operation, types: Sequence[ArrayType], moving: set[int], builder: Any) -> set[int] | None:
    """The operands on which the derivative in the `moving` ones depends, or `None` if that derivative is zero."""
    with builder:
        primals = [builder.add_input(type) for type in types]
        outputs = [builder.add_input(type) for type in operation.result_types(tuple(types))]
        tangents = [builder.add_linear_input(type) if i in moving else None for i, type in enumerate(types)]
        results = operation.jvp(builder, *[list(map(builder.present, group)) for group in (primals, outputs, tangents)])
        needed = {builder.id_of(as_value(result)) for result in results if result is not None} & builder.linear
    if not needed:
        return None
    for node in reversed(builder.graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    reads_result = any(output.id in needed for output in outputs)
    return {position for position, primal in enumerate(primals) if reads_result or primal.id in needed}
