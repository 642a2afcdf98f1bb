"""The native way in from Python: a builtin that matches arguments, runs a table, and builds the result.

It follows a *script*: a header, and then actions that each work on one of a call's `objects`. Every object that is
stored there is a strong reference, since a list may be emptied by another thread while the GIL is released.
"""

from __future__ import annotations

import enum

from tidu._backends.cpu.llvm.builder import I32, I64, PTR, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.runtime.c_api import DATA, DTYPE, FLAGS, NDIM, SCALAR_VALUE, SHAPE, TYPE
from tidu._backends.cpu.runtime.executor import execute_from
from tidu._backends.cpu.runtime.native import Words, call, cases, drop
from tidu._backends.cpu.runtime.recycling import LEAST_BYTES


class Header(enum.IntEnum):
    ARGUMENT_COUNT = 0
    OBJECT_COUNT = 1
    WORD_COUNT = 2  # the objects, and after them room for the values of scalars
    FALLBACK = 3
    IDLE_FRAMES = 4
    NEW_FRAME = 5
    RECYCLING_HANDLER = 6  # null if no result can be large
    EQUIVALENT_DTYPES = 7  # this and the rest are functions of NumPy's C API
    NEW_ARRAY = 8
    NEW_SCALAR = 9
    SET_HANDLER = 10


class Action(enum.IntEnum):
    """An action is the words `action, object, type, a, b, count, twin`, followed by `count` more: its `items`.

    A dimension among the items is a size, or minus the slot that holds one. An action that matches first checks that
    the exact type is `type` or its `twin`.
    """

    MATCH_SEQUENCE = 0  # a: the function that gets an item; items: where the elements go
    MATCH_DICT = 1  # a, b: the types of key that compare by value; items: each key, and where its value goes
    MATCH_ARRAY = 2  # a: dtype; b: slot; items: dimensions
    MATCH_SCALAR = 3  # b: slot
    MATCH_INTEGER = 4  # a: room for the value; b: slot
    MATCH_STATIC = 5  # a: the object
    CHECK_SIZES = 6  # a: where the check starts
    NEW_ARRAY = 7  # a: dtype; b: slot; items: dimensions
    POINT_AT_ROOM = 8  # a: room for a scalar; b: slot
    LAUNCH = 9  # a: the kernel
    CALL = 10  # the object is a(b), for a C function that gives a new reference
    NEW_SCALAR = 11  # a: dtype; b: the slot with the address of the value
    FILL_SEQUENCE = 12  # a: the function that sets an item; items: the elements
    FILL_DICT = 13  # items: each key, and its value
    RETURN = 14
    NEW_NUMBER = 15  # a blank NumPy scalar of the subclass `type`; b: the slot for the address of its value
    CONSTRUCT = 16  # an instance of `type`; a: the tuple of its arguments, among the objects


ACTION_WORDS = 7
MOST_DIMENSIONS = 64

# Words of CPython's and NumPy's objects.
_SIZE, _LIST_ITEMS = 2, 3
_ITEM_BYTES = 5
_CONTIGUOUS_AND_ALIGNED = 0x101
_MISMATCH = -1


def _write_locate(f: Function, target: Target) -> None:
    """Stores the address of the builtin's function, whose signature is not a kernel's."""
    _write_follow(f.module.function("follow", I64, [PTR, PTR, PTR], "internal"))
    _write_enter(f.module.function("enter", I64, [PTR, PTR, I64, I64], "internal"))
    f.store(Value(f, PTR, "@enter"), f.parameters[0])
    f.finish(0)


def _write_enter(f: Function) -> None:
    """A `METH_FASTCALL | METH_KEYWORDS` function, whose `self` is a list that starts with the script."""
    owner, arguments, count, keywords = f.parameters
    script = Words(Words(Words(Words(owner)[_LIST_ITEMS])[0])[DATA])
    with f.when(keywords.eq(0) & count.eq(script[Header.ARGUMENT_COUNT])):
        objects = Words(call(f, "PyMem_Calloc", script[Header.WORD_COUNT], 8))
        with f.when(objects.address().eq(0), unlikely=True):
            f.leave(call(f, "PyErr_NoMemory"))
        with f.loop(0, count) as index:
            objects[index] = _retain(Words(arguments)[index])
        frame, result = _take_frame(script), f.variable(I64, 0)
        with f.when(frame.ne(0)):
            result.set(call(f, "follow", script.pointer, objects.pointer, Words(Words(frame)[DATA]).pointer))
            with f.when(call(f, "PyList_Append", script[Header.IDLE_FRAMES], frame, result=I32).ne(0), unlikely=True):
                call(f, "PyErr_Clear", result=VOID)  # a frame that cannot be kept is merely dropped
            drop(frame)
        with f.loop(0, script[Header.OBJECT_COUNT]) as index:
            drop(objects[index])
        call(f, "PyMem_Free", objects.pointer, result=VOID)
        with f.when(result.get().ne(_MISMATCH)):
            f.leave(result.get())
    f.finish(call(f, "PyObject_Vectorcall", script[Header.FALLBACK], arguments, count, keywords))


def _take_frame(script: Words) -> Value:
    f = script.function
    idle, frame = Words(script[Header.IDLE_FRAMES]), f.variable(I64, 0)
    for any_idle in f.either(idle[_SIZE] > 0):
        if any_idle:
            idle[_SIZE] = last = idle[_SIZE] - 1
            frame.set(Words(idle[_LIST_ITEMS])[last])
        else:
            frame.set(call(f, "PyObject_CallNoArgs", script[Header.NEW_FRAME]))
    return frame.get()


def _write_follow(f: Function) -> None:
    """(script, objects, frame). Gives the result, or null with an exception pending, or `_MISMATCH`."""
    script, objects, frame = map(Words, f.parameters)
    position = f.variable(I64, script.address(len(Header)))
    mismatch, raised = f.fresh("mismatch"), f.fresh("raised")
    with f.forever():
        step = _Step(script, objects, frame, Words(position.get()), mismatch, raised)
        position.set(step.items.address(step.count))
        with f.when(step.action < Action.MATCH_STATIC):
            type = Words(step.object)[TYPE]
            step.require(type.eq(step.type) | type.eq(step.twin))
        for action in cases(step.action, Action):
            getattr(step, action.name.lower() + "_" * (action is Action.RETURN))()
    f.jump(raised)
    f.label(raised)
    f.finish(0)
    f.label(mismatch)
    f.finish(_MISMATCH)


class _Step:
    """Writes the code of each `Action`, in the method of that name."""

    def __init__(self, script: Words, objects: Words, frame: Words, words: Words, mismatch: str, raised: str) -> None:
        self.f, self.script, self.objects, self.frame = script.function, script, objects, frame
        self.mismatch, self.raised = mismatch, raised
        fields = [words[i] for i in range(ACTION_WORDS)]
        self.action, self.index, self.type, self.a, self.b, self.count, self.twin = fields
        self.items, self.object = words.after(ACTION_WORDS), objects[self.index]

    def require(self, condition: Value) -> None:
        self.f.break_if(~condition, self.mismatch)

    def _made(self, new: Value) -> Value:
        self.f.break_if(new.eq(0), self.raised)
        self.objects[self.index] = new
        return new

    def match_sequence(self) -> None:
        self.require(Words(self.object)[_SIZE].eq(self.count))
        with self.f.loop(0, self.count) as index:
            self.objects[self.items[index]] = _retain(call(self.f, self.a, self.object, index))

    def match_dict(self) -> None:
        """The keys must come in the same order, since the function may have iterated over them."""
        f = self.f
        self.require((Words(self.object)[_SIZE] * 2).eq(self.count))
        cursor = Words(f.stack(I64, 3))
        cursor[0] = 0
        with f.loop(0, self.count, 2) as index:
            found = call(f, "PyDict_Next", self.object, *map(cursor.address, range(3)), result=I32)
            self.require(found.ne(0))
            key, expected = cursor[1], self.items[index]
            self.objects[self.items[index + 1]] = _retain(cursor[2])
            with f.when(key.ne(expected), unlikely=True):
                # Comparing two strings or two integers cannot fail, nor run any code of the user's.
                type = Words(key)[TYPE]
                self.require(type.eq(Words(expected)[TYPE]) & (type.eq(self.a) | type.eq(self.b)))
                self.require(call(f, "PyObject_RichCompareBool", key, expected, 2, result=I32).eq(1))

    def match_array(self) -> None:
        f, array = self.f, Words(self.object)
        is_plain = (array.half(2 * FLAGS) & _CONTIGUOUS_AND_ALIGNED).eq(_CONTIGUOUS_AND_ALIGNED)
        self.require(is_plain & array.half(2 * NDIM).eq(self.count))
        with f.loop(0, self.count) as axis:
            given, expected = Words(array[SHAPE])[axis], self.items[axis]
            for is_symbolic in f.either(expected < 0):
                if is_symbolic:
                    self.frame[-expected] = given
                else:
                    self.require(given.eq(expected))
        with f.when(array[DTYPE].ne(self.a), unlikely=True):
            self.require((call(f, self.script[Header.EQUIVALENT_DTYPES], array[DTYPE], self.a) & 0xFF).ne(0))
        self.frame[self.b] = array[DATA]

    def match_scalar(self) -> None:
        self.frame[self.b] = Words(self.object).address(SCALAR_VALUE)

    def match_integer(self) -> None:
        overflow = Words(self.f.stack(I64))
        self.objects[self.a] = call(self.f, "PyLong_AsLongLongAndOverflow", self.object, overflow.pointer)
        self.require(overflow.half(0).eq(0))
        self.point_at_room()

    def match_static(self) -> None:
        self.require(self.object.eq(self.a))

    def check_sizes(self) -> None:
        self.require(execute_from(self.frame, self.a).eq(0))

    def new_array(self) -> None:
        f = self.f
        shape, nbytes = Words(f.stack(I64, MOST_DIMENSIONS)), f.variable(I64, Words(self.a)[_ITEM_BYTES])
        with f.loop(0, self.count) as axis:
            n = self.items[axis]
            shape[axis] = self.frame[f.intrinsic("smax", -n, 0)] + f.intrinsic("smax", n, 0)
            nbytes.set(nbytes.get() * shape[axis])
        previous = f.variable(I64, 0)
        with f.when(nbytes.get() >= LEAST_BYTES):
            previous.set(call(f, self.script[Header.SET_HANDLER], self.script[Header.RECYCLING_HANDLER]))
            f.break_if(previous.get().eq(0), self.raised)
        array = call(
            f, self.script[Header.NEW_ARRAY], self.type, _retain(self.a), self.count, shape.pointer, 0, 0, 0, 0
        )
        with f.when(previous.get().ne(0)):
            drop(call(f, self.script[Header.SET_HANDLER], previous.get()))
            drop(previous.get())
        self.frame[self.b] = Words(self._made(array))[DATA]

    def new_number(self) -> None:
        self.frame[self.b] = Words(self._made(call(self.f, "PyType_GenericAlloc", self.type, 0))).address(SCALAR_VALUE)

    def point_at_room(self) -> None:
        self.frame[self.b] = self.objects.address(self.a)

    def launch(self) -> None:
        self.f.break_if(call(self.f, self.a, self.frame.pointer, result=I32).ne(0), self.raised)

    def call(self) -> None:
        self._made(call(self.f, self.a, self.b))

    def construct(self) -> None:
        self._made(call(self.f, "PyObject_CallObject", self.type, self.objects[self.a]))

    def new_scalar(self) -> None:
        self._made(call(self.f, self.script[Header.NEW_SCALAR], self.frame[self.b], self.a, 0))

    def fill_sequence(self) -> None:
        with self.f.loop(0, self.count) as index:
            call(self.f, self.a, self.object, index, _retain(self.objects[self.items[index]]), result=I32)

    def fill_dict(self) -> None:
        f = self.f
        with f.loop(0, self.count, 2) as index:
            key, value = self.items[index], self.objects[self.items[index + 1]]
            f.break_if(call(f, "PyDict_SetItem", self.object, key, value, result=I32).ne(0), self.raised)

    def return_(self) -> None:
        self.f.leave(_retain(self.object))


def _retain(reference: Value) -> Value:
    call(reference.function, "Py_IncRef", reference, result=VOID)
    return reference


LOCATE_ENTRY = Kernel("runtime.entry", _write_locate)
