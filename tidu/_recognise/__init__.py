"""Finds known structures in a core graph, however they were written. A match is an offer, never a rewrite."""

from tidu._recognise.catalogue import recognise
from tidu._recognise.match import PatternMatch

__all__ = ["PatternMatch", "recognise"]
