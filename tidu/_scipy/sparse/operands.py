"""A user's primitive on sparse operands.

A graph holds only arrays. So another primitive is applied to the matrices' data, and puts them together again for each
of the user's functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tidu._scipy.sparse.entries import Entries, summed, values_at
from tidu._scipy.sparse.patterns import Pattern
from tidu._scipy.sparse.traced import TracedSparse, entries_of, operand
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.reach import is_dynamic
from tidu_rules.derived_rules import written_at
from tidu_rules.errors import RuleError, TraceError
from tidu_rules.operation import Operation
from tidu_rules.outside_code import call_impl, with_params
from tidu_rules.partitions import presence
from tidu_rules.primitive import Primitive
from tidu_rules.source import definition_source
from tidu_rules.sparse import is_traced_sparse
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, type_of
from tidu_rules.vjp import jvp_from_vjp


def call_on_sparse(primitive: Primitive, arrays: Sequence[Any], params: Mapping[str, Any]) -> Any:
    """A traced matrix among the parameters becomes one more operand, which can have no derivative."""
    names = tuple(name for name, value in params.items() if is_traced_sparse(value))
    operation = primitive.bind(**{name: value for name, value in params.items() if name not in names})
    parts = [entries_of(x) if sparse.issparse(x) else (None, x) for x in (*arrays, *map(params.get, names))]
    patterns, values = zip(*parts)
    key = "sparse", patterns, names, *(getattr(primitive, rule) for rule in _RULES)
    on_data = operation.derived.get(key) or operation.derived.keep(key, _OnData(primitive, patterns, names).primitive)
    return on_data(*values, of=operation)


_RULES = "_jvp_rule", "_transpose_rule", "_batch_rule", "_lowering", "_linearity"


class _OnData:
    """`patterns` has `None` for a dense operand. The last operands are the `original`'s parameters called `names`."""

    def __init__(self, original: Primitive, patterns: Sequence[Pattern | None], names: Sequence[str]) -> None:
        self.original: Any = original
        self.patterns, self.names, self.count = patterns, names, len(patterns) - len(names)
        new = self.primitive = Primitive(original.name, self.impl, self.infer, original.effectful, copies=False)
        vjp = original._vjp_rule and written_at(original._vjp_rule, partial(self.vjp))
        self.from_vjp = vjp and jvp_from_vjp(new, vjp, Primitive)
        for define, own, theirs in (
            (new.def_jvp, self.jvp, original._jvp_rule),
            (new.def_transpose, self.transpose, original._transpose_rule),
            (new.def_batch, self.batch, None if original.elementwise else original._batch_rule),
            (new.def_lowering, self.lowering, original._lowering),
            (new.def_linearity, self.linearity, original._linearity),
        ):
            if theirs is not None:
                define(written_at(theirs, partial(own)))
        new._vjp_rule = vjp  # so that the checker asks only for first derivatives

    def arguments(self, values: Sequence[Any], of: Operation) -> tuple[list[Any], dict[str, Any]]:
        """The operands and the parameters that the user's functions take."""
        restored = list(map(_matrix, self.patterns, values))
        return restored[: self.count], {**of.params, **dict(zip(self.names, restored[self.count :]))}

    def impl(self, *arrays: Any, of: Operation) -> Any:
        operands, params = self.arguments(arrays, of)
        return call_impl(self.original, operands, params, self.original._result_types(_types(operands), params))

    def infer(self, *types: ArrayType, of: Operation) -> Any:
        whole = [
            type if pattern is None else type.with_shape(pattern.shape) for pattern, type in zip(self.patterns, types)
        ]
        named = zip(self.names, self.patterns[self.count :], types[self.count :])
        blanks = {name: pattern.filled(np.zeros(type.shape, type.dtype)) for name, pattern, type in named if pattern}
        return self.original.infer(*whole[: self.count], **of.params, **blanks)

    def jvp(self, builder: Any, primals: Any, outputs: Any, tangents: Any, *, of: Operation) -> Any:
        self.require_constant_parameters(presence(tangents))
        if self.from_vjp is not None:
            return self.from_vjp(builder, primals, outputs, tangents, of=of)
        operands, params = self.arguments(primals, of)
        return self.original._jvp_rule(builder, operands, outputs, self.arguments(tangents, of)[0], **params)

    def vjp(self, primals: Any, outputs: Any, cotangents: Any, *, of: Operation) -> Any:
        operands, params = self.arguments(primals, of)
        results = with_params(self.original, self.original._vjp_rule, params)(operands, outputs, cotangents)
        return self.cotangents(results, self.original._vjp_rule)

    def transpose(self, builder: Any, cotangents: Any, inputs: Any, *, of: Operation) -> Any:
        self.require_constant_parameters([isinstance(x, Linear) for x in inputs])
        operands, params = self.arguments([x.primal for x in inputs], of)
        whole = [
            x if pattern is None else replace(x, type=x.type.with_shape(pattern.shape), primal=matrix)
            for x, pattern, matrix in zip(inputs, self.patterns, operands)
        ]
        rule = self.original._transpose_rule
        return self.cotangents(rule(builder, cotangents, whole, **params), rule)

    def batch(self, values: Any, axes: Any, *, of: Operation) -> Any:
        if any(pattern is not None and axis is not None for pattern, axis in zip(self.patterns, axes)):
            return NotImplemented  # SciPy has no batch of matrices
        operands, params = self.arguments(values, of)
        return self.original._batch_rule(operands, axes[: self.count], **params)

    def lowering(self, *values: Any, of: Operation) -> Any:
        operands, params = self.arguments(values, of)
        return self.original._lowering(*operands, **params)

    def linearity(self, active: Sequence[bool], *, of: Operation) -> Any:
        if any(active[self.count :]):
            return None
        return self.original._linearity(active[: self.count], **of.params, **dict.fromkeys(self.names))

    def require_constant_parameters(self, active: Sequence[bool]) -> None:
        for name, flag in zip(self.names, active[self.count :]):
            if flag:
                raise TraceError(f"the parameter {name} of {self.original.name} has a derivative. Make it an operand.")

    def cotangents(self, results: Any, rule: Any) -> Any:
        """Those of the data. A rule may give those, or any matrix, which is read where there are entries."""
        if self.count == 1 and type(results) not in (list, tuple):
            results = [results]
        if type(results) not in (list, tuple) or len(results) != self.count:
            message = f"a rule of {self.original.name} must return a list with one cotangent for each input."
            raise RuleError(message, definition_source(rule))
        data = [y if p is None or y is None else self.on_pattern(y, p, rule) for y, p in zip(results, self.patterns)]
        return [*data, *[None] * len(self.names)]

    def on_pattern(self, cotangent: Any, pattern: Pattern, rule: Any) -> Any:
        if np.shape(cotangent) == (pattern.size,) == pattern.layout and len(pattern.shape) == 2:
            return cotangent
        if np.shape(cotangent) != pattern.shape:
            message = (
                f"a rule of {self.original.name} returned a cotangent of shape {np.shape(cotangent)} for a {pattern}."
            )
            raise RuleError(message, definition_source(rule))
        coords, positions = pattern.stored
        values = values_at(operand(cotangent), coords)
        data = (values if positions is None else summed(values, positions, pattern.size)).reshape(pattern.layout)
        return data if is_dynamic(data) else np.asarray(data)


def _matrix(pattern: Pattern | None, data: Any) -> Any:
    if pattern is None or data is None:
        return data
    entries = Entries(pattern, data)
    return TracedSparse(entries) if type(data) is TracedArray else entries.plain(data)


def _types(operands: Sequence[Any]) -> tuple[ArrayType, ...]:
    return tuple(map(type_of, operands))
