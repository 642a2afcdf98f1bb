"""A whole nest of loops and branches as one native function, for work too small to repay a kernel for each step.

The function is written entry by entry, and LLVM's own passes keep carries in registers and vectorise the loops.
"""
