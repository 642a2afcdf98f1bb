"""How many threads a plan may use."""

from __future__ import annotations

import os

from tidu._backends.cpu import system
from tidu_rules.errors import located

MOST_THREADS = 1024


def thread_count() -> int:
    """`TIDU_NUM_THREADS`, else `OMP_NUM_THREADS`, else the number of CPUs that this process may use."""
    for name in ("TIDU_NUM_THREADS", "OMP_NUM_THREADS"):
        if text := os.environ.get(name, "").strip():
            # OpenMP allows one count for each level of nesting, and the outermost comes first.
            count = text.partition(",")[0].strip() if name == "OMP_NUM_THREADS" else text
            if not count.isdecimal() or int(count) < 1:
                raise ValueError(located(f"{name} must be a positive integer, and it is {text!r}."))
            return min(int(count), MOST_THREADS)
    return min(system.usable_cpus(), MOST_THREADS)
