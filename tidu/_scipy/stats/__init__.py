"""`scipy.stats`.

`methods` and `moments` serve every distribution through its `hooks`. Most of those are SciPy's own, followed, and the
others have formulas in `continuous`, `counts` and `bessel`, or are `numerical`.
"""

from tidu._scipy.stats import bessel, continuous, counts, descriptive, methods, moments, multivariate

__all__ = ["bessel", "continuous", "counts", "descriptive", "methods", "moments", "multivariate"]
