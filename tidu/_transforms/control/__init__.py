"""Primitives that hold a graph: loops, branches and checkpoints.

Each has a forward rule that carries tangents along with values. Reverse mode *separates* that into a primal half,
which runs once and keeps residuals, and a linear half, which is transposed.
"""
