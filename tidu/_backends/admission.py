"""The one place where the manifests are read to settle who may compute what. A kernel may still decline."""

from __future__ import annotations

from numpy.typing import DTypeLike

from tidu._backends.backend import Backend
from tidu._backends.coverage import Coverage, Dispatch, Fidelity, Formula, Numerics
from tidu_rules.built_in import combiner
from tidu_rules.errors import Error
from tidu_rules.facts import Structure, facts_of
from tidu_rules.operation import ArrayGraph, ArrayNode
from tidu_rules.primitives.conversion import where

_FORMULAS = {
    Structure.ELEMENTWISE: Formula.MAP,
    Structure.REDUCTION: Formula.REDUCE,
    Structure.INDEXED: Formula.REDUCE,
    Structure.MATRIX_PRODUCT: Formula.GEMM,
    Structure.CONVOLUTION: Formula.WINDOW_PRODUCT,
}


def host_of(backend: Backend | None) -> Backend:
    """Who compiles a plan for `backend`. One that is offered single nodes is called from the CPU's plan."""
    if backend is None or (backend.dispatch is Dispatch.OFFERED and backend is not Backend.REFERENCE):
        return Backend.CPU
    return backend


def servers(backend: Backend | None, formula: Formula, dtype: DTypeLike) -> list[Backend]:
    """Who, short of the reference, may serve a pattern in a plan for `backend`, in order of preference."""
    chain = (Backend.CPU, Backend.BLAS) if backend is None or backend is Backend.CPU else (backend,)
    return [each for each in chain if each.coverage(formula).admits(dtype)]


def keeps_bits(backend: Backend | None, numerics: Numerics) -> bool:
    """Whether a plan must give the reference's bits. Raises if it must, and its host says that it never does."""
    cells = host_of(backend).manifest.cells.values()
    if numerics is Numerics.EXACT and cells and not any(_has_exact_part(cell) for cell in cells):
        raise Error(
            f"{backend} adds and rounds in other ways than NumPy, so it cannot keep Numerics.EXACT. Use Backend.CPU."
        )
    return numerics.fidelity is Fidelity.BIT_IDENTICAL or backend is Backend.REFERENCE


def computes(node: ArrayNode) -> bool:
    """Whether `node` does more than move or choose entries, which any host of a plan may do."""
    facts = facts_of(node)
    if facts.structure is Structure.ELEMENTWISE:
        return node.operation.primitive is not where
    return not facts.fusible or combiner(node.operation) is not None


def refusal(
    backend: Backend,
    graph: ArrayGraph,
    node: ArrayNode,
    numerics: Numerics = Numerics.FAST,
    is_bit_identical: bool = False,
) -> str | None:
    """Why `backend` may not compute `node`, or None if it may. `is_bit_identical` is said of the kernel that would."""
    if not computes(node):
        return None
    formula = _FORMULAS.get(facts_of(node).structure)
    cell = backend.coverage(formula) if formula else backend.manifest.routines
    # The further operands of anything but a map are positions, or have the dtype of the first.
    values = (*node.inputs, *node.outputs) if formula is Formula.MAP else node.inputs[:1]
    for dtype in (graph.types[id].dtype for id in values):
        if not cell.admits(dtype):
            return f"its manifest has no {formula.value if formula else 'routine'} for {dtype}"
    if cell.meets(numerics.fidelity) or (is_bit_identical and _has_exact_part(cell)):
        return None
    return "its results would not be the reference's, bit for bit"


def _has_exact_part(cell: Coverage) -> bool:
    return cell.meets(Fidelity.BIT_IDENTICAL) or bool(cell.bit_identical)
