"""NumPy's functions for traced arrays, composed from the primitives. Importing this registers them all."""

from tidu._surface import (
    creation,
    joining,
    methods,
    moments,
    products,
    reductions,
    running_totals,
    selection,
    shapes,
    sorting,
    ufuncs,
)

__all__ = [
    "creation",
    "joining",
    "methods",
    "moments",
    "products",
    "reductions",
    "running_totals",
    "selection",
    "shapes",
    "sorting",
    "ufuncs",
]
