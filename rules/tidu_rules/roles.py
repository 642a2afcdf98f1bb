"""The role that array graphs add to those of `computegraph`."""

from __future__ import annotations

from dataclasses import dataclass

from computegraph import Primary


@dataclass(frozen=True)
class Adjoint(Primary):
    """The role of an application that a backward pass gave rise to.

    The user wrote neither the order of its sums nor the sign of its zeros, so a compiler may change both.
    """


ADJOINT = Adjoint()
