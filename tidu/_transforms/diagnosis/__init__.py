"""Finding out where a NaN came from."""
