"""Rewrites a core graph into a cheaper one. `exact` admits only rewrites that keep every bit of the results."""

from tidu._compiler.simplify.factorisations import share_factorisations
from tidu._compiler.simplify.simplify import prepare_for_fusion, simplify
from tidu._compiler.simplify.sorts import trim_sorts

__all__ = ["prepare_for_fusion", "share_factorisations", "simplify", "trim_sorts"]
