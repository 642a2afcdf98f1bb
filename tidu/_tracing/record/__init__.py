"""Running a function on traced arrays, and recording what it does as a graph."""
