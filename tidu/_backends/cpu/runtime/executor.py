"""The native interpreter of tables. Each of these kernels takes a frame as its array of arguments."""

from __future__ import annotations

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.builder import I32, I64, INTEGERS, VOID, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.runtime.instructions import HEAD_WORDS, OPERAND_WORDS, Op, Slot, Status
from tidu._backends.cpu.runtime.native import Words, call, cases, leave

TRIPS_BETWEEN_POLLS = 16  # a power of two
NANOSECONDS_BETWEEN_SIGNAL_CHECKS = 100_000_000  # a check needs the GIL, which another thread may be slow to give up

_I128 = INTEGERS[128]


def _write_execute(f: Function, target: Target) -> None:
    """Runs from `Slot.START` to a `RETURN` or a failure, and returns the status."""
    frame = Words(f.parameters[0])
    operands, kernels = Words(frame[Slot.OPERANDS]), Words(frame[Slot.KERNELS])
    position, trips = f.variable(I64, frame[Slot.START]), f.variable(I64, 0)
    with f.forever():
        instruction = Words(position.get())
        op, count, x, y = instruction.half(0), instruction.half(1), instruction[1], instruction[2]
        position.set(instruction.address(HEAD_WORDS))
        with f.loop(0, count) as index:
            operand = Words(position.get())
            operands[index] = frame[operand.half(0)] + frame[operand.half(1)] * operand[1] + operand[2]
            position.set(operand.address(OPERAND_WORDS))

        # The two instructions of a hot loop are tested for directly, which is quicker than a jump table.
        following = f.fresh("following")
        with f.when(op.eq(Op.CALL)):
            status = call(f, kernels[x], operands.pointer, result=I32)
            f.break_if(status.eq(0), following)
            leave(f, f.select(y.eq(0), status, y))
        with f.when(op.eq(Op.REPEAT)):
            loop = frame.after(instruction.half(5))
            counter = loop[0] + loop[2]
            f.break_if(counter >= loop[1], following)
            loop[0] = frame[instruction.half(4)] = counter
            position.set(instruction.address(x))
            trips.set(trips.get() + 1)
            f.break_if((trips.get() & TRIPS_BETWEEN_POLLS - 1).ne(0), following)
            status = call(f, frame[Slot.POLL], frame.pointer, result=I32)
            f.break_if(status.eq(0), following)
            leave(f, status)
        a, b = operands[0], operands[1]
        for case in cases(op, [op for op in Op if op > Op.REPEAT]):
            if case is Op.RETURN:
                leave(f, x)
            elif case is Op.JUMP_IF_LESS:
                position.set(f.select(a < b, instruction.address(x), position.get()))
            elif case is Op.MULTIPLY_ADD:
                frame[x] = _checked_multiply_add(f, a, b, operands[2])
            elif case in (Op.MIN, Op.MAX):
                frame[x] = f.intrinsic("smin" if case is Op.MIN else "smax", a, b)
            else:
                # A fixed division is done up front, even if a branch that guards it would not be taken.
                frame[x] = f.binary("udiv" if case is Op.DIVIDE else "urem", a, f.intrinsic("umax", b, 1))
        f.jump(following)
        f.label(following)
    f.finish(Status.DONE)


def _checked_multiply_add(f: Function, a: Value, b: Value, c: Value) -> Value:
    """A size that wrapped round would allocate too little, so an overflow is a failure."""
    wide = f.convert("sext", a, _I128) * f.convert("sext", b, _I128) + f.convert("sext", c, _I128)
    result = f.convert("trunc", wide, I64)
    with f.when(f.convert("sext", result, _I128).ne(wide), unlikely=True):
        f.leave(Status.OUT_OF_MEMORY)
    return result


def _write_poll(f: Function, target: Target) -> None:
    """Returns a status if the run should stop: another thread has failed, or a signal handler has raised."""
    frame = Words(f.parameters[0])
    with f.when(frame[Slot.JOB_STATUS].ne(0)):
        status = Words(frame[Slot.JOB_STATUS]).observe(0)
        with f.when(status.ne(0) | frame[Slot.THREAD].ne(0)):
            leave(f, status)
    now = system.nanoseconds(f, coarse=True)
    with f.when(now < frame[Slot.NEXT_POLL]):
        f.leave(Status.DONE)
    frame[Slot.NEXT_POLL] = now + NANOSECONDS_BETWEEN_SIGNAL_CHECKS
    state = call(f, "PyGILState_Ensure", result=I32)
    raised = call(f, "PyErr_CheckSignals", result=I32).ne(0)
    call(f, "PyGILState_Release", state, result=VOID)
    f.finish(f.convert("zext", raised, I32))


def _write_launch(f: Function, target: Target) -> None:
    """Runs a whole program for a caller that holds the GIL. Returns nonzero just when an exception is pending."""
    frame = Words(f.parameters[0])
    thread_state = f.variable(I64, 0)
    with f.when(frame[Slot.RELEASES_GIL].ne(0)):
        thread_state.set(call(f, "PyEval_SaveThread"))
    status = execute_from(frame, frame[Slot.MAIN])
    with f.when(thread_state.get().ne(0)):
        call(f, "PyEval_RestoreThread", thread_state.get(), result=VOID)
    with f.when(status.eq(0)):
        f.leave(Status.DONE)
    execute_from(frame, frame[Slot.CLEANUP])
    with f.when(call(f, "PyErr_Occurred").eq(0)):
        call_back(frame, status)
    f.finish(Status.RAISED)


def execute_from(frame: Words, start: Value) -> Value:
    frame[Slot.START] = start
    return call(frame.function, frame[Slot.EXECUTE], frame.pointer, result=I32)


def call_back(frame: Words, request: Value) -> Value:
    """Has Python serve `request`, and tells whether it raised. The GIL must be held."""
    f = frame.function
    frame[Slot.REQUEST] = request
    result = call(f, "PyObject_CallOneArg", frame[Slot.CALLBACK], frame[Slot.OBJECT])
    call(f, "Py_DecRef", result, result=VOID)
    return result.eq(0)


EXECUTE = Kernel("runtime.execute", _write_execute)
POLL = Kernel("runtime.poll", _write_poll)
LAUNCH = Kernel("runtime.launch", _write_launch)
