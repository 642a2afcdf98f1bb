"""What serves SciPy where its Python ends in compiled code, would not compile, or would iterate towards an answer.

Each module or folder here has the name of one of SciPy's, and is imported when followed code first calls into that.
"""

from tidu._scipy import _lib  # noqa: F401  (every package needs it)
