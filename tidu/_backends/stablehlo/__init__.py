"""Translates a core graph to StableHLO text, and runs that through XLA."""
