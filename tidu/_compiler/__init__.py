"""From a recorded graph to a plan: lower, simplify, recognise, elect and explain, and `jit`, which runs them."""
