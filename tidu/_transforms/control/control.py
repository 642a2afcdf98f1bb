"""The kind of primitive that holds a graph, and the rules that each one gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from tidu._tracing.array.operands import as_value, as_values
from tidu._tracing.array.traced_array import as_arrays
from tidu._tracing.record.recorder import record
from tidu.ad._forward import def_forward_rule
from tidu.ad._transpose import Cotangent
from tidu_rules.builder import PrimitiveBuilder, apply
from tidu_rules.built_in import Sample
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.partitions import spread
from tidu_rules.primitive import Params, Rule
from tidu_rules.subgraphs import GraphPrimitive, Narrowed, narrowed
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear, Value


class Control(GraphPrimitive):
    """A loop, a branch or a call. Its rules work on values, with `None` for zero.

    `make_kernel(**params)` prepares the function that runs it.
    """

    def __init__(
        self,
        name: str,
        make_kernel: Callable[..., Callable[..., Any]],
        infer: Callable[..., Any],
        samples: Sequence[Sample],
        reach: Callable[..., list[bool]],
        narrow: Callable[..., Narrowed],
    ) -> None:
        super().__init__(name, lambda *xs, **params: make_kernel(**params)(*xs), infer, samples, reach, narrow)
        self.make_kernel = make_kernel
        self._returns_tuple = True
        self._linearity = None  # checked operation by operation, inside the graphs
        self._pull_back: Any = None

    def _kernel(self, params: Params) -> Callable[..., Any]:
        kernel = None

        def run(*operands: Any) -> Any:
            nonlocal kernel
            kernel = kernel or self.make_kernel(**params)  # most operations are only ever recorded
            return kernel(*operands)

        return run

    def def_forward(self, rule: Rule) -> Rule:
        """Sets `rule(values, tangents, **params)`, which returns the results and their tangents."""
        def_forward_rule(self, rule)
        return rule

    def def_separation(self, rule: Rule) -> Rule:
        """Sets `rule(builder, values, linear, **params)`, which computes the results by a primal and a linear half.

        It returns `None` if the application is already nothing but linear.
        """
        self._separation = rule
        return rule

    def def_pull_back(self, rule: Rule) -> Rule:
        """Sets `rule(residuals, cotangents, **params)`, where a linear operand has `None` for its residual.

        It takes a `Cotangent` or `None` for each result, and returns one for each operand.
        """

        def transpose(builder: PrimitiveBuilder, cotangents: Any, inputs: Any, **params: Any) -> list[Any]:
            return self._transpose_masked(builder, cotangents, [None] * len(cotangents), inputs, params)[0]

        self._pull_back, self._transpose_rule = rule, transpose
        return rule

    def _transpose_masked(
        self, builder: PrimitiveBuilder, cotangents: Any, masks: Any, inputs: Any, params: Params
    ) -> tuple[list[Any], list[Any]]:
        residuals = [None if isinstance(x, Linear) else as_value(x.primal) for x in inputs]
        pairs = zip(as_values(cotangents), as_values(masks))
        results = self._pull_back(residuals, [None if c is None else Cotangent(c, m) for c, m in pairs], **params)
        return as_arrays(c and c.value for c in results), as_arrays(c and c.mask for c in results)

    def def_value_batch(self, rule: Rule) -> Rule:
        """Sets `rule(values, batched, size, **params)`, which returns the results and whether each is batched.

        A batched value leads with the batch axis.
        """

        def batch(values: Any, axes: Any, /, **params: Any) -> tuple[list[Any], list[int | None]]:
            leading = [np.moveaxis(x, axis, 0) if axis else x for x, axis in zip(values, axes)]
            size = next(x.shape[axis] for x, axis in zip(values, axes) if axis is not None)
            results, batched = rule(as_values(leading), [axis is not None for axis in axes], size, **params)
            return as_arrays(results), [0 if flag else None for flag in batched]

        self._batch_rule = batch
        return rule


def sample_graph(function: Callable[..., Sequence[Any]], *types: ArrayType) -> ArrayGraph:
    """The graph of a function of arrays that closes over nothing."""
    return record("sample", lambda *values: as_values(function(*as_arrays(values))), types).graph


def apply_narrowed(operation: Operation, operands: Sequence[Value], wanted: Sequence[bool] | None = None) -> list[Any]:
    """Applies a control primitive without its unused operands. Results that are not `wanted` may be `None`."""
    operation, used, live = narrowed(operation, [True] * len(operation.infer(operands)) if wanted is None else wanted)
    return spread(apply(operation, list(compress(operands, used))) if any(live) or operation.effectful else (), live)


def in_two_passes(run: Callable[[list[bool]], list[Any]], *groups: Sequence[bool]) -> tuple[list[Any], list[Any]]:
    """The values and the masks that `run(wanted)` gives. Each group marks which values exist, and then which masks.

    The masks come from an application of their own, which is dead code unless something upstream asks for them.
    """
    exists = [flag for group in groups for flag in group]
    is_mask = [2 * position >= len(group) for group in groups for position in range(len(group))]

    def results(chosen: list[bool]) -> list[Any]:
        return list(compress(spread(run(list(compress(chosen, exists))), exists), chosen))

    return results([not flag for flag in is_mask]), results(is_mask)
