"""SciPy's special functions, each a primitive with the name of its ufunc. Importing this imports SciPy.

These modules take the ufuncs from `scipy.special._ufuncs`. Under `SCIPY_ARRAY_API=1` the public names are Python
functions round them, which convert their arguments.
"""

from tidu_rules.primitives.special import bessel, distributions, gamma, hypergeometric, logarithms, normal
from tidu_rules.primitives.special.defining import PRIMITIVES

__all__ = ["PRIMITIVES", "bessel", "distributions", "gamma", "hypergeometric", "logarithms", "normal"]
