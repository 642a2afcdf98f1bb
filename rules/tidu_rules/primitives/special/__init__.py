"""SciPy's special functions, each a primitive with the name of its ufunc. Importing this imports SciPy.

These modules take the ufuncs from `scipy.special._ufuncs`. Under `SCIPY_ARRAY_API=1` the public names are Python
functions round them, which convert their arguments.
"""

from tidu_rules.primitives.special import (  # noqa: F401  (they fill the tables)
    bessel,
    degrees,
    distributions,
    elliptic,
    gamma,
    hypergeometric,
    logarithms,
    normal,
    polynomials,
)
from tidu_rules.primitives.special.defining import PRIMITIVES, WITH_SEVERAL_RESULTS

__all__ = ["PRIMITIVES", "WITH_SEVERAL_RESULTS"]
