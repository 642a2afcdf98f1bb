"""Object files on disk, so that a second process skips code generation. Any fault here costs only a recompile.

An entry is a SHA-256 checksum, a line of JSON, and the code. It has one name, a hard link, for each of its kernels.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import stat
import sys
from collections.abc import Iterator

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from tidu._backends.cpu import system
from tidu._backends.cpu.llvm.object_code import ObjectFile
from tidu._backends.cpu.llvm.target import Target

MOST_BYTES = 256 << 20
_BLOCK_BYTES = 4096  # the least that a name is taken to cost
_CHECKSUM_BYTES = 32
_PREFIX = "kernel_"
_LEDGER = "ledger"  # grows by a byte for each block written, which says when to trim without listing the folder


def symbol_for(key: str, target: Target) -> str:
    """The name of a kernel, in its object file and on disk. It stands for everything that its code depends on."""
    digest = _context(target).copy()
    digest.update(key.encode(errors="surrogatepass"))
    return _PREFIX + digest.hexdigest()[:40]


@functools.cache
def _context(target: Target) -> hashlib._Hash:
    packages = [sys.modules[name] for name in ("tidu", "tidu_rules")]
    versions = llvm.llvm_version_info, llvmlite.__version__, np.__version__, getattr(packages[0], "__version__", None)
    sources = sorted(stamp for package in packages for folder in package.__path__ for stamp in _source_stamps(folder))
    return hashlib.sha256(repr((target, versions, sources)).encode())


def _source_stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    """The size and time of each source file: the test that Python applies to its own cached bytecode."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _source_stamps(entry.path)


def open_folder() -> str | None:
    """The cache's folder, made if need be. None if it cannot be, or if anyone else could put code in it."""
    folder = os.path.join(system.cache_root(), "machine-code")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        return folder if system.is_private(folder, os.stat(folder)) else None
    except OSError:
        return None


def read(folder: str, symbol: str) -> ObjectFile | None:
    """The object file that defines `symbol`, if the cache has a sound one."""
    path = os.path.join(folder, symbol)
    try:
        with open(path, "rb", opener=system.open_private) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and system.is_private(path, status) and status.st_size <= MOST_BYTES):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if hashlib.sha256(content).digest() != checksum:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # trimming spares what was used last
    header, _, code = content.partition(b"\n")
    defines, needs = json.loads(header)
    return ObjectFile(code, tuple(defines), tuple(needs)) if symbol in defines else None


def write(folder: str, compiled: ObjectFile) -> None:
    content = json.dumps([compiled.defines, compiled.needs]).encode() + b"\n" + compiled.code
    entry = hashlib.sha256(content).digest() + content
    temporary = os.path.join(folder, f"{_PREFIX}{os.urandom(8).hex()}.temporary")
    *others, last = (os.path.join(folder, symbol) for symbol in compiled.defines)
    try:
        _make_room(folder, len(entry) // _BLOCK_BYTES + len(compiled.defines))
        _create(temporary, entry)
        for path in others:
            try:
                os.link(temporary, path)
            except FileExistsError:
                os.unlink(path)
                os.link(temporary, path)
            except OSError:  # the file system has no hard links
                _make_room(folder, len(entry) // _BLOCK_BYTES)
                os.replace(temporary, path)
                _create(temporary, entry)
        os.replace(temporary, last)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def _create(path: str, entry: bytes) -> None:
    with open(path, "xb", opener=system.open_private) as file:
        file.write(entry)


def _make_room(folder: str, blocks: int) -> None:
    """Each time that a quarter of the limit has been written, trims the cache to half of it."""
    with open(os.path.join(folder, _LEDGER), "ab", buffering=0, opener=system.open_private) as ledger:
        if (os.fstat(ledger.fileno()).st_size + blocks) * _BLOCK_BYTES > MOST_BYTES // 4:
            _trim(folder, MOST_BYTES // 2)
            ledger.truncate(0)
        ledger.write(bytes(blocks))


def _trim(folder: str, room: int) -> None:
    found = []
    for name in os.listdir(folder):
        with contextlib.suppress(OSError):
            if name.startswith(_PREFIX):
                status = os.lstat(os.path.join(folder, name))
                found.append((status.st_mtime_ns, status.st_ino, status.st_size, name))
    counted = set()
    for _, inode, size, name in sorted(found, reverse=True):
        room -= _BLOCK_BYTES + (0 if inode in counted else size)
        counted.add(inode)
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, name))
