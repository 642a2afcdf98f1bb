"""The traced array: NumPy's promotion, indexing and aliasing over pure values."""
