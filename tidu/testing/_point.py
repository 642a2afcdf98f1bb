"""A function together with the arguments at which it is checked."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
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
from tidu.testing._differences import relative_tolerance
from tidu.testing._settings import Settings, chosen_arguments
from tidu_rules.values import Plain, PrimitiveValue, Value, capture, type_of

Positions = Sequence[int]


@dataclasses.dataclass(eq=False)
class Point:
    """`function` takes and returns values, plain or traced. It is the `depth`th derivative of the subject.

    The values at `held` are not differentiated.
    """

    function: Callable[..., Sequence[Any]]
    values: Sequence[Any]
    names: Sequence[Any]
    settings: Settings
    held: Positions = ()
    result_names: Sequence[Any] = ()
    depth: int = 0

    def __post_init__(self) -> None:
        values, self.results = self.values, self.function(*self.values)
        count = len(self.results)
        result_names = self.result_names or [f"result[{i}]" if count > 1 else "result" for i in range(count)]
        self.inputs = Coordinates([type_of(value) for value in values], self.names, self.held)
        self.outputs = Coordinates([type_of(result) for result in self.results], result_names)
        self.x, self.y = self.inputs.pack(values), self.outputs.pack(self.results)
        formats = [np.finfo(type.dtype) for type in (*self.inputs.types, *self.outputs.types) if type.inexact]
        coarsest = max(formats, key=lambda format: format.eps, default=np.finfo(float))
        self.eps, self.tiny = max(float(coarsest.eps), 2.0**-52), max(float(coarsest.tiny), 2.0**-1022)
        self._reverse_only: bool | None = None
        self.rtol = self.settings.rtol or relative_tolerance(self.eps)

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

    @cached_property
    def is_singular(self) -> bool:
        """Whether a change in the last bits of the arguments changes the result entirely, or it has no finite entry."""
        nudge = self.inputs.random(self.rng(), tuple(self.inputs.spans)) * self.scale
        slight, clear = (np.abs(self.evaluate(self.x + size * nudge) - self.y) for size in (16 * self.eps, 1e-2))
        slight, clear, size = (np.fmax.reduce(np.abs(y[np.isfinite(y)]), initial=0) for y in (slight, clear, self.y))
        is_undefined = self.y.size > 0 and not np.isfinite(self.y).any()
        return bool(is_undefined or slight > max(1e-3, 1e3 * self.eps) * (size + clear))

    @property
    def is_confined(self) -> bool:
        """Whether the function refuses a small step in a random direction."""
        step = 1e-3 * self.inputs.random(self.rng(), tuple(self.inputs.spans)) * self.scale
        return bool(np.isfinite(self.y).any() and np.isnan(self.evaluate(self.x + step)).all())

    @property
    def large_factor(self) -> float:
        """A power of two to scale a tangent by. That is exact in a linear map, and clears a solver's tolerance."""
        return 2.0 ** round(-np.log2(self.eps) / 3)

    def further(self) -> Iterator[np.ndarray]:
        """A few points in the neighbourhood, which have none of this one's zeros, ties or symmetries."""
        rng = self.rng()
        for _ in range(4):
            yield self.x + 0.2 * self.scale * self.inputs.random(rng, tuple(self.inputs.spans))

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
            return self.inputs.pack(self.inputs.spread(pull_back(self.outputs.unpack(weights, used)), active))

        return pull

    @property
    def reverse_only(self) -> bool:
        """Whether reverse mode alone works, as it does for `def_vjp` or a backward function that is opaque."""
        if self._reverse_only is None:
            with contextlib.suppress(Exception):
                self.slope(np.ones(self.inputs.size), tuple(self.inputs.spans))
        return bool(self._reverse_only)

    def slope(self, direction: np.ndarray, active: Positions, x: np.ndarray | None = None) -> np.ndarray:
        """What the rules claim for the derivative along `direction`. The first call finds out which mode works."""
        if not self._reverse_only:
            # Rules get tangents of an ordinary size, which neither overflow nor fall below a solver's tolerance.
            size = np.ldexp(0.5, np.frexp(np.abs(direction).max(initial=0))[1])
            size = 1.0 if 0.25 <= size <= self.large_factor else size
            is_first, self._reverse_only = self._reverse_only is None, False
            try:
                return self.outputs.pack(self.jvp(self.values_at(x), direction / size, active)[1]) * size
            except Exception:
                if not (is_first and self._reverse_mode_works()):
                    raise
            self._reverse_only = True
        pull, moved = self.transposed(active, tuple(self.outputs.spans), x), direction != 0
        return np.array([pull(row)[moved] @ direction[moved] for row in np.eye(self.outputs.size)])

    def _reverse_mode_works(self) -> bool:
        try:
            self.transposed(tuple(self.inputs.spans), tuple(self.outputs.spans))(np.ones(self.outputs.size))
        except Exception:
            return False
        return True

    def forward_derivative(self, direction: np.ndarray) -> Point:
        """The JVP along a fixed direction, as a function to check in its turn."""
        every, used = tuple(self.inputs.spans), tuple(self.outputs.spans)

        def forward(*values: Value) -> list[Value]:
            results, tangents = self.jvp(values, direction, every)
            return or_zeros([tangents[i] for i in used], [type_of(results[i]) for i in used])

        by = _name_of_vector(direction, self.inputs)
        names = [_renamed(self.outputs.names[i], "(d ", f" / d {by})") for i in used]
        return dataclasses.replace(self, function=forward, result_names=names, depth=self.depth + 1)

    def reverse_derivative(self, weights: np.ndarray) -> Point:
        """The VJP of fixed weights, likewise."""
        every, cotangents = tuple(self.inputs.spans), self.outputs.unpack(weights, tuple(self.outputs.spans))

        def reverse(*values: Value) -> list[Value]:
            return or_zeros(self.vjp(values, every)[1](cotangents), [self.inputs.types[i] for i in every])

        of = _name_of_vector(weights, self.outputs)
        names = [_renamed(self.inputs.names[i], f"(d {of} / d ", ")") for i in every]
        return dataclasses.replace(self, function=reverse, result_names=names, depth=self.depth + 1)

    def widened(self) -> Point:
        """This point in double precision."""
        values = [x.astype(np.result_type(x, float)) if x.dtype.kind in "fc" else x for x in self.values]
        return dataclasses.replace(self, values=values)


def _name_of_vector(vector: np.ndarray, coordinates: Coordinates) -> str:
    is_unit = np.count_nonzero(vector) == 1 and vector.sum() == 1
    return coordinates.name(int(vector.argmax())) if is_unit else "<a random combination>"


def _renamed(name: Any, before: str, after: str) -> Any:
    if not isinstance(name, str):
        return [before + entry + after for entry in name]
    return before + (name if "{}" in name else name + "{}") + after


def point_at(
    subject: Callable[..., Any], arguments: Sequence[Any], parameters: Sequence[str], settings: Settings
) -> Point:
    """Arrays and floats among the leaves of `arguments` become the point's values. Other leaves are static."""
    leaves, structure = tree.flatten(tuple(arguments))
    counts = [len(tree.leaves(argument)) for argument in arguments]
    names = [name if count == 1 else f"{name}.leaf{i}" for name, count in zip(parameters, counts) for i in range(count)]
    is_moving = np.repeat(np.isin(range(len(counts)), chosen_arguments(settings, parameters)), counts)
    positions = [position for position, leaf in enumerate(leaves) if _is_operand(leaf)]

    def function(*values: Any) -> list[Value]:
        traced = any(isinstance(value, PrimitiveValue) for value in values)
        given = list(leaves)
        for position, value in zip(positions, values):
            is_handle = isinstance(value, PrimitiveValue) or (
                traced and value.dtype.kind in "fc" and is_moving[position]
            )
            given[position] = as_argument(value) if is_handle else value.copy()
        result = run_followed(subject, tree.unflatten(structure, given))
        return flatten_values(result, "the result of a checked function")[0]

    held = [number for number, position in enumerate(positions) if not is_moving[position]]
    return Point(function, operands_of(arguments), [names[i] for i in positions], settings, held)


def operands_of(arguments: Sequence[Any]) -> list[Any]:
    return [capture(leaf) for leaf in tree.leaves(tuple(arguments)) if _is_operand(leaf)]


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
