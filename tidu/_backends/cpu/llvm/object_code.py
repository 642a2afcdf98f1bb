"""Compiles modules of IR to object files: many kernels to a file, and several files at once."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from tidu._backends.cpu.llvm.builder import Module
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.threads import thread_count

OPTIMISATION_LEVEL = 2
MOST_COMPILING_THREADS = 4
# In characters of IR. Each file has a fixed cost, which a small one does not repay; a large one delays Ctrl-C.
LEAST_TEXT_FOR_A_THREAD, MOST_TEXT_IN_A_FILE = 5_000, 500_000

# The loader reserves a file's memory up front, but forgets the table of outside functions. This leaves a page for it.
_ROOM_FOR_LINKS = "@room_for_links = global i8 0, align 4096"
_GLOBAL_NAME = re.compile(r"@([-\w$.]+)")
_IDLE_MACHINES: dict[Target, list[llvm.TargetMachine]] = defaultdict(list)


class ObjectFile(NamedTuple):
    """Machine code, the kernels that it defines, and the outside symbols that it was written to call."""

    code: bytes
    defines: tuple[str, ...]
    needs: tuple[str, ...]


class _Source(NamedTuple):
    name: str
    declarations: dict[str, str]
    definitions: str
    is_optimised: bool


def compile_object(text: str, target: Target, is_optimised: bool = False) -> bytes:
    """The object file for a module of IR. Most generators vectorise, and need no pass but to promote variables.

    With `TIDU_VERIFY_IR` set, as it is in the tests, faulty IR is an error here rather than a crash in LLVM.
    """
    try:
        machine = _IDLE_MACHINES[target].pop()
    except IndexError:
        machine = new_machine(target)
    # A context keeps every constant that it has seen, and serves one thread, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        if os.environ.get("TIDU_VERIFY_IR"):
            module.verify()
        if is_optimised:
            options = llvm.create_pipeline_tuning_options(speed_level=OPTIMISATION_LEVEL)
            options.loop_vectorization = options.loop_interleaving = True
            with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
                passes.run(module, builder)
        elif " alloca " in text:
            options = llvm.create_pipeline_tuning_options()
            with llvm.create_pass_builder(machine, options) as builder, llvm.create_new_module_pass_manager() as passes:
                passes.add_sroa_pass()
                passes.run(module, builder)
        code = _emit(machine, module)
    _IDLE_MACHINES[target].append(machine)
    return code


def compile_modules(modules: Mapping[str, Module], target: Target) -> list[ObjectFile]:
    """Object files that between them define each module's function of the given name."""
    sources = sorted(map(_source, modules, modules.values()), key=lambda source: -len(source.definitions))
    length = sum(len(source.definitions) for source in sources)
    threads = max(1, min(thread_count(), MOST_COMPILING_THREADS, len(sources), length // LEAST_TEXT_FOR_A_THREAD))
    alone = [[source] for source in sources if source.is_optimised]
    sources = [source for source in sources if not source.is_optimised]
    count = min(len(sources), max(threads, length // MOST_TEXT_IN_A_FILE))
    batches: list[list[_Source]] = [[] for _ in range(count)]
    lengths = [0] * count
    for source in sources:
        shortest = lengths.index(min(lengths))
        batches[shortest].append(source)
        lengths[shortest] += len(source.definitions)
    _initialise(target.triple)
    return _map_on_threads(functools.partial(_compile_batch, target), [*alone, *batches], threads)


def new_machine(target: Target) -> llvm.TargetMachine:
    _initialise(target.triple)
    # The small model reaches a constant without spending a register on its address.
    is_small = target.triple.startswith("x86_64") and "linux" in target.triple
    model = {"reloc": "pic", "codemodel": "small"} if is_small else {}
    llvm_target = llvm.Target.from_triple(target.triple)
    return llvm_target.create_target_machine(target.cpu, target.features, OPTIMISATION_LEVEL, jit=True, **model)


@functools.cache
def _initialise(triple: str) -> None:
    if triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def _source(name: str, module: Module) -> _Source:
    """The module's text, with all that it defines renamed so that it can share a file with others."""
    outside = {key: text for key, text in module.globals.items() if key not in module.functions}
    declarations = {key: text for key, text in outside.items() if text.startswith("declare")}
    own = [text for key, text in outside.items() if key not in declarations]
    text = "\n".join([*own, *map(str, module.functions.values())])
    if private := (module.functions.keys() | outside.keys()) - declarations.keys() - {name}:
        text = _GLOBAL_NAME.sub(lambda found: f"@{name}.{found[1]}" if found[1] in private else found[0], text)
    return _Source(name, declarations, text, module.is_optimised)


def _compile_batch(target: Target, batch: Sequence[_Source]) -> ObjectFile:
    declarations = {key: text for source in batch for key, text in source.declarations.items()}
    text = "\n".join([_ROOM_FOR_LINKS, *declarations.values(), *(source.definitions for source in batch)])
    code = compile_object(text, target, batch[0].is_optimised)
    needs = tuple(name for name in declarations if not name.startswith("llvm."))
    return ObjectFile(code, tuple(source.name for source in batch), needs)


@functools.cache
def _unlocked_emitter() -> Any:
    """llvmlite holds one lock over every call. LLVM needs none between separate contexts and target machines."""
    locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    return ctypes.CFUNCTYPE(locked.restype, *locked.argtypes)(("LLVMPY_TargetMachineEmitToMemory", ffi.lib))


def _emit(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    with ffi.OutputString() as error:
        buffer = _unlocked_emitter()(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _map_on_threads(function: Callable[[Any], ObjectFile], items: Sequence[Any], threads: int) -> list[ObjectFile]:
    """The results in any order. The caller works too, and no thread outlives the call, so that a fork loses none."""
    waiting = iter(items)
    results: list[ObjectFile] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while not errors and (item := next(waiting, None)) is not None:
                results.append(function(item))
        except BaseException as error:
            errors.append(error)

    started = []
    with contextlib.suppress(RuntimeError):  # the system may refuse a thread
        for _ in range(threads - 1):
            thread = threading.Thread(target=work, name="tidu-compile")
            thread.start()
            started.append(thread)
    work()
    for thread in started:
        thread.join()
    if errors:
        raise errors[0]
    return results
