"""The built-in primitives. Each is one block: its type, reference kernel, samples, derivative and batching."""
