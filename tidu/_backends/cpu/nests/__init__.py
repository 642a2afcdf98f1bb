"""Loop nests as vector code: the order of their loops, their bodies, and their reductions."""
