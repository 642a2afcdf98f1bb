"""Whole rules, made from the little that an author has to say about a common kind of primitive."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu_rules.errors import RuleError, ShapeError
from tidu_rules.sizes import Shape, same, untraced
from tidu_rules.source import definition_source
from tidu_rules.types import ArrayType, broadcast_shape
from tidu_rules.values import Linear

if TYPE_CHECKING:
    from tidu_rules.builder import PrimitiveBuilder
    from tidu_rules.primitive import Primitive


def sum_of_terms(*terms: Callable[..., Any] | None) -> Callable[..., list[Any]]:
    """A JVP rule for one result, to which operand `i` contributes `terms[i](tangent, *operands, **params)`."""

    def rule(builder: Any, primals: Any, outputs: Any, tangents: Any, /, **params: Any) -> list[Any]:
        parts = [term(t, *primals, **params) for term, t in zip(terms, tangents) if term and t is not None]
        return [conform(sum(parts[1:], parts[0]), outputs[0]) if parts else None]

    return rule


def jvp_from_slopes(name: str, slopes: Sequence[Callable[..., Any] | None]) -> Callable[..., list[Any]]:
    def term(slope: Callable[..., Any]) -> Callable[..., Any]:
        return lambda tangent, /, *primals, **params: tangent * slope(*primals, **params)

    total = sum_of_terms(*[slope and term(slope) for slope in slopes])

    def rule(builder: Any, primals: Any, outputs: Any, tangents: Any, /, **params: Any) -> list[Any]:
        if len(slopes) != len(primals) or len(outputs) != 1:
            raise RuleError(
                f"def_derivative needs one result and one partial for each operand, but {name} has "
                f"{len(outputs)} results, {len(primals)} operands and {len(slopes)} partials.",
                definition_source(rule),
            )
        return total(builder, primals, outputs, tangents, **params)

    return written_at(next(filter(None, slopes), None), rule)


def jvp_of_linear(primitive: Primitive) -> Callable[..., list[Any]]:
    def rule(builder: Any, primals: Any, outputs: Any, tangents: Any, /, **params: Any) -> list[Any]:
        pairs = zip(primals, tangents)
        filled = [t if t is not None else np.zeros_like(x) if x.dtype.kind in "fc" else x for x, t in pairs]
        return [y if y.dtype.kind in "fc" else None for y in as_list(primitive(*filled, **params))]

    return rule


def jvp_of_multilinear(primitive: Primitive, *groups: Sequence[int]) -> Callable[..., list[Any]]:
    """For one result, which is jointly linear in each of the `groups` of operands."""

    def rule(builder: Any, primals: Any, outputs: Any, tangents: Any, /, **params: Any) -> list[Any]:
        terms = []
        for group in groups:
            if any(t is not None and i in group for i, t in enumerate(tangents)):
                pairs = enumerate(zip(primals, tangents))
                operands = [x if i not in group else np.zeros_like(x) if t is None else t for i, (x, t) in pairs]
                terms.append(primitive(*operands, **params))
        return [sum(terms[1:], terms[0]) if terms else None]

    return rule


def transpose_of_linear(primitive: Primitive, transpose: Callable[..., Any]) -> Callable[..., Any]:
    def rule(builder: PrimitiveBuilder, cotangents: Any, inputs: Any, /, **params: Any) -> Any:
        if _is_whole_rule(transpose, len(cotangents), params):
            return transpose(builder, cotangents, inputs, **params)
        types = primitive._result_types(tuple(x.type for x in inputs), params)
        results = as_list(transpose(*with_zeros(builder, cotangents, types), **params))
        if len(results) != len(inputs):
            return results
        return [result if isinstance(x, Linear) else None for result, x in zip(results, inputs)]

    return rule


def _is_whole_rule(function: Callable[..., Any], results: int, params: Mapping[str, Any]) -> bool:
    """Whether `function` takes `(builder, cotangents, inputs)`, and not one cotangent for each result."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return False

    def takes(count: int) -> bool:
        try:
            return signature.bind(*range(count), **params) is not None
        except TypeError:
            return False

    if results != 3:
        return takes(3) and not takes(results)
    # With three results both forms take three arguments. Whole rules that were released are known by their names.
    names = list(signature.parameters)
    return len(names) >= 3 and (names[0] in ("builder", "b", "_") or names[2] == "inputs")


def batch_entry_by_entry(primitive: Primitive) -> Callable[..., Any]:
    """The operands get one shape, since `impl` and `infer` need not broadcast.

    It declines if `infer` does not give that shape to the results, as when it was written for scalars.
    """

    def common_shape(types: Sequence[ArrayType], params: Mapping[str, Any]) -> Shape | None:
        """That of all the operands and results, if they have one."""
        shape = broadcast_shape(*types)
        try:
            results = primitive._result_types(tuple(types), params)
        except (ShapeError, ValueError, TypeError, AssertionError):
            return None
        return shape if all(y.shape == shape for y in results) else None

    def rule(values: Any, axes: Any, /, **params: Any) -> Any:
        size = next(untraced(x.shape[axis]) for x, axis in zip(values, axes) if axis is not None)
        examples = [
            ArrayType([n for i, n in enumerate(x.shape) if i != axis], x.dtype) for x, axis in zip(values, axes)
        ]
        if (example := common_shape(examples, params)) is None:
            return NotImplemented
        shape = (size, *example)
        if common_shape([type.with_shape(shape) for type in examples], params) is None:
            return NotImplemented
        whole = [conform(x, ArrayType(shape, x.dtype)) for x in with_aligned_batch(values, axes)]
        results = as_list(primitive(*whole, **params))
        return results, [0] * len(results)

    return written_at(primitive.impl, rule)


def with_aligned_batch(values: Sequence[Any], axes: Sequence[int | None]) -> list[Any]:
    """`values`, shaped to broadcast against each other as one example of each does, behind a leading batch axis."""
    rank = max(x.ndim - (axis is not None) for x, axis in zip(values, axes))
    aligned = []
    for x, axis in zip(values, axes):
        if axis is not None:
            x = np.moveaxis(x, axis, 0)
            x = np.reshape(x, (x.shape[0], *[1] * (rank + 1 - x.ndim), *x.shape[1:]))
        aligned.append(x)
    return aligned


def conform(array: Any, like: Any) -> Any:
    """`array` cast and broadcast to the dtype and shape of `like`."""
    if array.dtype.kind == "c" and like.dtype.kind != "c":
        array = np.real(array)
    array = array if array.dtype == like.dtype else array.astype(like.dtype)
    return array if same(array.shape, like.shape) else np.broadcast_to(array, like.shape)


def with_zeros(builder: PrimitiveBuilder, derivatives: Sequence[Any], types: Sequence[Any]) -> list[Any]:
    """`derivatives`, with arrays in place of `None`."""
    pairs = zip(derivatives, types)
    return [np.broadcast_to(builder.as_array(t.dtype.type(0)), t.shape) if x is None else x for x, t in pairs]


def as_list(results: Any) -> list[Any]:
    return list(results) if type(results) in (list, tuple) else [results]


def written_at(original: Any, rule: Callable[..., Any]) -> Callable[..., Any]:
    """`rule`, whose faults will be reported at the line of the author's function."""
    rule.__wrapped__ = original  # type: ignore[attr-defined]
    return rule
