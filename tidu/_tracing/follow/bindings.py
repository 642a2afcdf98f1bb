"""What a function reads from outside: its closure, the globals and attributes that it names, and their entries.

A graph holds the values that these had while it was recorded, so it is stale once one of them is bound to another.
The search goes by the names in the code, through the user's helpers and methods. It does not enter libraries, nor
watch the entries of arrays.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.places import LENGTH, MISSING, Attribute, Place
from tidu._tracing.follow.reach import NUMBERS, names_in_code
from tidu_rules.operation import exact_key
from tidu_rules.source import is_installed, is_tidus

# A list or dict that is longer is data, like an array: only its length is watched.
MOST_ENTRIES = 256
_MOST_BINDINGS = 4096
_VALUES = NUMBERS | {str, bytes, type(None)}


class Binding(NamedTuple):
    place: Place
    value: Any

    def holds(self) -> bool:
        now = self.place.get()
        return now is self.value or (type(now) in _VALUES and exact_key(now) == exact_key(self.value))


class Bindings:
    """`all` of those that can be reached from some functions and objects, and the `arrays` that were met."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.all: list[Binding] = []
        self.arrays: list[Any] = []
        self._names: set[str] = set()
        self._packages: set[str] = set()  # a root's own package counts as the user's, wherever it is installed
        self._seen: dict[Any, Any] = {}
        self._namespaces: list[tuple[Any, Any, Iterable[str], str]] = []
        self._pending = [(root, "an argument") for root in roots]
        while self._pending:
            while self._pending and len(self.all) < _MOST_BINDINGS:
                self._visit(*self._pending.pop())
            self._pending.clear()
            for owner, holder, names, path in self._namespaces:  # a function that was found later may name more
                for name in [name for name in names if name in self._names or "getattr" in self._names]:
                    self._bind(holder, name, f"{path}.{name}", owner)
        del self._seen, self._namespaces

    def _bind(self, holder: Any, key: Any, name: str, owner: Any = None) -> None:
        if (id(holder), key) not in self._seen:
            self._seen[id(holder), key] = holder
            value = (place := Place(holder, key, name, owner)).get()
            if not (
                isinstance(value, ModuleType) and self._is_library(getattr(value, "__file__", None), value.__name__)
            ):
                self.all.append(Binding(place, value))
                self._pending.append((value, name))

    def _is_library(self, file: str | None, module: str) -> bool:
        is_own = module.partition(".")[0] in self._packages
        return file is None or is_tidus(file) or (is_installed(file) and not is_own)

    def _visit(self, item: Any, name: str) -> None:
        kind = type(item)
        if kind in _VALUES or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if kind is TracedArray or issubclass(kind, np.ndarray):
            self.arrays.append(item)
        elif kind is FunctionType:
            self._visit_function(item)
        elif kind is MethodType:
            self._pending += [(item.__self__, "self"), (item.__func__, name)]
        elif kind is functools.partial:
            self._pending += [(part, name) for part in (item.args, item.keywords, item.func)]
        elif kind in (property, staticmethod, classmethod, functools.cached_property):
            self._pending += [(getattr(item, part, None), name) for part in ("fget", "__func__", "func")]
        elif hasattr(kind, "_traced_parts"):
            self._pending += [(part, name) for part in item._traced_parts()]
        elif issubclass(kind, tuple):
            self._pending += [(entry, f"{name}[{i}]") for i, entry in enumerate(item[:MOST_ENTRIES])]
        elif issubclass(kind, list | dict | set):
            self._bind(item, LENGTH, f"len({name})")
            if len(item) <= MOST_ENTRIES and not issubclass(kind, set):
                for key in list(item) if issubclass(kind, dict) else range(len(item)):
                    self._bind(item, key, f"{name}[{key!r}]")
        else:
            self._visit_object(item, name)

    def _visit_function(self, function: FunctionType) -> None:
        code, module = function.__code__, str(function.__globals__.get("__name__"))
        if not self._names and module.partition(".")[0] not in ("numpy", "scipy"):
            self._packages.add(module.partition(".")[0])
        self._pending += [(function.__defaults__, "a default"), (function.__kwdefaults__, "a default")]
        if self._is_library(code.co_filename, module):
            self._pending.append((getattr(function, "__wrapped__", None), function.__name__))
            return
        names = names_in_code(code)
        self._names |= names | {
            "__init__",
            "__post_init__",
            "__call__",
            "__getitem__",
            "__iter__",
            "__add__",
            "__mul__",
        }
        for cell, name in zip(function.__closure__ or (), code.co_freevars):
            self._bind(cell, None, name)
        for name in names & function.__globals__.keys():
            self._bind(function.__globals__, name, name)

    def _visit_object(self, item: Any, name: str) -> None:
        named = item if isinstance(item, type | ModuleType) else type(item)
        module = inspect.getmodule(named)
        file = getattr(module, "__file__", "" if getattr(module, "__name__", "") == "__main__" else None)
        is_record = isinstance(item, SimpleNamespace) or named.__name__ == "Namespace"
        if not is_record and module is not None and self._is_library(file, module.__name__):
            return
        if hasattr(item, "__dict__"):
            holder = vars(item)
            self._namespaces.append((item, holder, list(holder), name))
        if isinstance(item, type):
            self._pending += [(base, base.__name__) for base in item.__bases__]
        elif not isinstance(item, ModuleType):
            slots = [slot for base in type(item).__mro__ for slot in vars(base).get("__slots__", ())]
            self._namespaces.append((item, item, list(map(Attribute, slots)), name))
            self._pending.append((type(item), type(item).__name__))

    def keep_unchanged(self) -> None:
        """Leaves out what the function has itself rebound since the search, such as a count of its calls."""
        self.all = [binding for binding in self.all if binding.holds()]

    def changed(self) -> Binding | None:
        return next((binding for binding in self.all if not binding.holds()), None)

    def refresh(self) -> str:
        """The name of a binding that has changed. If none has, equal numbers are exchanged for those now bound."""
        if changed := self.changed():
            return changed.place.name
        self.all = [binding._replace(value=binding.place.get()) for binding in self.all]
        return ""


def quick_test(bindings: Iterable[Binding]) -> Callable[[], bool] | None:
    """A function that is true if all `bindings` hold the very same objects. It is written out: every call runs it."""
    namespace: dict[str, Any] = {"__name__": __name__}
    terms = []
    for number, (place, value) in enumerate({(each.place, id(each.value)): each for each in bindings}.values()):
        if value is MISSING or type(place.key) is Attribute:
            holder, term = place, "h#.get() is v#"
        elif place.key is LENGTH:
            holder, term = place.holder, "len(h#) == v#"
        else:
            holder, term = place.holder, "h#.cell_contents is v#" if place.is_variable else "h#[k#] is v#"
        namespace |= {f"h{number}": holder, f"k{number}": place.key, f"v{number}": value}
        terms.append(term.replace("#", str(number)))
    if not terms:
        return None
    exec(f"def test():\n try: return {' and '.join(terms)}\n except (LookupError, ValueError): return False", namespace)
    return namespace.pop("test")
