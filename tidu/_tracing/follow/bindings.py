"""What a function reads from outside: its closure, the globals and attributes that it names, and their entries.

A graph holds the values that these had while it was recorded, so it is stale once one of them is bound to another.
The search goes by the names in the code, through the user's helpers and methods. It does not enter libraries' code,
nor watch the entries of arrays.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.places import LENGTH, MISSING, Attribute, Place
from tidu._tracing.follow.reach import NUMBERS
from tidu_rules.operation import ArrayGraph, exact_key, has_sparse_parameter
from tidu_rules.source import is_installed, is_tidus
from tidu_rules.sparse import Snapshot, is_sparse

# A list or dict that is longer is data, like an array: only its length is watched, and the keys that code spells out.
MOST_ENTRIES = 256
_MOST_BINDINGS = 4096
_VALUES = NUMBERS | {str, bytes, type(None)}
_READING_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "asdict", "astuple"}
# These read every attribute of an object, and no number comes of that.
_DESCRIBING = {"__repr__", "__str__", "__format__", "__eq__", "__hash__", "__getstate__", "__reduce__", "__del__"}


class Binding(NamedTuple):
    place: Place
    value: Any

    def holds(self) -> bool:
        now = self.place.get()
        return now is self.value or (type(now) in _VALUES and exact_key(now) == exact_key(self.value))


class _Reads(NamedTuple):
    """What some code may read. Its `keys` are attributes, and the constants that may name one or be an index."""

    globals: frozenset[str]
    keys: frozenset[str | int]
    modules: frozenset[str]


@functools.lru_cache(4096)
def _reads_of(code: CodeType) -> _Reads:
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    constants: list[Any] = [
        x for _, value in steps for x in (value if type(value) is tuple else [value]) if type(x) is int
    ]
    constants += [x for value in code.co_consts for x in (value if type(value) is tuple else [value]) if type(x) is str]
    own = _Reads(
        frozenset(name for kind, name in steps if kind in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset([*constants, *(name for kind, name in steps if kind in _READING_ATTRIBUTE)]),
        frozenset(name for kind, name in steps if kind == "IMPORT_NAME"),
    )
    inner = [_reads_of(constant) for constant in code.co_consts if type(constant) is CodeType]
    return _Reads(*(first.union(*others) for first, *others in zip(own, *inner)))


class Bindings:
    """A search from some functions and objects. `all` has the bindings that it finds, and `arrays` the arrays."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.all: list[Binding] = []
        self.arrays: list[Any] = []
        self._matrices: list[tuple[Any, str]] = []
        self._keys: set[str | int] = set()
        self._is_reflective = False  # whether the code may read attributes that it does not name
        self._packages: set[str] = set()  # the last root's own package counts as the user's, wherever it is installed
        self._has_code = False
        self._seen: dict[Any, Any] = {}
        self._watchers: list[Callable[[], None]] = []  # each binds what the code found so far names in one object
        self._pending = [(root, "an argument") for root in roots]
        while self._pending:
            while self._pending and len(self.all) < _MOST_BINDINGS:
                self._visit(*self._pending.pop())
            self._pending.clear()
            for watch in self._watchers:
                watch()
        del self._seen, self._watchers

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
        elif kind is BuiltinFunctionType:
            if item.__name__ in ("get", "__getitem__"):
                self._pending.append((item.__self__, name))
        elif kind is functools.partial:
            self._pending += [(part, name) for part in (item.args, item.keywords, item.func)]
        elif kind in (property, staticmethod, classmethod, functools.cached_property):
            self._pending += [(getattr(item, part, None), name) for part in ("fget", "__func__", "func")]
        elif hasattr(kind, "_traced_parts"):
            self._pending += [(part, name) for part in item._traced_parts()]
        elif is_sparse(item):
            self._matrices.append((item, name))
            self._visit_object(item, name)
        else:
            self._visit_entries(item, name)
            if kind not in (tuple, list, dict):
                self._visit_object(item, name)

    def _visit_entries(self, item: Any, name: str) -> None:
        def bind(keys: Iterable[Any]) -> None:
            for key in keys:
                self._bind(item, key, f"{name}[{key!r}]")

        kind = type(item)
        if issubclass(kind, tuple):
            self._pending += [(entry, f"{name}[{i}]") for i, entry in enumerate(item[:MOST_ENTRIES])]
        elif issubclass(kind, list | deque | dict | set):
            self._bind(item, LENGTH, f"len({name})")
            keys = item if issubclass(kind, dict) else () if issubclass(kind, set) else range(len(item))
            if len(item) <= MOST_ENTRIES:
                bind(list(keys))
            elif type(keys) is range:
                self._watchers.append(lambda: bind(k for k in self._keys if type(k) is int and abs(k) < len(item)))
            else:
                self._watchers.append(lambda: bind(k for k in self._keys if k in keys))

    def _visit_function(self, function: FunctionType) -> None:
        code, namespace, module = function.__code__, function.__globals__, str(function.__globals__.get("__name__"))
        if not self._has_code and module.partition(".")[0] not in ("numpy", "scipy"):
            self._packages.add(module.partition(".")[0])
        self._pending += [(function.__defaults__, "a default"), (function.__kwdefaults__, "a default")]
        if self._is_library(code.co_filename, module):
            self._pending.append((getattr(function, "__wrapped__", None), function.__name__))
            return
        self._has_code, reads = True, _reads_of(code)
        self._keys |= reads.keys
        self._is_reflective |= not _REFLECTION.isdisjoint(reads.globals | reads.keys)
        self._pending += [(sys.modules.get(name), name) for name in reads.modules]
        for cell, name in zip(function.__closure__ or (), code.co_freevars):
            self._bind(cell, None, name)
        for key in namespace.keys() & (reads.globals | reads.keys if "globals" in reads.globals else reads.globals):
            self._bind(namespace, key, str(key))
        if vars(function):
            self._watchers.append(functools.partial(self._bind_attributes, function, vars(function), code.co_name))

    def _visit_object(self, item: Any, name: str) -> None:
        is_instance = not isinstance(item, type | ModuleType)
        named = type(item) if is_instance else item
        if is_instance and callable(item) and not self._has_code:
            self._visit(inspect.getattr_static(named, "__call__"), name)
        module = inspect.getmodule(named)
        file = getattr(module, "__file__", "" if getattr(module, "__name__", "") == "__main__" else None)
        is_record = isinstance(item, SimpleNamespace) or named.__name__ == "Namespace"
        if is_instance and isinstance(item, UserDict | UserList | ChainMap):
            self._pending.append((item.maps if isinstance(item, ChainMap) else item.data, name))
        if not is_record and module is not None and self._is_library(file, module.__name__):
            if is_instance and hasattr(item, "__dict__"):  # it may wrap one of the user's functions
                self._pending += [(vars(item).get(part), name) for part in ("__wrapped__", "pyfunc")]
                if not (file and is_tidus(file)):
                    self._watchers.append(functools.partial(self._bind_named, item, name))
            return
        if hasattr(item, "__dict__"):
            self._watchers.append(functools.partial(self._bind_attributes, item, vars(item), name))
        if isinstance(item, type):
            self._pending += [(base, base.__name__) for base in item.__bases__]
            self._pending += [(method, name) for key, method in vars(item).items() if _is_operator(key, method)]
        elif is_instance:
            self._watchers.append(functools.partial(self._bind_attributes, item, None, name))
            self._pending.append((type(item), type(item).__name__))

    def _bind_named(self, item: Any, name: str) -> None:
        """Of a library's object only what the user's code names, such as `model.coef_`: the rest may be caches."""
        for key in vars(item).keys() & self._keys:
            self._bind(vars(item), key, f"{name}.{key}", item)

    def _bind_attributes(self, item: Any, namespace: Any, name: str) -> None:
        """Those in `namespace`. Without one, its slots, and those of its class that it may come to hide."""
        is_whole = self._is_reflective or (dataclasses.is_dataclass(item) and not _is_leaf(item))
        if namespace is not None:
            for key in [key for key in namespace if key in self._keys or (is_whole and not str(key).startswith("__"))]:
                self._bind(namespace, key, f"{name}.{key}", item)
            if self._is_reflective and type(namespace) is dict and not isinstance(item, ModuleType):
                self._bind(namespace, LENGTH, f"the attributes of {name}")
            return
        for base in type(item).__mro__[:-1]:
            for key in vars(base) if is_whole else vars(base).keys() & self._keys:
                if type(value := vars(base)[key]) is MemberDescriptorType:
                    self._bind(item, Attribute(key), f"{name}.{key}")
                elif key in self._keys and not hasattr(value, "__get__") and hasattr(item, "__dict__"):
                    self._bind(vars(item), key, f"{name}.{key}", item)

    def watch_matrices(self, graph: ArrayGraph) -> None:
        """If `graph` holds a sparse matrix as a parameter, a change to any matrix that was met makes it stale."""
        if self._matrices and has_sparse_parameter(graph):
            for matrix, name in self._matrices:
                self.all.append(Binding(Place(Snapshot(matrix), Attribute("is_current"), name), True))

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


def _is_operator(name: str, method: Any) -> bool:
    """Whether Python may call `method` for code that does not name it, to compute something."""
    return type(method) is FunctionType and name.startswith("__") and name not in _DESCRIBING


def _is_leaf(item: Any) -> bool:
    """Whether `tree` leaves `item` whole. If it takes it apart, it reads fields that no code names."""
    return tree.structure(item, lambda part: part is not item).is_leaf()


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
