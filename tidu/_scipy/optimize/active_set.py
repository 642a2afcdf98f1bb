"""Which limits hold at the minimum of a quadratic, on plain arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

_ROUNDING = 1e-10


@np.errstate(all="ignore")
def active_set(hessian: Any, slope: Any, normals: Any, room: Any, sides: Any) -> tuple[Any, Any]:
    """Minimises `slope @ step + step @ hessian @ step / 2`, with `room[0] <= normals @ step <= room[1]`.

    For each row it gives the side that is active (-1, 1, or 0 for neither), and the multiplier. `sides` is a first
    guess. One at a time, a limit is dropped if its multiplier has the wrong sign, and added if the step crosses it. If
    that comes to no end, the multipliers are NaN.
    """
    is_equality, lengths = room[0] == room[1], np.linalg.norm(normals, axis=1) + np.finfo(float).tiny
    sides, rows = np.where(is_equality, 1, sides), np.arange(len(sides))
    order = list(np.lexsort((np.min(np.abs(room), axis=0) / lengths, ~is_equality)))
    # Along a direction without curvature, the step is then so long that it meets a limit.
    hessian = hessian + np.diag(_ROUNDING * np.abs(np.diagonal(hessian)) + np.finfo(float).tiny ** 0.25)
    for _ in range(3 * len(sides) + 10) if np.isfinite(slope).all() else ():
        held = _independent(normals, [row for row in order if sides[row]])
        sides, multipliers = np.where(np.isin(rows, held), sides, 0), np.zeros(len(sides))
        matrix = np.block([[hessian, -normals[held].T], [normals[held], np.zeros((len(held),) * 2)]])
        solution = np.linalg.solve(matrix, np.append(-slope, room[(sides[held] + 1) // 2, held]))
        step, multipliers[held] = np.split(solution, [len(slope)])
        moves, pulls = normals @ step, np.where(is_equality, 0, multipliers * sides * lengths)
        excess = np.maximum(room[0] - moves, moves - room[1]) - _ROUNDING * (np.abs(normals) @ np.abs(step))
        crossed = np.flatnonzero((excess > np.finfo(float).eps * lengths) & (sides == 0))
        if len(crossed):
            crossings = np.where(moves < room[0], -1, 1)
            row = crossed[np.argmin((room[(crossings + 1) // 2, rows] / moves)[crossed])]
            order.insert(int(is_equality.sum()), order.pop(order.index(row)))
            sides[row] = crossings[row]
        elif np.max(pulls, initial=0) > 0:
            sides[np.argmax(pulls)] = 0
        else:
            return sides, multipliers
    return sides, np.full(len(sides), np.nan)


def _independent(normals: Any, rows: list[int]) -> list[int]:
    """Those of `rows` that are no combination of earlier ones."""
    basis, kept = np.zeros((0, normals.shape[1])), []
    for row in rows:
        rest = normals[row] - basis.T @ (basis @ normals[row])
        if (length := np.linalg.norm(rest)) > _ROUNDING * np.linalg.norm(normals[row]):
            basis = np.vstack([basis, rest / length])
            kept.append(row)
    return kept
