"""Registers what serves a routine of SciPy's, so that no argument of a call goes unheeded."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.follow.calls import followed_without_substitute
from tidu._tracing.follow.reach import reaches_traced, with_shadows
from tidu._tracing.follow.scalars import failure_for, is_unknown
from tidu._tracing.follow.substitutes import SUBSTITUTES, Function, Substitute, key_of
from tidu_rules.errors import TraceError, as_python_would
from tidu_rules.primitives.checks import check
from tidu_rules.scope import current_source

# These allow SciPy to save work, and change no result.
_HINTS = ("overwrite_", "check_finite", "workers")


class Served(NamedTuple):
    original: Any
    refused: tuple[str, ...]  # the parameters that must keep their defaults


SERVED: list[Served] = []


def serves(
    *originals: Any, hints: Collection[str] = (), when: Callable[[Sequence[Any]], bool] = reaches_traced
) -> Callable[[Function], Function]:
    """Makes a function serve SciPy's `originals`, wherever followed code calls them with a traced value.

    The function names the parameters that it heeds, and gets them by keyword, with SciPy's defaults. It gets `*args`
    and `**options` as a tuple and a dict, under SciPy's names for them. Any other parameter must be left at its
    default, unless it is among the `hints`, which cannot change a result. If the function returns `NotImplemented`,
    SciPy's own Python is followed.

    A function that serves several originals may ask for the `routine`, and take all other parameters as `**arguments`.
    """

    def decorate(function: Function) -> Function:
        named = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
        for original in map(_for_numpy, originals):
            signature = inspect.signature(original)
            heeded = signature.parameters if takes_all else named
            replacement = partial(function, routine=original) if "routine" in named else function
            unheeded = [name for name in signature.parameters if name not in heeded and name not in hints]
            served = Served(original, tuple(name for name in unheeded if not name.startswith(_HINTS)))
            SERVED.append(served)
            register(original, _by_keyword(replacement, served, signature, heeded), when)
        return function

    return decorate


def _for_numpy(routine: Any) -> Any:
    """Under `SCIPY_ARRAY_API=1` a public routine may only pick a library. SciPy's own code calls the one inside."""
    file = getattr(getattr(routine, "__code__", None), "co_filename", "")
    return getattr(routine, "__wrapped__", routine) if file.endswith("_support_alternative_backends.py") else routine


def _by_keyword(function: Any, served: Served, signature: inspect.Signature, heeded: Collection[str]) -> Any:
    def serve(*arguments: Any, **keywords: Any) -> Any:
        try:
            given = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise as_python_would(f"{public_name(served.original)}: {error}.") from None
        for name in served.refused:
            if name in given.arguments and not _is_default(given.arguments[name], signature.parameters[name].default):
                raise unsupported(served.original, f"the argument `{name}`")
        given.apply_defaults()
        result = function(**{name: value for name, value in given.arguments.items() if name in heeded})
        return follow(served.original, *arguments, **keywords) if result is NotImplemented else result

    return serve


def _is_default(value: Any, default: Any) -> bool:
    is_simple = type(value) in (bool, int, float, str, np.float64) or (type(value) in (tuple, dict) and not value)
    return value is default or (is_simple and bool(value == default))


def refuse(*originals: Any, because: str) -> None:
    """For routines whose Python could be followed, but not to the right derivative."""

    def refusal(original: Any) -> Callable[..., Any]:
        def serve(*arguments: Any, **keywords: Any) -> Any:
            raise TraceError(f"{public_name(original)} does not work on traced arrays: {because}")

        return serve

    for original in map(_for_numpy, originals):
        register(original, refusal(original))


def register(
    original: Any, replacement: Callable[..., Any], when: Callable[[Sequence[Any]], bool] = reaches_traced
) -> None:
    """Does not replace a user's substitute, which may have been registered before this package was imported."""
    SUBSTITUTES.setdefault(key_of(original), Substitute(original, replacement, when))


def follow(original: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls SciPy's own Python, converted. What that calls is served as usual."""
    return with_shadows(followed_without_substitute(_for_numpy(original), *arguments, **keywords)())


def raise_if(fails: Any, error: Exception) -> None:
    """Raises if any entry is true: now if that is known, and otherwise when the compiled code runs."""
    if is_unknown(fails):
        check(fails, failure=failure_for(error, current_source()))
    elif np.any(fails):
        raise error


def unsupported(routine: Any, what: str) -> TraceError:
    return TraceError(f"{public_name(routine)} does not support {what} on traced arrays.")


def public_name(routine: Any) -> str:
    """`scipy.linalg.solve`, for what is defined in `scipy.linalg._basic`."""
    package = str(getattr(routine, "__module__", None) or "scipy").partition("._")[0]
    return f"{package}.{getattr(routine, '__qualname__', routine.__name__).removesuffix('.__init__')}"
