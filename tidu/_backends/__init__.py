"""The backends: what runs a core graph."""
