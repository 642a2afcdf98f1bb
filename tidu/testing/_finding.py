"""What a law says of one example."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tidu_rules.source import Source

_LEAST_PAIRS = 3  # fewer may have the same ratio by chance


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
    not_finite: bool = False
    # Only a higher derivative is wrong, and only at one point, where a rule branches. A right rule can do that, so
    # this makes a check inconclusive, and does not fail it.
    is_doubt: bool = False
    # Works out a clearer account, which is worth its time only for the finding that is shown.
    clarify: Callable[[], Finding] | None = None


Outcome: TypeAlias = Verdict | Finding


def common_factor(pairs: Iterable[tuple[float, float]]) -> float | None:
    """The ratio of a rule's values to the right ones, if several independent pairs have the same."""
    factors = np.array([got / right for got, right in pairs if right != 0 and math.isfinite(right)])
    if len(factors) < _LEAST_PAIRS:
        return None
    factor = float(factors[0])
    return factor if np.all(np.abs(factors - factor) <= 1e-3 * min(abs(factor - 1), abs(factor))) else None


def mismatch_hint(got: float, imaginary: bool, in_entry: float | None, overall: float | None) -> str | None:
    """A likely cause, from the `common_factor` of this entry at other points and that of all the entries.

    `imaginary` says that the entry concerns the imaginary part of an argument or a result.
    """
    if not math.isfinite(got):
        return "The rule is not finite where the function is smooth. Look for 0/0, 0 * inf or an overflow."
    if overall:
        return (
            "The sign is flipped."
            if abs(overall + 1) < 1e-3
            else f"The rule is off by a constant factor of {overall:.6g}."
        )
    if in_entry == 0:
        return "The rule gives zero. A term may be missing, or a value may be hidden from the derivative."
    if imaginary and in_entry and abs(in_entry + 1) < 1e-3:
        return "The sign is flipped on an imaginary part: a conjugate may be missing."
    return None
