"""Hand-written kernels for the core operations that are not loop nests."""
