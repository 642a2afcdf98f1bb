"""Timings on disk, one small JSON file each. Any fault here costs only a new measurement."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import sys
from collections.abc import Collection, Mapping

from tidu._backends.cpu import system
from tidu._backends.threads import thread_count

MOST_FILES = 2048
_MOST_BYTES = 4096


def read(subject: str, names: Collection[str]) -> dict[str, float] | None:
    """The seconds that this machine took over each of `names`, if there is a sound record of just those."""
    try:
        with open(_path(subject), "rb", opener=system.open_private) as file:
            timings = json.loads(file.read(_MOST_BYTES) or b"")
    except (OSError, ValueError, RecursionError):
        return None
    is_sound = type(timings) is dict and set(timings) == set(names)
    return timings if is_sound and all(type(t) is float and 0 < t < math.inf for t in timings.values()) else None


def write(subject: str, timings: Mapping[str, float]) -> None:
    path = _path(subject)
    folder, temporary = os.path.dirname(path), f"{path}.{os.urandom(8).hex()}"
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        records = [entry for entry in os.scandir(folder) if entry.name.startswith("timing_")]
        if len(records) >= MOST_FILES:
            for entry in sorted(records, key=lambda entry: entry.stat().st_mtime)[: MOST_FILES // 2]:
                os.unlink(entry.path)
        with open(temporary, "x", encoding="ascii") as file:
            json.dump(timings, file)
        os.replace(temporary, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def _path(subject: str) -> str:
    key = repr((subject, thread_count(), system.processor_model(), sys.modules["tidu"].__version__))
    return os.path.join(system.cache_root(), "timings", f"timing_{hashlib.sha256(key.encode()).hexdigest()[:40]}.json")
