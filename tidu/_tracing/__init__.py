"""How a user's function comes to apply primitives: the traced array, NumPy's functions on it, and the recorder."""

from tidu._tracing import surface as surface  # registers NumPy's functions, which a traced array looks up
