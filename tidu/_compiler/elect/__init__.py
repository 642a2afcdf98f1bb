"""Chooses among the ways to compute what was recognised: by a cost model, or on large work by measurement."""

from tidu._compiler.elect.election import Choice, Election, elect

__all__ = ["Choice", "Election", "elect"]
