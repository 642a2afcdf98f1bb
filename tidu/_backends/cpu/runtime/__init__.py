"""What runs a `Program`: its arena, its threads, and the way in from Python."""
