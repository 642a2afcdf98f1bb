"""`scipy.sparse` and `scipy.sparse.linalg`, for matrices with a known pattern and traced values."""

from tidu._scipy.sparse import analysis, building, direct, krylov, methods, trees  # noqa: F401
