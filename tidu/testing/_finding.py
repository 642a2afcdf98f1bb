"""What a law says of one example."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import TypeAlias

from tidu_rules.source import Source


class Verdict(enum.Enum):
    RIGHT = enum.auto()
    INCONCLUSIVE = enum.auto()


@dataclass(frozen=True)
class Finding:
    """A broken law. `rows` are the labelled facts to show, such as the entry that differs and its two values."""

    summary: str
    rows: tuple[tuple[str, str], ...] = ()
    hint: str | None = None
    source: Source | None = None
    error: BaseException | None = None


Outcome: TypeAlias = Verdict | Finding


def mismatch_hint(got: float, expected: float, imaginary: bool, factor_elsewhere: float = math.nan) -> str | None:
    """A likely cause. `imaginary` says that the entry concerns the imaginary part of an argument or a result."""
    if not math.isfinite(got):
        return "The rule is not finite where the function is smooth. Look for 0/0, 0 * inf or an overflow."
    if got == 0:
        return "The rule gives zero. A term may be missing, or a value may be hidden from the derivative."
    if expected == 0:
        return None
    factor = got / expected
    if abs(factor + 1) < 1e-3:
        return "The sign is flipped" + (" on an imaginary part: a conjugate may be missing." if imaginary else ".")
    if abs(factor_elsewhere - factor) < 1e-2 * min(abs(factor - 1), abs(factor)):
        return f"The rule is off by a constant factor of {factor:.6g}."
    return None
