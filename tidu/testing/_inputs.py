"""Where examples come from when none are described: annotations, a guess, or a built-in's samples."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tidu.testing._point import positional_parameters
from tidu.testing._report import name_of
from tidu_rules.built_in import BuiltIn
from tidu_rules.errors import RuleError, TraceError
from tidu_rules.primitive import Params, Primitive


def declared_inputs(subject: Callable[..., Any], params: Params) -> list[Any]:
    """The annotations of the parameters without defaults. A primitive without any gets float64 arrays that it takes."""
    function = subject.impl if isinstance(subject, Primitive) else subject
    required = [p for p in positional_parameters(function) if p.default is p.empty and p.name not in params]
    if required and all(p.annotation is not p.empty for p in required):
        types = [_resolved(p.annotation, function) for p in required]
        if not isinstance(subject, Primitive) or not any(type is np.ndarray for type in types):
            return types
    if isinstance(subject, Primitive):
        count = getattr(function, "nin", len(required)) or len(positional_parameters(subject.infer))
        if count and (guess := _accepted_type(functools.partial(subject, **params), count)):
            return [guess] * count
    raise TraceError(
        f"check cannot tell what {name_of(subject)} takes. Pass a strategy or a type such as "
        'Float64[np.ndarray, "n"] for each argument, or annotate them so. Static parameters go by keyword.'
    )


def _resolved(annotation: Any, function: Any) -> Any:
    """`from __future__ import annotations` leaves text, to be read in the function's module."""
    if not isinstance(annotation, str):
        return annotation
    return eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))


def _accepted_type(function: Callable[..., Any], count: int) -> Any:
    from jaxtyping import Float64

    for dimensions, trial in (("n", np.array([0.25, 0.5])), ("n n", np.eye(2) / 2 + 0.125), ("", np.array(0.5))):
        try:
            function(*[trial] * count)
        except RuleError:
            pass  # which the check will report
        except Exception:
            continue
        return Float64[np.ndarray, dimensions]
    return None


def sampled_inputs(primitive: BuiltIn, seed: int) -> Iterator[tuple[Params, list[np.ndarray]]]:
    """The parameters and operands of each sample of a built-in, in each of its dtypes."""
    rng = np.random.default_rng(seed)

    def draw(shape: Any, dtype: np.dtype[Any], low: float, high: float) -> np.ndarray:
        real, imaginary = rng.uniform(low, high, (2, *shape))
        numbers = {"c": real + 1j * imaginary, "f": real, "b": real > (low + high) / 2}
        return np.asarray(numbers.get(dtype.kind, np.clip(np.rint(real), np.ceil(low), np.floor(high))), dtype)

    for sample in primitive.samples:
        for dtype in [np.dtype(given) for given in sample.dtypes]:
            operands = [x if hasattr(x, "dtype") else draw(x, dtype, sample.low, sample.high) for x in sample.inputs]
            yield sample.params, operands  # type: ignore[misc]
