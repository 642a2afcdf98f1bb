"""The kind of primitive that holds a graph, and the rules that each one gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tidu._array.operands import as_value
from tidu._array.traced_array import TracedArray
from tidu._record.recorder import record
from tidu.ad._transpose import Cotangent
from tidu_rules.builder import PrimitiveBuilder
from tidu_rules.built_in import BuiltIn, Sample
from tidu_rules.operation import ArrayGraph, Operation
from tidu_rules.primitive import Params, Rule
from tidu_rules.types import ArrayType
from tidu_rules.values import Linear

Item = TypeVar("Item")


class Narrowed(NamedTuple):
    """An operation that takes only the marked operands of another, and gives only the marked results."""

    operation: Operation
    operands: Sequence[bool]
    results: Sequence[bool]


class Control(BuiltIn):
    """A primitive with closed graphs among its parameters. Its rules work on values, with `None` for zero.

    `reach(flags, **params)` marks the results that depend on the marked operands. `narrow(wanted, **params)` drops the
    work that the wanted results do not need. `make_kernel(**params)` prepares the function that runs it.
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
        super().__init__(name, lambda *operands, **params: make_kernel(**params)(*operands), infer, samples)
        self.make_kernel, self.reach, self.narrow = make_kernel, reach, narrow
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
        pairs = zip(undressed(cotangents), undressed(masks))
        results = self._pull_back(residuals, [None if c is None else Cotangent(c, m) for c, m in pairs], **params)
        return dressed(c and c.value for c in results), dressed(c and c.mask for c in results)

    def def_value_batch(self, rule: Rule) -> Rule:
        """Sets `rule(values, batched, size, **params)`, which returns the results and whether each is batched.

        A batched value leads with the batch axis.
        """

        def batch(values: Any, axes: Any, /, **params: Any) -> tuple[list[Any], list[int | None]]:
            leading = [np.moveaxis(x, axis, 0) if axis else x for x, axis in zip(values, axes)]
            size = next(x.shape[axis] for x, axis in zip(values, axes) if axis is not None)
            results, batched = rule(undressed(leading), [axis is not None for axis in axes], size, **params)
            return dressed(results), [0 if flag else None for flag in batched]

        self._batch_rule = batch
        return rule


def sample_graph(function: Callable[..., Sequence[Any]], *types: ArrayType) -> ArrayGraph:
    """The graph of a function of arrays that closes over nothing."""
    return record("sample", lambda *values: undressed(function(*dressed(values))), types).graph


def dressed(values: Iterable[Any]) -> list[Any]:
    return [None if value is None else TracedArray(value) for value in values]


def undressed(arrays: Iterable[Any]) -> list[Any]:
    return [None if array is None else as_value(array) for array in arrays]


def present(items: Iterable[Item | None]) -> list[Item]:
    return [item for item in items if item is not None]


def presence(items: Iterable[Any]) -> list[bool]:
    return [item is not None for item in items]


def spread(items: Iterable[Any], flags: Iterable[bool]) -> list[Any]:
    """The next of `items` at each marked place, and `None` at the others. It undoes `itertools.compress`."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def halves(items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    return list(items[: len(items) // 2]), list(items[len(items) // 2 :])


def unmarked(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags) if not flag]


def merged(marked: Iterable[Item], others: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    """Undoes a partition by `flags`."""
    sources = iter(others), iter(marked)
    return [next(sources[flag]) for flag in flags]


def union(*rows: Sequence[bool]) -> list[bool]:
    return [any(column) for column in zip(*rows)]
