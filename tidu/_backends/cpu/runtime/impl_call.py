"""Calls a primitive's `impl` from native code, on copies of dense arrays. If its results are plain, no more runs."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from typing import Any

import numpy as np

from tidu._backends.cpu.llvm.builder import I32, I64, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.program import KernelCall
from tidu._backends.cpu.runtime import c_api
from tidu._backends.cpu.runtime.c_api import DATA, DTYPE, FLAGS, NDIM, SCALAR_VALUE, SHAPE, TYPE
from tidu._backends.cpu.runtime.instructions import Status
from tidu._backends.cpu.runtime.native import Words, call, drop
from tidu._backends.memory import Address, Array, Buffer
from tidu_rules.outside_code import as_results, checked
from tidu_rules.primitive import Primitive
from tidu_rules.scope import SCOPE
from tidu_rules.types import ArrayType

_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400  # among an array's flags


class _Head(enum.IntEnum):
    """The words that begin the description of a call. A `_Field` for each operand and each result follows."""

    IMPL = 0
    CONFORM = 1  # a function that checks what `impl` returned, and gives it in the form that the kernel can read
    OPERANDS = 2
    RESULTS = 3
    KEPT_FLAGS = 4  # of an operand
    NEW_ARRAY = 5
    NDARRAY = 6
    TUPLE = 7
    NONE = 8
    FLOAT_ERRORS = 9  # this context variable and the next each come before the value that they must have
    SCOPE = 11
    LENGTH = 13


class _Field(enum.IntEnum):
    DTYPE = 0
    NDIM = 1
    SHAPE = 2
    NBYTES = 3
    SCALAR = 4  # the type of a NumPy scalar that may stand for it, or 0
    NUMBER = 5  # likewise of a Python number


def impl_call(
    primitive: Primitive, impl: Callable[..., Any], inputs: Sequence[Array], outputs: Sequence[Array]
) -> tuple[KernelCall, Buffer, np.ndarray]:
    """The step, and the constant that describes it to the one kernel that serves every such call."""
    types = [array.type for array in (*inputs, *outputs)]
    expected, shapes = types[len(inputs) :], [np.array(type.shape, np.int64) for type in types]

    def conform(returned: Any) -> Any:
        arrays = tuple(np.empty(type.shape, type.dtype) for type in expected)
        for array, result in zip(arrays, checked(primitive, as_results(returned, len(expected)), expected)):
            array[...] = result
        return arrays[0] if len(arrays) == 1 else arrays or None

    words = [id(impl), id(conform), len(inputs), len(outputs), ~0 if primitive.copies else ~_WRITEABLE]
    words += [c_api.address_of("PyArray_NewFromDescr"), *map(id, (np.ndarray, tuple, None))]
    words += map(id, (*_ignoring_float_errors(), SCOPE, None))
    for type, shape in zip(types, shapes):
        words += [id(type.dtype), type.ndim, shape.ctypes.data, type.nbytes, *_scalar_types(type)]
    buffer, addresses = Buffer(8 * len(words)), [array.address for array in (*inputs, *outputs)]
    step = KernelCall(
        _kernel(len(inputs)), (Address(buffer), *addresses), failures=(), keeps=(impl, conform, types, shapes)
    )
    return step, buffer, np.array(words, np.int64)


def _scalar_types(type: ArrayType) -> tuple[int, int]:
    return (0, 0) if type.ndim else (id(type.dtype.type), id(float) if type.dtype == np.float64 else 0)


@functools.cache
def _ignoring_float_errors() -> tuple[ContextVar[Any], Any]:
    """NumPy's context variable, and its value under `np.errstate(all="ignore")`, which takes a microsecond to enter."""
    context = Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context.items()))


def _kernel(operands: int) -> Kernel:
    room = max(8, 1 << operands.bit_length())  # so that nearly all calls share one kernel
    return Kernel(f"runtime.impl{room}", functools.partial(_write, room))


def _write(room: int, f: Function, target: Target) -> None:
    """(unused, description, the addresses of the operands and the results...)"""
    arguments = Words(f.parameters[0])
    head, addresses = Words(arguments[1]), arguments.after(2)
    state = call(f, "PyGILState_Ensure", result=I32)
    tokens = [_set_variable(f, head[word], head[word + 1]) for word in (_Head.FLOAT_ERRORS, _Head.SCOPE)]
    returned = f.variable(I64, _call_on_copies(f, head, addresses, Words(f.stack(I64, room))))
    with f.forever() as done:  # at most twice
        f.break_if(returned.get().eq(0), done)
        f.break_if(_stores_results(f, head, addresses, returned.get()), done)
        conformed = call(f, "PyObject_CallOneArg", head[_Head.CONFORM], returned.get())
        drop(returned.get())
        returned.set(conformed)
    drop(returned.get())
    error = Words(f.stack(I64, 3))
    call(f, "PyErr_Fetch", *map(error.address, range(3)), result=VOID)
    for word, token in zip((_Head.FLOAT_ERRORS, _Head.SCOPE), tokens):
        with f.when(token.ne(0)):
            call(f, "PyContextVar_Reset", head[word], token, result=I32)
            drop(token)
    call(f, "PyErr_Restore", error[0], error[1], error[2], result=VOID)
    call(f, "PyGILState_Release", state, result=VOID)
    f.finish(f.select(returned.get().eq(0), f.constant(I32, Status.RAISED), Status.DONE))


def _set_variable(f: Function, variable: Value, value: Value) -> Value:
    """The token that undoes it, or 0 if the variable had that value."""
    old, token = Words(f.stack(I64)), f.variable(I64, 0)
    call(f, "PyContextVar_Get", variable, 0, old.address(), result=I32)
    with f.when(old[0].ne(value)):
        token.set(call(f, "PyContextVar_Set", variable, value))
    drop(old[0])
    return token.get()


def _fields(head: Words, position: Value) -> Words:
    return head.after(position * len(_Field) + _Head.LENGTH)


def _call_on_copies(f: Function, head: Words, addresses: Words, arrays: Words) -> Value:
    """A new reference to what `impl` returns, or 0 with an exception pending."""
    made, returned, failed = f.variable(I64, 0), f.variable(I64, 0), f.fresh("failed")
    with f.loop(0, head[_Head.OPERANDS]) as i:
        field = _fields(head, i)
        call(f, "Py_IncRef", field[_Field.DTYPE], result=VOID)
        layout = field[_Field.DTYPE], field[_Field.NDIM], field[_Field.SHAPE]
        arrays[i] = call(f, head[_Head.NEW_ARRAY], head[_Head.NDARRAY], *layout, 0, 0, 0, 0)
        f.break_if(arrays[i].eq(0), failed)
        made.set(i + 1)
        array = Words(arrays[i])
        call(f, "memcpy", array[DATA], addresses[i], field[_Field.NBYTES])
        array[FLAGS] &= head[_Head.KEPT_FLAGS]
    returned.set(call(f, "PyObject_Vectorcall", head[_Head.IMPL], arrays.address(), made.get(), 0))
    f.jump(failed)
    f.label(failed)
    with f.loop(0, made.get()) as i:
        drop(arrays[i])
    return returned.get()


def _stores_results(f: Function, head: Words, addresses: Words, returned: Value) -> Value:
    """Copies the results to their places, and tells whether it could: each must be a dense array or a scalar."""
    count, stored, done = head[_Head.RESULTS], f.variable(I64, 0), f.fresh("stored")
    with f.when(count.eq(0)):
        stored.set(f.select(returned.eq(head[_Head.NONE]), f.constant(I64, 0), -1))
    with f.when(count > 1):
        f.break_if(Words(returned)[TYPE].ne(head[_Head.TUPLE]), done)
        f.break_if(call(f, "PyTuple_Size", returned).ne(count), done)
    with f.loop(0, count) as i:
        item, position = f.variable(I64, returned), head[_Head.OPERANDS] + i
        with f.when(count > 1):
            item.set(call(f, "PyTuple_GetItem", returned, i))
        field = _fields(head, position)
        data = _data_of(f, head, field, Words(item.get()), lambda differs: f.break_if(differs, done))
        call(f, "memcpy", addresses[position], data, field[_Field.NBYTES])
        stored.set(i + 1)
    f.jump(done)
    f.label(done)
    return stored.get().eq(count)


def _data_of(f: Function, head: Words, field: Words, item: Words, give_up_if: Callable[[Value], None]) -> Value:
    data = f.variable(I64, item.address(SCALAR_VALUE))
    with f.when(item[TYPE].ne(field[_Field.SCALAR]) & item[TYPE].ne(field[_Field.NUMBER])):
        give_up_if(item[TYPE].ne(head[_Head.NDARRAY]))
        give_up_if(item[DTYPE].ne(field[_Field.DTYPE]) | item.half(2 * NDIM).ne(field[_Field.NDIM]))
        give_up_if((item.half(2 * FLAGS) & _C_CONTIGUOUS).eq(0))
        with f.loop(0, field[_Field.NDIM]) as axis:
            give_up_if(Words(item[SHAPE])[axis].ne(Words(field[_Field.SHAPE])[axis]))
        data.set(item[DATA])
    return data.get()
