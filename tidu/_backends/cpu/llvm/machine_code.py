"""Loads kernels into this process: from memory if they are still in use, else from the disk, else by compiling."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Iterable, Sequence

import llvmlite.binding as llvm

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm import disk_cache
from tidu._backends.cpu.llvm.interrupts import LLVM_LOCK, interrupts_deferred, release_abandoned_lock
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.object_code import ObjectFile, compile_modules, compile_object, new_machine
from tidu._backends.cpu.llvm.target import Target

__all__ = ["LoadedKernel", "compile_object", "load"]


@dataclasses.dataclass(frozen=True, eq=False)
class LoadedKernel:
    """Machine code at `address`, which stays mapped for as long as this object lives."""

    address: int
    owner: object


_LOADED: weakref.WeakValueDictionary[tuple[str, Target], LoadedKernel] = weakref.WeakValueDictionary()
_LOCK = threading.RLock()

# A fork waits until no thread is inside LLVM, so that the child inherits no lock whose holder is gone. The hooks that
# come before a fork run in the reverse of this order.
for _lock in (LLVM_LOCK, _LOCK):
    system.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load(kernels: Sequence[Kernel], target: Target) -> list[LoadedKernel]:
    """The code of each kernel. Ask for all of a plan's at once: those that are missing compile together."""
    release_abandoned_lock()
    with _LOCK:
        found = {kernel.key: code for kernel in kernels if (code := _LOADED.get((kernel.key, target)))}
        if missing := {disk_cache.symbol_for(k.key, target): k for k in kernels if k.key not in found}:
            for symbol, code in _obtain(missing, target).items():
                found[missing[symbol].key] = _LOADED[missing[symbol].key, target] = code
    return [found[kernel.key] for kernel in kernels]


def _obtain(kernels: dict[str, Kernel], target: Target) -> dict[str, LoadedKernel]:
    loaded: dict[str, LoadedKernel] = {}
    folder = disk_cache.open_folder()
    for symbol in kernels:
        cached = disk_cache.read(folder, symbol) if folder and symbol not in loaded else None
        # Writing a kernel may be what makes a symbol known, so an entry that needs an unknown one is a miss.
        if cached and all(map(_is_known, cached.needs)):
            loaded |= _link(cached, [name for name in cached.defines if name in kernels and name not in loaded], target)
    if modules := {symbol: kernel.module(symbol, target) for symbol, kernel in kernels.items() if symbol not in loaded}:
        for compiled in compile_modules(modules, target):
            if unknown := [name for name in compiled.needs if not _is_known(name)]:
                raise RuntimeError(f"a kernel calls {unknown[0]}, which this process does not have")
            loaded |= _link(compiled, compiled.defines, target)
            if folder:
                disk_cache.write(folder, compiled)
    return loaded


@interrupts_deferred()
def _link(compiled: ObjectFile, symbols: Iterable[str], target: Target) -> dict[str, LoadedKernel]:
    """An engine is the unit in which LLVM frees code, so each file has its own. It compiles nothing."""
    system.c_libraries()
    machine = new_machine(dataclasses.replace(target, cpu="", features=""))
    # llvmlite's memory manager keeps a file's code and constants together, as the small code model needs.
    engine = llvm.create_mcjit_compiler(empty := llvm.parse_assembly(""), machine, use_lmm=True)
    engine.remove_module(empty)  # an engine must start with a module, and would set up a whole compiler for it
    engine.add_object_file(llvm.ObjectFileRef.from_data(compiled.code))
    engine.finalize_object()
    return {symbol: LoadedKernel(engine.get_function_address(symbol), engine) for symbol in symbols}


def _is_known(symbol: str) -> bool:
    """Whether the linker can find `symbol`. It is told where the system's are, since it might pick another's."""
    with interrupts_deferred():
        if address := system.address_of(symbol, system.c_libraries()):
            llvm.add_symbol(symbol, address)
        return llvm.address_of_symbol(symbol) is not None
