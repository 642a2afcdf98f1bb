"""How a transformed function is pickled: by its own name, or as the public call that made it."""

from __future__ import annotations

import enum
import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Any


class Deferred:
    """Is unpickled as `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._recipe = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __call__(self, *arguments: Any) -> Any:
        function, own = self._recipe
        return function(*own)(*arguments)


def by_public_name(thing: Any) -> Any:
    """One of tidu's functions or enum members, under a name that no move of a private module changes."""
    named: Any = thing.__class__ if isinstance(thing, enum.Enum) else thing
    if not (inspect.isfunction(named) or inspect.isclass(named)) or not named.__module__.startswith("tidu."):
        return thing
    name = named.__name__
    for home in ("tidu", ".".join(named.__module__.split(".")[:2])):
        if getattr(sys.modules[home], name, None) is named:
            member = "" if named is thing else f".{thing.name}"
            return Deferred(pkgutil.resolve_name, f"{home}:{name}{member}")
    return thing


def reduced(wrapper: Any, transform: Any, arguments: tuple[Any, ...]) -> Any:
    """What `__reduce__` gives for `wrapper`, which is `transform(*arguments)`."""
    recipe = by_public_name(transform), tuple(map(by_public_name, arguments))
    module, name = getattr(wrapper, "__module__", ""), getattr(wrapper, "__qualname__", "")
    if _found(module, name) is not wrapper:
        return recipe
    # Used as a decorator, the wrapper has taken its function's name, and only the wrapper can be found under it.
    if module != "__main__":
        return name
    # A worker of joblib has another main module, so it needs the function too. Pickle looks for that by its name.
    inner, path = wrapper, name
    while hasattr(inner, "__wrapped__"):
        inner, path = inner.__wrapped__, f"{path}.__wrapped__"
        if inspect.isfunction(inner):
            inner.__qualname__ = path
    return Deferred(pkgutil.resolve_name, "tidu:_in_main"), (name, Deferred(recipe[0], *recipe[1]))


def in_main(name: str, rebuilt: Any) -> Any:
    """The main module's own function, which may have compiled already, if it is the one that was `rebuilt`."""
    found = _found("__main__", name)
    return found if type(found) is type(rebuilt) and inspect.unwrap(found) is inspect.unwrap(rebuilt) else rebuilt


def _found(module: str, name: str) -> Any:
    return functools.reduce(lambda holder, part: getattr(holder, part, None), name.split("."), sys.modules.get(module))
