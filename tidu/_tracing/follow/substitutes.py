"""What serves a function in followed code, when it is not the function's converted copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from tidu._tracing.follow.reach import reaches_traced
from tidu_rules.errors import TraceError

Function = TypeVar("Function", bound=Callable[..., Any])


class Substitute(NamedTuple):
    original: Any  # held, so that no other object takes its id
    replacement: Callable[..., Any]
    applies: Callable[[Sequence[Any]], bool]  # to these arguments


SUBSTITUTES: dict[Any, Substitute] = {}
_SCIPY_PACKAGES = "_lib fft integrate interpolate linalg ndimage optimize signal sparse spatial special stats"
# For a module, or a package of SciPy's, functions that register its substitutes when followed code first calls into it.
PENDING: dict[str, list[Callable[[], object]]] = {
    f"scipy.{name}": [partial(import_module, f"tidu._scipy.{name}")] for name in _SCIPY_PACKAGES.split()
}


def registers_substitutes(module: Any) -> bool:
    """Registers those still pending for `module`. If there were any, the caller must look its function up again."""
    name = ".".join(module.split(".")[:2]) if str(module).startswith("scipy.") else module
    loaders = PENDING.get(name, ())
    for load in loaders:
        load()
    PENDING.pop(name, None)
    return bool(loaders)


def key_of(function: Any) -> Any:
    """A bound method is a new object each time that it is looked up."""
    return (id(function.__func__), id(function.__self__)) if type(function) is MethodType else id(function)


def substitute(original: Callable[..., Any]) -> Callable[[Function], Function]:
    """A decorator for the function that serves `original`, wherever followed code calls that with a traced value.

    The replacement may be a `Primitive`, a `custom_jvp` or any function. Nothing is patched, and a call without traced
    values still reaches `original`, as do the replacement's own calls to it.

    >>> import numpy as np, scipy.special, tidu
    >>> kelvin = substitute(scipy.special.ber)(tidu.Primitive("ber", scipy.special.ber, lambda x: x))
    >>> kelvin.def_derivative(tidu.Primitive("berp", scipy.special.berp, lambda x: x))
    >>> round(float(tidu.grad(scipy.special.ber)(1.0)), 6)
    -0.062446
    """
    return substitute_if(reaches_traced, original)


def substitute_if(applies: Callable[[Sequence[Any]], bool], *originals: Any) -> Callable[[Function], Function]:
    """`substitute`, with a quicker or a wider test of the arguments than a search for traced values."""

    def register(replacement: Function) -> Function:
        for function in (*originals, replacement):
            if not callable(function):
                raise TraceError(f"substitute takes two functions, and was given a {type(function).__name__}.")
        SUBSTITUTES.update({key_of(original): Substitute(original, replacement, applies) for original in originals})
        return replacement

    return register
