"""Python's own loops and branches, as `scan`, `while_loop` and `switch`.

Under `jit` and `vmap`, `statements` turns the blocks of a function into functions of their own, and `branches` and
`loops` decide at run time what to do with them. A branch on a known value is Python's. A loop is staged or unrolled,
and the two mean the same, so staging is only an attempt, which a journal can undo.
"""
