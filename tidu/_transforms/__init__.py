"""The transforms, and the primitives that hold a graph."""
