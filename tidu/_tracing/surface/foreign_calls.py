"""NumPy's functions, where an array of another library meets a traced one.

A type that overrides NumPy's protocols is asked to do the work, as NumPy would ask it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array import dispatch
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.foreign import foreign_among, is_foreign, require_on_host
from tidu._tracing.array.labelled import Labelled, adopted
from tidu._tracing.array.labels import is_container
from tidu._tracing.array.python_numbers import PYTHON_TYPES
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.labelled_calls import labelled_function, labelled_ufunc
from tidu_rules.errors import TraceError


@implements("foreign ufunc")
def foreign_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    inputs = tuple(map(adopted, inputs))
    found = foreign_among((*inputs, *options.values()))
    if others := _overriding(found, "__array_ufunc__"):
        if any(type(x) is Labelled for x in inputs):  # which of the two libraries prevails is theirs to settle
            raise _special(ufunc, others[0])
        return _ask(others, "__array_ufunc__", ufunc, method, *inputs, **options)
    if any(type(x) is Labelled for x in (*inputs, *options.get("out", ()))):
        return labelled_ufunc(ufunc, method, inputs, options)
    if foreign_among(options.get("out", ())):
        raise _special(ufunc, options["out"][0])
    return dispatch.call_on_arrays("ufunc", TracedArray, (ufunc, method, _arrays(inputs), _named_arrays(options)), {})


@implements("foreign function")
def foreign_function(target: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    found = foreign_among((*arguments, *options.values()))
    if target == "ndarray.clip":
        target = np.clip
    if type(target) is type(np.sum) and (others := _overriding(found, "__array_function__")):
        return _ask(others, "__array_function__", target, tuple(dict.fromkeys(map(type, others))), arguments, options)
    if target is np.clip:
        return _clip(*arguments, **options)
    if is_foreign(options.get("out")):
        raise _special(target, options["out"])
    if arguments and type(first := adopted(arguments[0])) is Labelled:
        result = labelled_function(target, first, arguments[1:], options)
        if result is not NotImplemented:
            return result
    return dispatch.call_on_arrays(target, TracedArray, _arrays(arguments), _named_arrays(options))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None, **options: Any) -> Any:
    """To NumPy it is a ufunc, whichever operand is foreign. To pandas a bound that is missing is no bound."""
    a, bounds = adopted(a), [a_min if min is None else min, a_max if max is None else max]
    is_pandas = type(a) is Labelled and not a._labels.is_xarray
    for ufunc, lenient, bound in zip((np.maximum, np.minimum), (np.fmax, np.fmin), map(adopted, bounds)):
        if bound is not None:
            a = lenient(a, bound) + np.where(np.isnan(a), a, 0) if is_pandas else ufunc(a, bound)
    return np.positive(a, **{name: value for name, value in options.items() if value is not None})


def _overriding(found: list[Any], protocol: str) -> list[Any]:
    return [x for x in found if hasattr(type(x), protocol) and type(x) is not Labelled and not is_container(x)]


def _ask(candidates: list[Any], protocol: str, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """A subclass of `ndarray` is not asked, since it cannot hold a traced result."""
    for candidate in candidates:
        require_on_host(candidate)
        method = None if issubclass(type(candidate), np.ndarray) else getattr(type(candidate), protocol)
        if method and (result := method(candidate, function, *arguments, **options)) is not NotImplemented:
            return result
    raise _special(function, candidates[0])


def _special(function: Any, operand: Any) -> TraceError:
    return TraceError(
        f"{getattr(function, '__name__', function)} cannot join a traced array with a {type(operand).__name__}, and "
        "tidu would ignore what makes that special. Take a plain array from it first."
    )


def _arrays(data: Any) -> Any:
    """What NumPy makes of operands that have no say in a function: it converts them."""
    if type(data) in (list, tuple):
        return type(data)(map(_arrays, data))
    if type(data) is Labelled:
        return data._entries
    if type(data) in PYTHON_TYPES:
        return data.item()
    return asarray(data) if is_foreign(data) else data


def _named_arrays(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _arrays(value) for name, value in options.items()}
