"""Decides how each call in converted code is served, and gives it as a `Prepared`: a callable without arguments."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import operator
import sys
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, TypeAlias, cast

import numpy as np

from tidu import tree
from tidu._tracing.array import dispatch
from tidu._tracing.array.advice import name_of, no_rule
from tidu._tracing.array.shortcuts import SHORTCUTS, by_shortcut
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow import numpy_calls
from tidu._tracing.follow.reach import is_dynamic, reaches_shadowed, reaches_traced, with_shadows
from tidu._tracing.follow.side_effects import (
    HARMLESS_MANAGERS,
    STATELESS,
    assigning,
    changing,
    is_fresh,
    is_watching,
    note_made,
    reading,
    require_pure,
    seeding,
    without_side_effects,
)
from tidu._tracing.follow.substitutes import SUBSTITUTES, Substitute, registers_substitutes
from tidu_rules.errors import Error, TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.source import is_installed, is_tidus
from tidu_rules.values import current, memory_of

Prepared: TypeAlias = Callable[[], Any]
Arguments: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]

# These are compiled, and call the function that they are given at this position, or as `key` or `func`.
_CALLING_BACK: dict[Any, int] = {
    **dict.fromkeys([map, filter, functools.reduce, itertools.starmap, itertools.takewhile, itertools.dropwhile], 0),
    **dict.fromkeys([itertools.accumulate, itertools.groupby], 1),
}
_MISNAMED = {"SuperLU": "scipy.sparse.linalg"}  # compiled classes that claim to be builtins, with their modules
_ITERATING = {iter, zip, enumerate}
# Their functions change nothing but what they are told to, apart from the state of a random generator.
_PURE_PACKAGES = {"numpy", "scipy", "random", "_random", "copy", "dataclasses", "fractions", "statistics"}
_PURE_MODULES = {
    "builtins",
    "math",
    "cmath",
    "_operator",
    "itertools",
    "functools",
    "_functools",
    "collections",
    "_abc",
}
# These need plain numbers. The other compiled modules of the standard library hold or pass on any object.
_OF_NUMBERS = {"math", "cmath", "array", "decimal", "_statistics", "_struct"}
_IMPURE_BUILTINS = {"print", "input", "open", "exec", "eval", "breakpoint", "delattr", "memoryview"}
_CHANGING_METHODS = {
    "append",
    "extend",
    "insert",
    "pop",
    "remove",
    "clear",
    "sort",
    "reverse",
    "rotate",
    "add",
    "discard",
}
_CHANGING_METHODS |= {"update", "setdefault", "popitem", "appendleft", "popleft", "__setitem__", "__delitem__"}
# The users' substitutes that are running. Their own calls of the original must reach the original.
_SERVING: ContextVar[tuple[Substitute, ...]] = ContextVar("tidu_serving", default=())


def call(function: Any, /, *arguments: Any, **keywords: Any) -> Prepared:
    """Prepares the call and does not make it, so that converted code can make it from the user's own frame.

    Only a shortcut is taken at once. It runs none of the user's code, and what is prepared hands over its result.
    """
    if id(function) in SUBSTITUTES and (served := _substituted(id(function), arguments, keywords)):
        return served
    if id(function) in SHORTCUTS and (quick := by_shortcut(function, arguments, keywords)) is not None:
        return [quick].pop
    return _BY_TYPE.get(type(function), _object)(function, arguments, keywords)


def followed_without_substitute(function: Any, /, *arguments: Any, **keywords: Any) -> Prepared:
    return _BY_TYPE.get(type(function), _object)(function, arguments, keywords)


def followed(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for code that is not converted to call."""
    return lambda *arguments, **keywords: call(function, *arguments, **keywords)()


def _substituted(key: Any, arguments: Arguments, keywords: Keywords) -> Prepared | None:
    found = SUBSTITUTES[key]
    if not found.applies((*arguments, *keywords.values()) if keywords else arguments):
        return None
    code = getattr(found.replacement, "__code__", None)
    if code is None or is_tidus(code.co_filename):
        return followed_without_substitute(found.replacement, *arguments, **keywords)
    if any(found is each for each in _SERVING.get()):
        return None

    def serve() -> Any:
        token = _SERVING.set((*_SERVING.get(), found))
        try:
            return call(found.replacement, *arguments, **keywords)()
        finally:
            _SERVING.reset(token)

    return serve


def _function(function: FunctionType, arguments: Arguments, keywords: Keywords) -> Prepared:
    scope, file = SCOPE.get(), function.__code__.co_filename
    if scope is None or scope.run is None:
        return partial(function, *arguments, **keywords)
    if is_tidus(file):
        return _own(function, arguments, keywords)
    if is_installed(file):
        if registers_substitutes(function.__module__):
            return call(function, *arguments, **keywords)
        if getattr(np, function.__name__, None) is function and dispatch.find(function):
            return _numpy(function, arguments, keywords)
        if not reaches_traced((*arguments, *keywords.values(), function)):
            return _outside(function, function.__module__, arguments, keywords)
    if (converted := scope.run.dialect.converted(function)) is not None:
        return partial(converted, *arguments, **keywords)
    if file == "<string>" and function.__name__.startswith("__"):  # one that a dataclass or a named tuple was given
        return partial(function, *arguments, **keywords)
    return as_it_is(function, arguments, keywords)


def _own(function: Any, arguments: Arguments, keywords: Keywords) -> Prepared:
    """One of tidu's functions, which follows those that it calls by itself."""
    scope: Any = SCOPE.get()
    if function.__module__ == "tidu":  # it stands in for NumPy's
        numpy_calls.shadow_targets(function.__wrapped__, arguments, keywords)
    if scope.journal is not None:
        reading((*arguments, *keywords.values()))
    if scope.shadows:
        arguments, keywords = _deeply_current(arguments), _deeply_current(keywords)
    if function in (tree.map, tree.map_with_path, tree.reduce):
        arguments = tuple(map(_followed_if_function, arguments[:1])) + arguments[1:]
    return partial(function, *arguments, **keywords)


def as_it_is(function: Any, arguments: Arguments, keywords: Keywords) -> Prepared:
    """A function of the user's that is not converted."""
    name = f"{getattr(function, '__name__', function)}, which is not followed,"
    require_pure(name)
    if (scope := SCOPE.get()) is not None and scope.shadows:
        objects = [x for x in tree.leaves((arguments, keywords)) if type(x) is not np.ndarray]
        if reaches_shadowed((function, *objects)):
            raise TraceError(f"{name} would not see the traced values in a plain array. Pass it as an argument.")
        arguments, keywords = _deeply_current(arguments), _deeply_current(keywords)
    run = partial(function, *arguments, **keywords)
    return partial(without_side_effects, run, (function, *arguments, *keywords.values())) if is_watching() else run


def _outside(function: Any, module: str | None, arguments: Arguments, keywords: Keywords) -> Prepared:
    """Code of a library, which runs as it is, on plain arrays where the values are known."""
    package, name = (module or "").partition(".")[0], getattr(function, "__name__", type(function).__name__)
    is_random = "random" in (module or "")
    if package != "numpy" or is_random:
        arguments, keywords = _for_compiled_code(arguments), {k: _for_compiled_code(x) for k, x in keywords.items()}
    run = partial(function, *arguments, **keywords)
    if not is_watching() or function is cast or (package == "numpy" and not is_random and name[:1] != "_"):
        return run
    if is_random and (name in ("seed", "default_rng") or isinstance(function, type)):
        return partial(seeding, function, *arguments, **keywords)
    given = (getattr(function, "__self__", None), *arguments, *keywords.values())
    reading(given)
    receiver = (*arguments, None)[0] if given[0] is None else given[0]
    is_of_class = "." in getattr(function, "__qualname__", ".")
    is_method = is_of_class and not is_fresh(receiver) and type(receiver) not in STATELESS
    calls_back = any(_is_callback(x) and not (is_of_class and x is receiver) for x in given[1:])
    may_write = calls_back or any(key.startswith(("out", "overwrite")) for key in keywords)
    if package not in _PURE_PACKAGES or may_write or name == "shuffle" or (is_method and not is_random):
        require_pure(name)
    return partial(without_side_effects, run, given, module or "")


def _is_callback(x: Any) -> bool:
    return callable(x) and type(x) not in STATELESS and not (isinstance(x, type) and issubclass(x, np.generic))


def _deeply_current(data: Any) -> Any:
    leaves, structure = tree.flatten(data)
    shadows = list(map(current, leaves))
    return data if all(new is old for new, old in zip(shadows, leaves)) else tree.unflatten(structure, shadows)


def _method(method: MethodType, arguments: Arguments, keywords: Keywords) -> Prepared:
    owner, function = method.__self__, method.__func__
    if type(owner) is TracedArray:
        if id(function) in SHORTCUTS and (quick := by_shortcut(function, (owner, *arguments), keywords)) is not None:
            return [quick].pop
        return _numpy(method, arguments, keywords) if arguments or keywords else method
    if (key := (id(function), id(owner))) in SUBSTITUTES and (served := _substituted(key, arguments, keywords)):
        return served
    return call(function, owner, *arguments, **keywords)


def _numpy(function: Any, arguments: Arguments, keywords: Keywords) -> Prepared:
    return numpy_calls.prepared(function, arguments, keywords, call)


def _ufunc(ufunc: np.ufunc, arguments: Arguments, keywords: Keywords) -> Prepared:
    if len(arguments) == 1 and type(arguments[0]) is TracedArray and not keywords:
        return partial(numpy_calls.on_one_array(ufunc), arguments[0])
    return _numpy(ufunc, arguments, keywords)


def _builtin(function: Any, arguments: Arguments, keywords: Keywords) -> Prepared:
    owner = function.__self__
    if isinstance(owner, np.ndarray | np.generic | np.ufunc):
        return _numpy(function, arguments, keywords)
    if isinstance(owner, list | dict | set | deque):
        if function.__name__ in _CHANGING_METHODS or function.__name__.endswith("_update"):
            changing(owner)
        if function.__name__ != "append":
            reading(arguments if function.__name__ == "extend" else (owner, *arguments))
        keywords = _with_followed_key(keywords) if function.__name__ == "sort" else keywords
        return partial(function, *arguments, **keywords)
    if type(function) is MethodWrapperType and function.__name__ in ("__setattr__", "__delattr__") and arguments:
        assigning(owner, arguments[0])
        return partial(function, *arguments)
    if owner is None or isinstance(owner, ModuleType):
        return _compiled(function, getattr(function, "__module__", None), arguments, keywords)
    registers_substitutes(module := _MISNAMED.get(type(owner).__name__, type(owner).__module__))
    key = id(getattr(type(owner), function.__name__, None))
    served = _substituted(key, (owner, *arguments), keywords) if key in SUBSTITUTES else None
    return served or _compiled(function, module, arguments, keywords)


def _descriptor(function: Any, arguments: Arguments, keywords: Keywords) -> Prepared:
    """A method of a compiled class, with its object first among the arguments."""
    if arguments and isinstance(arguments[0], function.__objclass__):
        first = arguments[0]
        bound = getattr(first, function.__name__) if type(first) is TracedArray else function.__get__(first)
        return call(bound, *arguments[1:], **keywords)
    return partial(function, *arguments, **keywords)


def _partial(function: Any, arguments: Arguments, keywords: Keywords) -> Prepared:
    # Before Python 3.14 there is no `Placeholder`, and the default stands for an object that no argument is.
    if any(each is getattr(functools, "Placeholder", _partial) for each in function.args):
        return as_it_is(function, arguments, keywords)
    return call(function.func, *function.args, *arguments, **function.keywords | keywords)


def _object(function: Any, arguments: Arguments, keywords: Keywords) -> Prepared:
    """A class, or an instance of a class with `__call__`."""
    method = special_method(type(function), "__call__")
    if type(method) is FunctionType:
        return call(method, function, *arguments, **keywords)
    if method is None:
        return partial(operator.call, function)  # for Python's error
    if method is not _CONSTRUCT:
        return _compiled(
            function, getattr(function, "__module__", None) or type(function).__module__, arguments, keywords
        )
    if function in HARMLESS_MANAGERS:
        return partial(function, *arguments, **keywords)
    if registers_substitutes(function.__module__):
        return call(function, *arguments, **keywords)
    is_python = any(type(getattr(function, name)) is FunctionType for name in ("__new__", "__init__"))
    if is_python and function.__module__ != "random":
        return partial(_construct, function, arguments, keywords)
    return _compiled(function, function.__module__, arguments, keywords)


def special_method(kind: type, name: str) -> Any:
    """What Python finds for an operator: it looks in the class, and neither in the instance nor in the metaclass."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


_CONSTRUCT = special_method(type, "__call__")


def _construct(kind: Any, arguments: Arguments, keywords: Keywords) -> Any:
    new = kind.__new__
    if type(new) is FunctionType and new.__code__.co_filename != "<string>":  # that of a named tuple only stores
        new = followed(new)
    instance = new(kind) if new is object.__new__ else new(kind, *arguments, **keywords)
    if not issubclass(type(instance), kind):
        return instance
    if new is object.__new__ or isinstance(instance, BaseException):
        note_made(instance)
    initialise = special_method(type(instance), "__init__")
    if type(initialise) is not FunctionType:
        if initialise is not object.__init__:
            initialise(instance, *arguments, **keywords)
    elif dataclasses.is_dataclass(kind) and initialise.__code__.co_filename == "<string>":
        _initialise_dataclass(instance, initialise, arguments, keywords)
    elif (result := call(initialise, instance, *arguments, **keywords)()) is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def _initialise_dataclass(instance: Any, initialise: FunctionType, arguments: Arguments, keywords: Keywords) -> None:
    """A generated `__init__` has no source, so it runs on a stand-in that notes the call of `__post_init__`."""
    if "__post_init__" not in initialise.__code__.co_names:
        return initialise(instance, *arguments, **keywords)
    calls: list[Arguments] = []
    stand_in = type(type(instance).__name__, (), {"__post_init__": lambda _, *given: calls.append(given)})()
    initialise(stand_in, *arguments, **keywords)
    store = object.__setattr__ if instance.__dataclass_params__.frozen else setattr
    for name, value in vars(stand_in).items():
        store(instance, name, value)
    return call(instance.__post_init__, *calls[0])()


def _compiled(function: Any, module: str | None, arguments: Arguments, keywords: Keywords) -> Prepared:
    module = None if type(function).__name__ == "fortran" else module  # f2py's routines claim to be builtins
    package = (module or "").partition(".")[0]
    if package == "numpy" and not (module or "").startswith("numpy.random"):
        return _numpy(function, arguments, keywords)
    if registers_substitutes(module):
        return call(function, *arguments, **keywords)
    if package in sys.stdlib_module_names and package not in ("ctypes", "_ctypes", "random", "_random"):
        if (scope := SCOPE.get()) is not None and scope.journal is not None:
            name = getattr(function, "__name__", type(function).__name__)
            if name == "warn":  # this path may never be taken, and compiled code issues no warnings
                return lambda: None
            if package not in _PURE_MODULES or name in _IMPURE_BUILTINS:
                require_pure(name)
            for x in (getattr(function, "__self__", None), *arguments) if function is not isinstance else ():
                reading(x)
        if inspect.isroutine(function) or type(function) is type:
            if function in _CALLING_BACK:
                position = _CALLING_BACK[function]
                arguments = tuple(_followed_if_function(x) if i == position else x for i, x in enumerate(arguments))
                keywords = _with_followed_key(keywords)
            if function in _ITERATING:
                arguments = tuple(map(entries_as_they_come, arguments))
        run: Prepared = partial(function, *map(current, arguments), **keywords)
        return partial(_on_traced_values, run, function) if package in _OF_NUMBERS and is_dynamic(arguments) else run
    run = _outside(function, module, arguments, keywords)
    return partial(_on_traced_values, run, function) if reaches_traced((arguments, keywords)) else run


def _followed_if_function(argument: Any) -> Any:
    return followed(argument) if callable(argument) else argument


def _with_followed_key(keywords: Keywords) -> Keywords:
    return {name: _followed_if_function(x) if name in ("key", "func") else x for name, x in keywords.items()}


def entries_as_they_come(data: Any) -> Any:
    """NumPy's iterator would go on reading the memory of a vector, after the loop has written traced values to it."""
    if type(data) is np.ndarray and data.ndim == 1 and data.flags.writeable:
        return (current(data)[i] for i in range(len(data)))
    return data


def _for_compiled_code(data: Any) -> Any:
    """Known values as plain arrays. An argument is made writable again, since Cython asks that even to read it."""
    if type(data) is tuple:
        return tuple(map(_for_compiled_code, data))
    data = with_shadows(data)
    if type(data) is TracedArray and not is_dynamic(data):
        return np.asarray(data) if data.ndim or data._zero_d else data._read()
    is_locked = type(data) is np.ndarray and not data.flags.writeable and 0 not in data.strides
    if is_locked and (scope := SCOPE.get()) is not None and id(memory_of(data)) in scope.protected:
        data = data.view()
        data.flags.writeable = True
    return data


def _on_traced_values(run: Prepared, function: Any) -> Any:
    """Compiled code may handle any object, as a container does. If it fails instead, the traced values are why."""
    refusals = scope.refusals if (scope := SCOPE.get()) else []
    earlier = len(refusals)
    try:
        return run()
    except Exception as error:
        kinds = TypeError, ValueError, AttributeError, BufferError, _ctypes_error()
        is_about_them = isinstance(error, kinds) or len(refusals) > earlier
        if not is_about_them or (isinstance(error, Error) and not isinstance(error, TraceError)):
            raise
        raise no_rule(name_of(function)) from None


def _ctypes_error() -> type[Exception]:
    return getattr(sys.modules.get("ctypes"), "ArgumentError", TypeError)


_BY_TYPE: dict[type, Callable[[Any, Arguments, Keywords], Prepared]] = {
    FunctionType: _function,
    MethodType: _method,
    np.ufunc: _ufunc,
    type(np.sum): _numpy,
    BuiltinFunctionType: _builtin,
    MethodWrapperType: _builtin,
    MethodDescriptorType: _descriptor,
    WrapperDescriptorType: _descriptor,
    partial: _partial,
    staticmethod: lambda function, arguments, keywords: call(function.__func__, *arguments, **keywords),
}
