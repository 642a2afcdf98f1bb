"""Side effects in code that is traced once and run many times, or traced although it may never run.

A graph holds neither a random draw nor a write to an array outside it. Whether something is outside goes by its age:
converted code notes each object that it makes.
"""

from __future__ import annotations

import contextlib
import gc
import random
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.places import Attribute, Place
from tidu._tracing.follow.reach import NUMBERS, objects_within
from tidu_rules.builder import next_age
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.source import user_source
from tidu_rules.values import memory_of

if TYPE_CHECKING:
    from tidu._tracing.follow.runs import Run

_IMMUTABLE = NUMBERS | {TracedArray, str, bytes, type(None), range, slice}
HARMLESS_MANAGERS = np.errstate, warnings.catch_warnings, contextlib.nullcontext, contextlib.suppress
# Classes of a library whose methods change nothing, apart from the state of a random generator.
STATELESS: set[type] = set()
_OUTSIDE = -1  # the age of whatever converted code was not seen to make
_UNSEEDED = -2  # the age of a generator that was made from the system's entropy
# Their solvers start from random vectors, which the results do not depend on.
_HARMLESSLY_RANDOM = ("scipy.linalg", "scipy.sparse.linalg")


def _references(x: Any) -> int:
    return sys.getrefcount(x)


def made(x: Any) -> Any:
    """`x`, the value of an expression. It is new if nothing else refers to it."""
    if type(x) not in _IMMUTABLE and sys.getrefcount(x) <= _UNSHARED:
        note_made(x)
    return x


def note_made(x: Any) -> None:
    scope = SCOPE.get()
    if scope is None or scope.run is None:
        return
    if issubclass(type(x), np.ndarray):
        memory = memory_of(x)
        if (memory is x or sys.getrefcount(memory) <= _UNSHARED + 1) and age_of(memory) == _OUTSIDE:
            scope.run.made[id(memory)] = weakref.ref(memory), next_age()
    elif isinstance(x, tuple):
        for position in range(min(len(x), 8)):
            if type(x[position]) not in _IMMUTABLE and _references(x[position]) <= _UNSHARED + 1:
                note_made(x[position])
    elif is_generator(x):
        if (bits := _state_holder(x)) is x or sys.getrefcount(bits) <= _UNSHARED + 1:
            scope.run.made.setdefault(id(bits), (lambda: bits, next_age()))
    elif scope.journal is not None:
        scope.journal.made.setdefault(id(x), (x, next_age()))


_UNSHARED = _references([])  # the count of a temporary inside the function that it is passed to, in this Python


def age_of(thing: Any) -> int:
    """When the memory of an array, or a random generator, was made. Ages count up: an older thing has a lower one."""
    reference, age = SCOPE.get().run.made.get(id(thing), (None, _OUTSIDE))  # type: ignore[union-attr]
    return age if reference is not None and reference() is thing else _OUTSIDE


def is_fresh(x: Any) -> bool:
    """Whether `x` was made in the loop or branch that is being staged, if any is."""
    return (scope := SCOPE.get()) is None or scope.journal is None or scope.journal.is_fresh(x)


def is_watching() -> bool:
    """Whether side effects matter now."""
    scope = SCOPE.get()
    return scope is not None and scope.run is not None and (scope.journal or scope.run.repeating) is not None


def must_be_traced(plain: np.ndarray) -> bool:
    """Before known values are written to `plain`: whether the write depends on a loop's trips or a branch's side."""
    if not is_watching() or not plain.flags.writeable:
        return False
    scope: Any = SCOPE.get()
    age = age_of(memory := memory_of(plain))
    if scope.journal is not None and age < scope.journal.age:
        return True
    if (run := scope.run.repeating) is not None and age < run.age and id(memory) not in run.written:
        run.written[id(memory)] = weakref.ref(memory), user_source()
    return False


def first_outside_write(written: Iterable[tuple[weakref.ref[np.ndarray], Any]]) -> Any:
    """The line of a write to an array that has outlived its function.

    An array that a library made inside the function also seems to be from outside, but it is garbage by now.
    """
    if not (alive := [(memory, line) for memory, line in written if memory() is not None]):
        return None
    gc.collect()
    return next((line for memory, line in alive if memory() is not None), None)


def changing(container: Any) -> None:
    """Before a list, dict, set or deque is changed."""
    if (scope := SCOPE.get()) is not None and scope.run is not None:
        _require_certain(container, scope.run)
        if scope.journal is not None:
            scope.journal.note_container(container)


def assigning(x: Any, name: str) -> None:
    """Before an attribute is set or deleted."""
    if (scope := SCOPE.get()) is None or scope.run is None:
        return
    _require_certain(x, scope.run)
    if scope.journal is None or scope.journal.is_fresh(x):
        return
    if isinstance(x, type | np.ndarray):
        require_pure(f"setting .{name}")
    is_in_dict = hasattr(x, "__dict__") and not hasattr(type(getattr(type(x), name, None)), "__set__")
    if is_in_dict and type(default := getattr(type(x), name, None)) in NUMBERS:
        vars(x).setdefault(name, default)  # so that it has a value before the loop, and on the other side
    holder, key = (vars(x), name) if is_in_dict else (x, Attribute(name))
    scope.journal.note_place(Place(holder, key, f"the attribute {name}", owner=x))


def _require_certain(x: Any, run: Run) -> None:
    if id(x) in run.uncertain:
        raise TraceError(
            f"whether this {type(x).__name__} has another name depends on a value that is not known. Copy it."
        )


def reading(x: Any) -> None:
    """Before the items of `x` are looked at, or it is advanced."""
    scope = SCOPE.get()
    if scope is None or (journal := scope.journal) is None:
        return
    if isinstance(x, list):
        journal.read[id(x)] = x, next_age()
    if type(x) in (list, tuple) and len(x) < 64:
        for item in x:
            if type(item) in (list, tuple):
                reading(item)
    elif hasattr(type(x), "__next__") and not journal.is_fresh(x):
        require_pure("advancing an iterator")


def require_pure(what: str) -> None:
    """Before something happens that could not be undone."""
    if (scope := SCOPE.get()) is not None and scope.journal is not None:
        raise TraceError(
            f"{what} may have a side effect, which a compiled loop or branch cannot have. Move it out of there."
        )


def is_generator(x: Any) -> bool:
    numpys = sys.modules.get("numpy.random")
    kinds = (numpys.Generator, numpys.RandomState, numpys.BitGenerator, numpys.SeedSequence) if numpys else ()
    return issubclass(type(x), (random.Random, *kinds))


def _is_seed_sequence(generator: Any) -> bool:
    return hasattr(generator, "n_children_spawned")


def _state_holder(generator: Any) -> Any:
    """Its bit generator, which several of NumPy's generators may share, or else itself."""
    return getattr(generator, "_bit_generator", generator)


def _global_generators() -> list[Any]:
    numpys = sys.modules.get("numpy.random")
    return [random.random.__self__, *([numpys.rand.__self__] if numpys else [])]  # type: ignore[attr-defined]


def _state(generator: Any) -> tuple[Any, Callable[[], None]]:
    """Something to compare, and a function that goes back to it."""
    if isinstance(generator, random.SystemRandom):
        return object(), lambda: None
    if _is_seed_sequence(generator):
        return generator.n_children_spawned, lambda: None
    if isinstance(generator, random.Random):
        state = generator.getstate()
        return state, lambda: generator.setstate(state)
    if hasattr(generator, "get_state"):
        legacy = generator.get_state(legacy=False)
        return _comparable(legacy), lambda: generator.set_state(legacy)
    bits = _state_holder(generator)
    kept = bits.state
    return [_comparable(kept), getattr(bits.seed_seq, "n_children_spawned", 0)], lambda: setattr(bits, "state", kept)


def _comparable(state: Any) -> Any:
    if type(state) is dict:
        return list(map(_comparable, state.values()))
    return state.tobytes() if type(state) is np.ndarray else state


def without_side_effects(run: Callable[[], Any], roots: Sequence[Any], module: str = "") -> Any:
    """The result of code that is not followed, unless it draws from a generator that was made outside.

    What it writes to the arrays among `roots` counts as if converted code had written it.
    """
    scope: Any = SCOPE.get()
    youngest = max(each.age for each in (scope.journal, scope.run.repeating) if each is not None)
    # A generator's state includes that of its own seed sequence.
    found = [
        x for x in objects_within(roots) if is_generator(x) and (not _is_seed_sequence(x) or id(x) in map(id, roots))
    ]
    found += () if module.startswith(_HARMLESSLY_RANDOM) else _global_generators()
    before = [(generator, *_state(generator)) for generator in found if age_of(_state_holder(generator)) < youngest]
    arrays = [x for x in roots if type(x) is np.ndarray and x.flags.writeable and x.dtype.kind in "biufc"]
    copies = [(x, x.tobytes()) for x in arrays if age_of(memory_of(x)) < youngest]
    result = run()
    if drawn := [restore for generator, state, restore in before if _state(generator)[0] != state]:
        for restore in drawn:
            restore()
        raise TraceError(
            "this draws random numbers in code that is traced once, so every call, trip or example would get the same "
            "ones. Use tidu.random, draw them outside and pass them in, or make the generator here from a seed."
        )
    if written := [(x, entries) for x, entries in copies if x.tobytes() != entries and must_be_traced(x)]:
        for x, entries in written:
            x[...] = np.frombuffer(entries, x.dtype).reshape(x.shape)
        require_pure("a call that writes to its argument")
    return result


def seeding(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Makes or seeds a generator. Without a seed, or from a generator outside, it gives other numbers at each call."""
    seeds = [x for x in (*arguments, *keywords.values()) if x is not None]
    owner = getattr(function, "__self__", None)
    if function.__name__ == "seed":
        require_pure("seeding a generator")
        owner = seeds.pop(0) if seeds and is_generator(seeds[0]) else owner
    is_repeatable = bool(seeds) and all(map(_is_fixed, filter(is_generator, seeds)))
    result = function(*arguments, **keywords)
    bits = _state_holder(result if result is not None else owner or _global_generators()[-1])
    if not any(bits is _state_holder(x) for x in seeds):
        scope: Any = SCOPE.get()
        scope.run.made[id(bits)] = lambda: bits, next_age() if is_repeatable else _UNSEEDED
    return result


def _is_fixed(seed: Any) -> bool:
    """A seed sequence from outside is the same at each call, but a generator from there moves on."""
    return age_of(_state_holder(seed)) >= (_OUTSIDE if _is_seed_sequence(seed) else 0)
