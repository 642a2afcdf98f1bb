"""Finds known structures in a core graph, however they were written. A match is an offer, never a rewrite."""

from tidu._compiler.recognise.catalogue import recognise
from tidu._compiler.recognise.match import PatternMatch

__all__ = ["PatternMatch", "recognise"]
