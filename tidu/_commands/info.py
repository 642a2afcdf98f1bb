"""Shows the CPU, the threads, the cache, and what each backend serves."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

import tidu
from tidu._backends.backend import Backend
from tidu._backends.coverage import Coverage, Fidelity, Formula
from tidu._backends.cpu import system
from tidu._backends.threads import thread_count
from tidu._compiler.explain import phrases
from tidu._compiler.explain.report import Column, Report, Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    try:
        threads = thread_count()
    except ValueError as error:
        Console(stderr=True).print(Text(str(error)))
        return 1
    libraries = ["numpy", "scipy"] if system.why_no_native_code() else ["numpy", "scipy", "llvmlite"]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in libraries]
    backends = [(backend.value, backend.dispatch.value, backend.manifest.summary) for backend in Backend]
    cells = [(formula.value, *[_cell(backend.coverage(formula)) for backend in Backend]) for formula in Formula]
    legend = "exact: the reference's bits. a+bn: within that many ulp, for a sum of n terms. "
    legend += "i, f, c: it admits integers and booleans, floats, complex numbers."
    tables = [
        Table("This machine", [Column("part"), Column("found", wraps=True)], list(_machine(threads))),
        Table("Backends", [Column("backend"), Column("dispatch"), Column("what it is", wraps=True)], backends),
        Table("Coverage", [Column("formula", wraps=True), *(Column(each.value) for each in Backend)], cells, legend),
    ]
    summary = ", ".join([f"Python {platform.python_version()}", *versions])
    Console().print(Report(f"tidu {tidu.__version__}", summary, tables))
    return 0


def _machine(threads: int) -> Iterator[tuple[str, str]]:
    yield from _processor()
    names = [name for name in ("TIDU_NUM_THREADS", "OMP_NUM_THREADS") if os.environ.get(name, "").strip()]
    yield "threads", f"{threads}, from {names[0] if names else 'the CPUs that this process may use'}"
    root = system.cache_root()
    yield "cache", root
    yield "cached", phrases.size(_bytes_under(root))


def _processor() -> Iterator[tuple[str, str]]:
    if reason := system.why_no_native_code():
        yield "native code", f"none, so jit runs on the reference: {reason}"
        return
    from tidu._backends.cpu.llvm.target import host_target

    target = host_target()
    yield "CPU", f"{target.cpu} ({target.triple})"
    fused = ", with fused multiply-add" if target.fused_multiply_add else ""
    yield "vectors", f"{target.vector_registers} registers of {8 * target.vector_bytes} bits{fused}"


def _bytes_under(root: str) -> int:
    """A file with several names counts once, and one that vanishes meanwhile not at all."""
    sizes = {}
    for path in (path for folder in ("machine-code", "timings") for path in Path(root, folder).glob("*")):
        try:
            status = path.stat()
        except OSError:
            continue
        sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _cell(coverage: Coverage) -> str:
    if not coverage.serves:
        return "-"
    kinds = "".join(kind for kind in "ifc" if any(dtype.kind == kind for dtype in coverage.precisions))
    ulps, per_term = coverage.envelope.ulps, coverage.envelope.ulps_per_term
    growth = "" if not per_term else "+n" if per_term == 1 else f"+{per_term:g}n"
    return f"{'exact' if coverage.meets(Fidelity.BIT_IDENTICAL) else f'{ulps:g}{growth}'} {kinds}"
