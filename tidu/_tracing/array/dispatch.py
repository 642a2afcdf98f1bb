"""Finds tidu's implementation of a NumPy function. The implementations are in `tidu._tracing.surface`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tidu._tracing.array.advice import no_rule
from tidu._tracing.array.foreign import foreign_among
from tidu._tracing.array.storage import Storage, plain_target_error
from tidu_rules.errors import Error, ShapeError, TraceError, located
from tidu_rules.values import PrimitiveValue, capture

Function = TypeVar("Function", bound=Callable[..., Any])


class Implementation(NamedTuple):
    function: Callable[..., Any]
    aliases: bool


IMPLEMENTATIONS: dict[Any, Implementation] = {}
_NO_VALUE = np._NoValue
_CONVERTING_METHODS = {"ndarray.astype": np.ndarray.astype, "ndarray.view": np.ndarray.view}  # to strings, say
# Functions written in C have no signature before NumPy 2.4.
_WITHOUT_SIGNATURE: dict[Any, list[str]] = {np.dot: ["a", "b", "out"], np.concatenate: ["arrays", "axis", "out"]}


def implements(*targets: Any, aliases: bool = False) -> Callable[[Function], Function]:
    """Makes a function serve NumPy's functions or ufuncs `targets`, or a name such as `"ndarray.sum"`.

    `out=` is handled for it, and its results are made arrays of their own unless it `aliases`: returns views of its
    arguments, or writes to them, as NumPy's does.
    """

    def register(function: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(targets, Implementation(function, aliases)))
        return function

    return register


def find(target: Any) -> Implementation | None:
    return IMPLEMENTATIONS.get(target)


def serve(name: str, /, *arguments: Any, **options: Any) -> Any:
    """Calls what the surface has registered under `name`."""
    return IMPLEMENTATIONS[name].function(*arguments, **options)


def call(target: Any, like: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`target(*arguments, **options)`, where `like` is a traced array among them."""
    if foreign_among((*arguments, *options.values()) if options else arguments):
        return serve("foreign function", target, arguments, options)
    return call_on_arrays(target, like, arguments, options)


def call_on_arrays(target: Any, like: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    try:
        return _call_ours(target, arguments, options)
    except TraceError as error:
        function = _CONVERTING_METHODS.get(target) if isinstance(target, str) else target
        if function is None:
            raise
        return fall_back(error, function, like, arguments, options)


def fall_back(error: TraceError, function: Any, like: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """Leaves to NumPy a call that tidu refused with `error`, if all the values are known and none is written to."""
    if not is_known((arguments, options)) or _is_written(function, arguments, options):
        raise error
    try:
        return call_numpy(function, like, arguments, options)
    except TypeError:
        raise error from None


def _is_written(function: Any, arguments: Any, options: dict[str, Any]) -> bool:
    """`ufunc.at` is named because it ignores that an array is read-only."""
    out = options.get("out")
    targets = [*(out if type(out) is tuple else (out,)), *(arguments[:1] if function.__name__ == "at" else ())]
    return any(isinstance(target, Storage) for target in targets)


def _call_ours(target: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    found = find(target)
    if found is None:
        raise unsupported(target)
    position, names = _parameters_from_out(target)
    if len(arguments) > position:  # `out` and what follows it become keywords
        options = dict(zip(names, arguments[position:]), **options)
        arguments = arguments[:position]
    out = None
    if options:
        options = {name: value for name, value in options.items() if value is not _NO_VALUE}
        out = None if found.aliases else options.pop("out", None)
    try:
        result = found.function(*arguments, **options)
    except Error:
        raise
    except np.exceptions.AxisError as error:
        raise _AxisError(f"{_name(target)}: {error}.") from None
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise ShapeError(f"{_name(target)}: {error}") from error
    except TypeError:
        try:
            inspect.signature(found.function).bind(*arguments, **options)
        except TypeError as mismatch:
            raise TraceError(f"tidu's {_name(target)} does not support this call: {mismatch}.") from None
        raise
    if out is not None:
        return write_out(out, result, exact=True)
    return result if found.aliases else _unshared(result)


def position_of_out(target: Any) -> int:
    return _parameters_from_out(target)[0]


@functools.cache
def _parameters_from_out(target: Any) -> tuple[int, list[str]]:
    """The position at which NumPy's function takes `out`, and the names of its parameters from there on."""
    names = _WITHOUT_SIGNATURE.get(target, [])
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(target).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return (names.index("out"), names[names.index("out") :]) if "out" in names else (sys.maxsize, [])


class _AxisError(ShapeError, np.exceptions.AxisError):
    """Both what tidu promises and what NumPy raises."""


def unsupported(target: Any) -> TraceError:
    return no_rule(_name(target))


def _name(target: Any) -> str:
    module = getattr(target, "__module__", None)
    return target if isinstance(target, str) else f"{module}.{target.__name__}" if module else target.__name__


def _unshared(result: Any) -> Any:
    if isinstance(result, Storage):
        own = result._holding(result._read())
        own._c_ordered, own._zero_d = result._c_ordered, result._zero_d and result._view is None
        own._square = result._square
        return own
    if isinstance(result, tuple | list):
        return getattr(type(result), "_make", type(result))([_unshared(item) for item in result])
    return result


def write_out(out: Any, result: Any, casting: Any = "same_kind", exact: bool = False) -> Any:
    """Stores `result` as `out=` asks. A ufunc's is broadcast, and any other must have the `exact` shape."""
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TraceError(f"cannot store a {result.dtype} result in an array of {out.dtype} with casting={casting!r}.")
    if result.ndim > out.ndim or (exact and result.shape != out.shape):
        raise ShapeError(f"a result of shape {result.shape} does not fit an output of shape {out.shape}.")
    if isinstance(out, Storage):
        out[...] = result  # type: ignore[index]
    elif is_known(result):
        out[...] = result._read() if isinstance(result, Storage) else result
    else:
        raise plain_target_error()
    return out


def is_known(tree: Any) -> bool:
    """Whether every traced array in nested containers holds a plain value, with no derivative to lose."""
    if isinstance(tree, Storage):
        return not isinstance(tree._read(), PrimitiveValue)
    return (
        all(map(is_known, tree.values() if type(tree) is dict else tree)) if type(tree) in (dict, list, tuple) else True
    )


def call_numpy(function: Callable[..., Any], like: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Runs NumPy's own function on read-only views of known values."""

    out = options.get("out")
    given = (*arguments, *(out if type(out) is tuple else (out,)))

    def unwrap(tree: Any) -> Any:
        if isinstance(tree, Storage):
            value: Any = tree._read()
            return np.broadcast_to(value, value.shape) if value.ndim else value
        return type(tree)(map(unwrap, tree)) if type(tree) in (list, tuple) else tree

    def wrap(tree: Any) -> Any:
        if type(tree) is np.ndarray and tree.dtype.kind in "biufc" and not any(tree is x for x in given):
            array = like._holding(capture(tree))
            array._zero_d = True
            array._locked = None if tree.flags.writeable else "NumPy made it a view, which tidu cannot follow. Copy it"
            return array
        is_sequence = isinstance(tree, list | tuple)
        return getattr(type(tree), "_make", type(tree))([wrap(item) for item in tree]) if is_sequence else tree

    try:
        return wrap(function(*unwrap(arguments), **{name: unwrap(value) for name, value in options.items()}))
    except ValueError as error:
        if "read-only" in str(error):
            raise unsupported(function) from None
        error.add_note(located("").strip())
        raise
