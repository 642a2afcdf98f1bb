from __future__ import annotations

from typing import Any

from tidu._tracing.follow.runs import run_followed

run_staged = run_followed


def with_unrolling_as_fallback(f: Any) -> Any:
    return f()
