"""The methods of SciPy's own matrices, where they meet a traced value or have been given one for their `.data`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from tidu._scipy.serving import follow
from tidu._scipy.sparse import operators, reductions  # noqa: F401  (they add methods)
from tidu._scipy.sparse.patterns import known
from tidu._scipy.sparse.traced import CLASSES, TracedSparse, holds_traced, lifted
from tidu._scipy.sparse.writes import WRITES
from tidu._tracing.follow.side_effects import is_watching
from tidu._tracing.follow.substitutes import SUBSTITUTES, Substitute


def _reading(original: FunctionType, name: str) -> Substitute:
    """A loop that calls a method of a library's object is not staged, but these are known to change nothing."""

    def serve(matrix: Any, /, *arguments: Any, **options: Any) -> Any:
        if not holds_traced((matrix, *arguments, *options.values())):
            call = partial(follow, original) if "out" in options else original
            return call(matrix, *known(arguments), **options)
        found = getattr(traced := lifted(matrix), name)
        result = found if is_property else found(*arguments, **options)
        return matrix if result is traced else result

    def applies(arguments: Sequence[Any]) -> bool:
        return (is_watching() and type(arguments[0]) in CLASSES) or holds_traced(arguments)

    is_property = name in _PROPERTIES
    return Substitute(original, serve, applies)


def _refusing(name: str) -> Callable[..., Any]:
    return lambda matrix, /, *arguments, **options: lifted(matrix).__getattr__(name)


_PROPERTIES = ("T", "real", "imag", "shape", "ndim", "dtype", "format", "nnz", "size")
_PYTHONS_OWN = ("__init__", "__repr__", "__str__", "__len__")

for _kind in CLASSES:
    for _name, _member in inspect.getmembers_static(_kind):
        _original = _member.fget if _name in _PROPERTIES and type(_member) is property else _member
        if type(_original) is not FunctionType or _name in _PYTHONS_OWN or id(_original) in SUBSTITUTES:
            continue
        if _name in WRITES:
            SUBSTITUTES[id(_original)] = Substitute(_original, WRITES[_name], holds_traced)
        elif _name in vars(TracedSparse) or _name in _PROPERTIES:
            SUBSTITUTES[id(_original)] = _reading(_original, _name)
        elif not _name.startswith("_"):
            SUBSTITUTES[id(_original)] = Substitute(_original, _refusing(_name), holds_traced)
