"""Python's own loops and branches, as `scan`, `while_loop` and `switch`."""
