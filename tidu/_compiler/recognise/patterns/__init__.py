"""The catalogue. Each module has a `find`, which yields the matches of one pattern in a graph."""
