"""`jit`, and the plans that it makes."""
