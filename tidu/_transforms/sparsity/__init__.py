"""Sparse Jacobians and Hessians.

Each step works on a *product*: a graph that multiplies its last input, a vector, by a matrix. `detection` finds where
that matrix may have entries, `colouring` groups the columns that one product can serve, and `compression` reads them.
"""
