"""Matrix products: one kernel with run-time sizes and strides serves nearly every shape."""

from tidu._backends.cpu.routines.matmul.routine import matmul, pack_right, row_items

__all__ = ["matmul", "pack_right", "row_items"]
