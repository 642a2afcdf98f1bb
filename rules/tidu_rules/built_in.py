"""The kinds of built-in primitive, which differ in what they get for free."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tidu_rules.builder import PrimitiveBuilder
from tidu_rules.derived_rules import conform, jvp_of_multilinear, with_aligned_batch
from tidu_rules.errors import TraceError
from tidu_rules.facts import Facts, Structure
from tidu_rules.operation import Operation
from tidu_rules.primitive import Params, Primitive, Rule
from tidu_rules.sizes import Shape, same, untraced
from tidu_rules.types import ArrayType, broadcast_shapes
from tidu_rules.values import Linear

BUILT_INS: dict[str, BuiltIn] = {}


@dataclass(frozen=True)
class Sample:
    """Inputs on which to check a built-in: a shape is drawn from `[low, high]`, and an array is used as it is."""

    inputs: tuple[Shape | np.ndarray, ...]
    params: Params
    low: float
    high: float
    dtypes: tuple[DTypeLike, ...]


def sample(*inputs: Any, low: float = -3.0, high: float = 3.0, kinds: str = "fc", **params: Any) -> Sample:
    """A `Sample` whose drawn inputs are of each of `kinds` in turn: float, complex, integer, boolean."""
    dtypes = {"f": np.float64, "c": np.complex128, "i": np.int64, "b": np.bool_}
    return Sample(inputs, params, low, high, tuple(dtypes[kind] for kind in kinds))


class BuiltIn(Primitive):
    """A primitive of tidu's own. Its operands already have the right dtypes, and its `impl` may return a view.

    Further keywords are its `Facts`. `prepare(**params)` gives `impl` for those parameters, if that saves work.
    """

    _built_in = True

    def __init__(
        self,
        name: str,
        impl: Callable[..., Any],
        infer: Callable[..., Any],
        samples: Sequence[Sample],
        effectful: bool = False,
        prepare: Callable[..., Callable[..., Any]] | None = None,
        **facts: Any,
    ) -> None:
        super().__init__(name, impl, infer, effectful)
        self.samples, self._facts, self._prepare = samples, Facts(**facts), prepare
        self.def_linearity(lambda active, **params: None)
        BUILT_INS[name] = self

    def _kernel(self, params: Params) -> Callable[..., Any]:
        if self._prepare is not None:
            return self._prepare(**params)
        return functools.partial(self.impl, **params) if params else self.impl

    def linear_in(self, *groups: Sequence[int]) -> None:
        """Declares the groups of operands in which this is jointly linear, and derives the JVP rule from that."""

        @self.def_linearity
        def _(active: Sequence[bool], /, **params: Any) -> Sequence[int] | None:
            return next((group for group in groups if all(i in group for i, flag in enumerate(active) if flag)), None)

        if self._jvp_rule is None:
            self.def_jvp(jvp_of_multilinear(self, *groups))

    def def_leading_batch(self, rule: Rule) -> Rule:
        """Sets the batching rule from `rule(*values, **params)`, whose operands and results all lead with the batch."""

        def batch(values: Any, axes: Any, /, **params: Any) -> tuple[list[Any], list[int]]:
            results = rule(*with_leading_batch(values, axes), **params)
            results = list(results) if isinstance(results, tuple) else [results]
            return results, [0] * len(results)

        self.def_batch(batch)
        return rule


EVERY_OPERAND = range(1 << 30)


class Movement(BuiltIn):
    """A linear primitive that moves or adds up entries without scaling them.

    Its transpose rule, run on booleans, tells which entries of the operands are in use. One that `discards` may leave
    some unused even when all of its result is used.
    """

    def __init__(
        self,
        *arguments: Any,
        linear: Sequence[int] = (0,),
        discards: bool = False,
        may_fail: bool = False,
        **facts: Any,
    ) -> None:
        cost = 0 if facts.get("structure") is Structure.VIEW else 1
        super().__init__(*arguments, may_fail=may_fail, harmless=not may_fail, **{"cost": cost, **facts})
        self.discards = discards
        self.linear_in(linear)

    def _transpose_masked(
        self, builder: PrimitiveBuilder, cotangents: Any, masks: Any, inputs: Any, params: Params
    ) -> tuple[list[Any], list[Any]]:
        results, (mask,) = self._transpose(builder, cotangents, inputs, params), masks
        if mask is None and not self.discards:
            return results, [None] * len(inputs)
        mask = builder.everywhere(cotangents[0].shape) if mask is None else mask
        return results, self._transpose_rule(builder, [mask], inputs, **params)  # type: ignore[misc]


class Elementwise(BuiltIn):
    """A primitive that broadcasts its operands and treats each entry alone.

    A `ufunc` gives its dtypes, and makes it what that ufunc does on traced arrays. Its transpose rule returns
    cotangents of the result's shape, which are summed down here.
    """

    def __init__(
        self,
        ufunc: np.ufunc | str,
        *samples: Sample,
        impl: Callable[..., Any] | None = None,
        dtype: Callable[..., DTypeLike] | None = None,
        may_fail: bool = False,
        scales: bool = False,
        **facts: Any,
    ) -> None:
        name = ufunc if isinstance(ufunc, str) else ufunc.__name__
        self.ufunc = None if isinstance(ufunc, str) else ufunc
        self.scales = scales  # whether its transpose multiplies by data, which may turn an unused zero into NaN

        def infer(*types: ArrayType, **params: Any) -> ArrayType:
            dtypes = [type.dtype for type in types]
            result = dtype(*dtypes, **params) if dtype else self.loop_dtypes(*dtypes)[-1] if self.ufunc else dtypes[0]
            return ArrayType(broadcast_shapes(name, *types), result)

        facts |= {"structure": Structure.ELEMENTWISE, "may_fail": may_fail}
        super().__init__(name, impl or self.ufunc, infer, samples, **facts)  # type: ignore[arg-type]
        self.def_batch(self._batch)

    def loop_dtypes(self, *dtypes: Any) -> tuple[np.dtype[Any], ...]:
        """The dtypes of NumPy's loop for operands of `dtypes`, with the result's last."""
        try:
            return self.ufunc.resolve_dtypes((*dtypes, None))  # type: ignore[union-attr]
        except TypeError as error:
            names = " and ".join(getattr(dtype, "__name__", str(dtype)) for dtype in dtypes)
            raise TraceError(f"{self.name} is not defined for {names}. Convert with .astype first.") from error

    def _batch(self, values: Any, axes: Any, /, **params: Any) -> tuple[list[Any], list[int]]:
        return [self(*with_aligned_batch(values, axes), **params)], [0]

    def _transpose(self, builder: PrimitiveBuilder, cotangents: Any, inputs: Any, params: Params) -> list[Any]:
        return self._transpose_masked(builder, cotangents, [None], inputs, params)[0]

    def _transpose_masked(
        self, builder: PrimitiveBuilder, cotangents: Any, masks: Any, inputs: Any, params: Params
    ) -> tuple[list[Any], list[Any]]:
        (mask,) = masks
        if self._masked_transpose_rule is not None:
            results, masks = self._masked_transpose_rule(builder, cotangents, masks, inputs, **params)
        else:
            results, masks = self._transpose_rule(builder, cotangents, inputs, **params), [mask] * len(inputs)  # type: ignore[misc]
        results = [result if isinstance(x, Linear) else None for result, x in zip(results, inputs)]
        if mask is not None and self.scales:
            results = [None if result is None else np.where(mask, result, 0) for result in results]
        pairs = list(zip(masks, inputs))
        return (
            [None if r is None else conform(sum_to(r, x.type.shape), x.type) for r, x in zip(results, inputs)],
            [sum_to(m, x.type.shape) if m is not None and isinstance(x, Linear) else None for m, x in pairs],
        )


class SpecialFunction(Elementwise):
    """A ufunc of `scipy.special`, under its own name. A backend can tell one by its class, without importing SciPy."""


def composite(
    name: str, function: Callable[..., Any], inputs: Sample, *partials: Callable[..., Any] | None
) -> Elementwise:
    """An elementwise formula with slopes of its own, for where differentiating the formula would lose digits."""
    primitive = Elementwise(name, inputs, impl=function)
    primitive.def_lowering(function)
    primitive.def_derivative(*partials)
    return primitive


def where_rarely(condition: Any, rare: Callable[[], Any], usual: Any) -> Any:
    """`where(condition, rare(), usual)`. On plain arrays `rare` runs only if it is needed."""
    is_needless = type(condition) in (np.ndarray, np.bool_) and not condition.any()
    return usual if is_needless else np.where(condition, rare(), usual)


def in_double_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a formula that has digits to spare only in float64. The result has the dtype of the first operand."""

    @functools.wraps(function)
    def widened(*operands: Any, **params: Any) -> Any:
        wide = [x.astype(np.promote_types(x.dtype, np.float64)) for x in operands]
        return function(*wide, **params).astype(operands[0].dtype)

    return widened


def combiner(operation: Operation) -> Elementwise | None:
    """What merges the entries that meet in one entry of the result, if any do.

    A primitive that can merge in several ways has the name of the ufunc as its parameter `combine`.
    """
    name = operation.params.get("combine", "set") if operation.primitive._built_in else "set"
    return operation.primitive._facts.combine if name == "set" else combiner_named(name)


def combiner_named(name: str) -> Elementwise:
    primitive = BUILT_INS[name]
    assert isinstance(primitive, Elementwise)
    return primitive


def sum_to(array: Any, shape: Shape) -> Any:
    """The transpose of broadcasting from `shape`. Booleans are joined by or."""
    extra = array.ndim - len(shape)
    given, shape = untraced((array.shape, shape))
    axes = tuple(axis for axis, n in enumerate(given) if n != 1 and (axis < extra or shape[axis - extra] == 1))
    array = np.sum(array, axis=axes, dtype=array.dtype) if axes else array
    return array if same(array.shape, shape) else np.reshape(array, shape)


def with_leading_batch(values: Sequence[Any], axes: Sequence[int | None]) -> list[Any]:
    """`values` with their batch axes first. One that has none is broadcast along it."""
    size = next(x.shape[axis] for x, axis in zip(values, axes) if axis is not None)
    return [
        np.broadcast_to(x, (size, *x.shape)) if axis is None else np.moveaxis(x, axis, 0)
        for x, axis in zip(values, axes)
    ]
