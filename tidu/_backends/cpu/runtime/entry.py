"""Makes the builtin for one shape of call, by writing the script that the native entry follows."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.program import Program
from tidu._backends.cpu.runtime import c_api
from tidu._backends.cpu.runtime.entry_code import LOCATE_ENTRY, Action, Header
from tidu._backends.cpu.runtime.machine import Machine, load
from tidu._backends.cpu.runtime.native import immortal
from tidu._backends.cpu.runtime.recycling import Recycler
from tidu._backends.memory import Buffer
from tidu._backends.templates import Kind, Leaf, Static, Template
from tidu._tracing.array.python_numbers import WEAK_TYPES
from tidu_rules.sizes import Size, names_in
from tidu_rules.types import ArrayType

_FASTCALL_WITH_KEYWORDS = 0x82
_ROOM_WORDS = 4  # enough for the widest scalar
_PYTHON_NUMBERS = {Kind.FLOAT: float, Kind.INT: int, Kind.COMPLEX: complex, Kind.BOOL: bool}


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


@functools.cache
def _definition(target: Target) -> _MethodDefinition:
    (code,), function = load([LOCATE_ENTRY], target), ctypes.c_void_p()
    ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(code.address)(ctypes.byref(function))
    return immortal(_MethodDefinition(b"compiled", function, _FASTCALL_WITH_KEYWORDS, None))


def make_entry(
    program: Program,
    machine: Machine,
    target: Target,
    recycler: Recycler | None,
    arguments: tuple[Template, ...],
    result: Template,
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """The builtin, or `fallback` itself if no call could be served without conversions or checks in Python."""
    script = _Script(program, machine, len(arguments))
    for index, template in enumerate(arguments):
        script.match(template, index)
    if sorted(script.matched) != list(range(len(program.arguments))):
        raise ValueError("the templates must hold each of the program's arguments once")
    sizes = [n for _, type in program.arguments for n in type.shape if isinstance(n, Size)]
    all_bound = {name for n in sizes for name in names_in(n)} <= {n.name for n in sizes}
    if not (c_api.OBJECTS_ARE_KNOWN and all_bound and script.needs_no_conversion):
        return fallback
    if sizes:
        script.add(Action.CHECK_SIZES, a=machine.address_of(machine.table.check))
    script.run_and_return(result)
    words = script.finish(fallback, recycler)
    new = c_api.function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new(ctypes.addressof(_definition(target)), [words, machine, *script.held], None)


class _Script:
    def __init__(self, program: Program, machine: Machine, argument_count: int) -> None:
        self.program, self.machine, self.slots = program, machine, machine.table.slots.numbers
        self.argument_count = self.object_count = argument_count
        self.actions: list[int] = []
        self.rooms: list[int] = []  # where in `actions` a scalar's room is yet to be named
        self.held: list[object] = []
        self.matched: list[int] = []
        self.needs_no_conversion = True

    def add(
        self,
        action: Action,
        object: int = 0,
        type: type | None = None,
        a: int = 0,
        b: int = 0,
        items: Sequence[int] = (),
    ) -> None:
        if action in (Action.MATCH_INTEGER, Action.POINT_AT_ROOM):
            self.rooms.append(len(self.actions) + 3)
        self.actions += (action, object, self._hold(type), a, b, len(items), id(WEAK_TYPES.get(type, type)), *items)

    def finish(self, fallback: Callable[..., Any], recycler: Recycler | None) -> np.ndarray:
        first_room = -(-self.object_count // _ROOM_WORDS) * _ROOM_WORDS
        for index, position in enumerate(self.rooms):
            self.actions[position] = first_room + index * _ROOM_WORDS
        header = {
            Header.ARGUMENT_COUNT: self.argument_count,
            Header.OBJECT_COUNT: self.object_count,
            Header.WORD_COUNT: first_room + len(self.rooms) * _ROOM_WORDS,
            Header.FALLBACK: self._hold(fallback),
            Header.IDLE_FRAMES: self._hold(self.machine.idle),
            Header.NEW_FRAME: self._hold(self.machine.new_frame),
            Header.RECYCLING_HANDLER: id(recycler.handler) if recycler else 0,
            Header.SET_HANDLER: c_api.address_of("PyDataMem_SetHandler"),
            Header.EQUIVALENT_DTYPES: c_api.address_of("PyArray_EquivTypes"),
            Header.NEW_ARRAY: c_api.address_of("PyArray_NewFromDescr"),
            Header.NEW_SCALAR: c_api.address_of("PyArray_Scalar"),
        }
        return np.array([*(header[field] for field in Header), *self.actions], np.int64)

    def match(self, template: Template, object: int) -> None:
        if template is None or isinstance(template, Static):
            self.add(Action.MATCH_STATIC, object, a=self._hold(template and template.value))
        elif isinstance(template, Leaf):
            self._match_leaf(template, object)
        else:
            children = [self._new_object() for _ in template]
            if isinstance(template, dict):
                self.add(Action.MATCH_DICT, object, dict, id(str), id(int), self._pairs(template, children))
            else:
                getter = c_api.address_of(f"{_prefix(template)}_GetItem")
                self.add(Action.MATCH_SEQUENCE, object, type(template), getter, items=children)
            for child, place in zip(_children(template), children):
                self.match(child, place)

    def _match_leaf(self, leaf: Leaf, object: int) -> None:
        self.matched.append(leaf.index)
        buffer, type = self.program.arguments[leaf.index]
        if leaf.kind is Kind.ARRAY:
            self._add_array(Action.MATCH_ARRAY, object, buffer, type)
            return
        python_type = _PYTHON_NUMBERS.get(leaf.kind, type.dtype.type)
        self.needs_no_conversion &= type is ArrayType((), python_type)
        action = Action.MATCH_INTEGER if leaf.kind in (Kind.INT, Kind.BOOL) else Action.MATCH_SCALAR
        self.add(action, object, python_type, b=self.slots[buffer])

    def run_and_return(self, result: Template) -> None:
        kinds = {leaf.index: leaf.kind for leaf in _leaves(result)}
        made: dict[int, int] = {}  # the results that the program writes straight into their objects
        for index, (buffer, type) in enumerate(self.program.results):
            python_type = _PYTHON_NUMBERS.get(kinds.get(index, Kind.SCALAR))
            if kinds.get(index) is Kind.ARRAY or type.ndim:
                made[index] = self._new_object()
                self._add_array(Action.NEW_ARRAY, made[index], buffer, type)
            elif python_type and type is ArrayType((), python_type):
                made[index] = self._new_object()
                self.add(Action.NEW_NUMBER, made[index], WEAK_TYPES[python_type], b=self.slots[buffer])
            else:
                self.add(Action.POINT_AT_ROOM, b=self.slots[buffer])
        self.add(Action.LAUNCH, a=self.machine.launch_address)
        self.add(Action.RETURN, self._build(result, made))

    def _build(self, template: Template, made: dict[int, int]) -> int:
        if isinstance(template, Leaf) and template.kind is not Kind.SCALAR and template.index in made:
            return made[template.index]
        object = self._new_object()
        if isinstance(template, tuple) and type(template) is not tuple:
            self.add(Action.CONSTRUCT, object, type(template), self._build(tuple(template), made))
        elif template is None or isinstance(template, Static):
            self.add(Action.CALL, object, a=c_api.address_of("Py_NewRef"), b=self._hold(template and template.value))
        elif isinstance(template, Leaf):
            buffer, array_type = self.program.results[template.index]
            if template.kind is not Kind.SCALAR or array_type.ndim:
                raise ValueError(f"a result of type {array_type} cannot be returned as {template.kind}")
            self.add(Action.NEW_SCALAR, object, a=self._hold(array_type.dtype), b=self.slots[buffer])
        else:
            children = [self._build(child, made) for child in _children(template)]
            if isinstance(template, dict):
                self.add(Action.CALL, object, a=c_api.address_of("PyDict_New"))
                self.add(Action.FILL_DICT, object, items=self._pairs(template, children))
            else:
                prefix = _prefix(template)
                self.add(Action.CALL, object, a=c_api.address_of(f"{prefix}_New"), b=len(children))
                self.add(Action.FILL_SEQUENCE, object, a=c_api.address_of(f"{prefix}_SetItem"), items=children)
        return object

    def _add_array(self, action: Action, object: int, buffer: Buffer, type: ArrayType) -> None:
        shape = [-self.slots[buffer, axis] if isinstance(n, Size) else n for axis, n in enumerate(type.shape)]
        self.add(action, object, np.ndarray, self._hold(type.dtype), self.slots[buffer], shape)

    def _pairs(self, template: dict[Any, Template], children: Sequence[int]) -> list[int]:
        return [word for key, child in zip(template, children) for word in (self._hold(key), child)]

    def _new_object(self) -> int:
        self.object_count += 1
        return self.object_count - 1

    def _hold(self, value: object) -> int:
        self.held.append(value)
        return id(value)


def _prefix(sequence: Template) -> str:
    """Of CPython's functions for it."""
    return "PyList" if isinstance(sequence, list) else "PyTuple"


def _children(template: Template) -> Sequence[Template]:
    if isinstance(template, dict):
        return list(template.values())
    return template if isinstance(template, tuple | list) else ()


def _leaves(template: Template) -> list[Leaf]:
    return [template] if isinstance(template, Leaf) else [x for child in _children(template) for x in _leaves(child)]
