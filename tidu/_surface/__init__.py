"""NumPy's functions for traced arrays, composed from the primitives. Importing this registers them all."""

from tidu._surface import creation, joining, methods, products, reductions, selection, shapes, ufuncs

__all__ = ["creation", "joining", "methods", "products", "reductions", "selection", "shapes", "ufuncs"]
