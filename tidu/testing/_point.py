"""A function together with the arguments at which it is checked."""

from __future__ import annotations

import contextlib
import inspect
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.operands import or_zeros
from tidu._tracing.follow.runs import run_followed
from tidu._tracing.record.boundary import as_argument, flatten_values
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import as_python
from tidu.ad._forward import jvp_values
from tidu.ad._tape import linearize_values
from tidu.testing._coordinates import Coordinates
from tidu_rules.values import Plain, PrimitiveValue, Value, capture, type_of

Positions = Sequence[int]


class Point:
    """`function` takes and returns values, plain or traced. It is the `depth`th derivative of the subject."""

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        values: Sequence[Plain],
        names: Sequence[str],
        result_name: str = "result",
        depth: int = 0,
    ) -> None:
        self.function, self.values, self.result_name, self.depth = function, values, result_name, depth
        self.results = function(*values)
        result_names = [
            f"{result_name}[{i}]" if len(self.results) > 1 else result_name for i in range(len(self.results))
        ]
        self.inputs = Coordinates([type_of(value) for value in values], names)
        self.outputs = Coordinates([type_of(result) for result in self.results], result_names)
        self.x, self.y = self.inputs.pack(values), self.outputs.pack(self.results)
        formats = [np.finfo(type.dtype) for type in (*self.inputs.types, *self.outputs.types) if type.inexact]
        coarsest = max(formats, key=lambda format: format.eps, default=np.finfo(float))
        self.eps, self.tiny = max(float(coarsest.eps), 2.0**-52), max(float(coarsest.tiny), 2.0**-1022)

    def rng(self) -> np.random.Generator:
        """Seeded by the arguments, so that they alone reproduce a failure."""
        return np.random.default_rng([self.depth, zlib.crc32(self.x.tobytes())])

    @property
    def has_derivative(self) -> bool:
        return bool(self.inputs.size and self.outputs.size)

    @cached_property
    def scale(self) -> np.ndarray:
        """The unit of a step in each coordinate: the size of its entry, or 1 at zero."""
        sizes = self.inputs.pack([np.abs(x) * (1 + 1j if x.dtype.kind == "c" else 1) for x in self.values])
        return np.where((sizes > 0) & np.isfinite(sizes), sizes, 1.0)

    def values_at(self, x: np.ndarray | None) -> Sequence[Plain]:
        return self.values if x is None else self.inputs.unpack(x, tuple(self.inputs.spans), self.values)

    @cached_property
    def _plain_function(self) -> Callable[..., Sequence[Plain]]:
        """A derivative runs its rules anew at each call, so it is recorded once if its control flow allows that."""
        if self.depth:
            with contextlib.suppress(Exception):
                recorded = as_python(record("check", self.function, self.inputs.types).graph)
                if np.array_equal(self.outputs.pack(recorded(*self.values)), self.y, equal_nan=True):
                    return recorded
        return self.function

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """The results at `x`, which are NaN outside the function's domain."""
        try:
            results = self._plain_function(*self.values_at(x))
        except Exception:
            results = []
        if [result.shape for result in results] != [type.shape for type in self.outputs.types]:
            return np.full(self.outputs.size, np.nan)
        return self.outputs.pack(results)

    def jvp(self, values: Sequence[Value], direction: np.ndarray, active: Positions) -> tuple[Any, Any]:
        return jvp_values(self.function, values, self.inputs.unpack(direction, active))

    def vjp(self, values: Sequence[Value], active: Positions) -> tuple[Any, Callable[[Any], list[Any]]]:
        """The results, and the function from their cotangents to those of the arguments at `active`."""

        def partial(*chosen: Value) -> Sequence[Value]:
            given = dict(zip(active, chosen))
            return self.function(*[given.get(position, value) for position, value in enumerate(values)])

        results, tape = linearize_values("vjp", partial, [values[position] for position in active])
        return results, tape.pull_back

    def transposed(self, active: Positions, used: Positions, x: np.ndarray | None = None) -> Callable[[Any], Any]:
        """Reverse mode on vectors, with cotangents for the results at `used`."""
        _, pull_back = self.vjp(self.values_at(x), active)

        def pull(weights: np.ndarray) -> np.ndarray:
            found = dict(zip(active, pull_back(self.outputs.unpack(weights, used))))
            return self.inputs.pack([found.get(position) for position in range(len(self.values))])

        return pull

    @cached_property
    def reverse_only(self) -> bool:
        """Whether reverse mode alone works, as it does for a `custom_vjp` whose backward function is opaque."""
        every = tuple(self.inputs.spans)
        try:
            self.jvp(self.values, np.ones(self.inputs.size), every)
        except Exception:
            try:
                self.transposed(every, tuple(self.outputs.spans))(np.ones(self.outputs.size))
            except Exception:
                return False
            return True
        return False

    def slope(self, direction: np.ndarray, active: Positions, x: np.ndarray | None = None) -> np.ndarray:
        """What the rules claim for the derivative along `direction`."""
        if self.reverse_only:
            pull = self.transposed(active, tuple(self.outputs.spans), x)
            return np.array([pull(row) @ direction for row in np.eye(self.outputs.size)])
        return self.outputs.pack(self.jvp(self.values_at(x), direction, active)[1])

    def derivatives(self) -> list[Point]:
        """The JVP and the VJP, each with a fixed random vector, as functions to check in their turn."""
        rng, every, used = self.rng(), tuple(self.inputs.spans), tuple(self.outputs.spans)
        direction = self.inputs.random(rng, every) * np.minimum(self.scale, 1)
        weights = self.outputs.unpack(self.outputs.random(rng, used), used)

        def forward(*values: Value) -> list[Value]:
            results, tangents = self.jvp(values, direction, every)
            return or_zeros([tangents[i] for i in used], [type_of(results[i]) for i in used])

        def reverse(*values: Value) -> list[Value]:
            return or_zeros(self.vjp(values, every)[1](weights), [self.inputs.types[i] for i in every])

        modes = {"vjp": reverse} if self.reverse_only else {"jvp": forward, "vjp": reverse}
        return [
            Point(function, self.values, self.inputs.names, f"{mode}({self.result_name})", self.depth + 1)
            for mode, function in modes.items()
        ]

    def widened(self) -> Point:
        """This point in double precision."""
        values = [x.astype(np.result_type(x, float)) if x.dtype.kind in "fc" else x for x in self.values]
        return Point(self.function, values, self.inputs.names, self.result_name, self.depth)


def point_at(subject: Callable[..., Any], arguments: Sequence[Any], parameters: Sequence[str]) -> Point:
    """Arrays and floats among the leaves of `arguments` become the point's values. Other leaves are static."""
    leaves, structure = tree.flatten(tuple(arguments))
    names = [
        name if len(below) == 1 else f"{name}.leaf{number}"
        for name, below in zip(parameters, map(tree.leaves, arguments))
        for number in range(len(below))
    ]
    positions = [position for position, leaf in enumerate(leaves) if _is_operand(leaf)]

    def function(*values: Any) -> list[Value]:
        traced = any(isinstance(value, PrimitiveValue) for value in values)
        given = list(leaves)
        for position, value in zip(positions, values):
            is_handle = isinstance(value, PrimitiveValue) or (traced and value.dtype.kind in "fc")
            given[position] = as_argument(value) if is_handle else value.copy()
        result = run_followed(subject, tree.unflatten(structure, given))
        return flatten_values(result, "the result of a checked function")[0]

    values: list[Any] = [capture(leaves[i]) for i in positions]
    return Point(function, values, [names[i] for i in positions])


def _is_operand(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or (hasattr(leaf, "__array__") and np.asarray(leaf).dtype.kind in "biufc")


def positional_parameters(subject: Any) -> list[inspect.Parameter]:
    """Those of a function, or of a primitive's `impl`."""
    try:
        parameters = inspect.signature(getattr(subject, "impl", subject)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def argument_names(subject: Any, count: int) -> list[str]:
    names = [parameter.name for parameter in positional_parameters(subject)]
    return [names[i] if i < len(names) else f"arg{i}" for i in range(count)]
