"""What a StableHLO module is written from."""

from __future__ import annotations

from tidu._backends.backend import Backend
from tidu._backends.coverage import Numerics
from tidu._backends.reference import Reference
from tidu._backends.stablehlo.translate import translate
from tidu._compiler.elect import elect
from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower
from tidu._compiler.recognise import recognise
from tidu._compiler.simplify import simplify
from tidu_rules.operation import ArrayGraph


def stablehlo_text(recorded: ArrayGraph) -> str:
    """Whichever backend the plan is for, lowering and election are done again for this one."""
    core = simplify(inline(lower(recorded)))
    graph = elect(core, recognise(core), Backend.STABLEHLO, Numerics.FAST, lambda trial: Reference(trial, {}).run).graph
    return translate(graph, recognise(graph)).text
