"""`scipy.optimize`. SciPy finds the solution, and the equation that it solves gives the derivatives."""

from scipy import optimize
from scipy.optimize import elementwise

from tidu._scipy.optimize import fits, minima, roots
from tidu._scipy.serving import refuse

__all__ = ["fits", "minima", "roots"]

_FORMULAS = {"rosen", "rosen_der", "rosen_hess", "rosen_hess_prod", "approx_fprime", "show_options"}
_routines = [getattr(optimize, name) for name in optimize.__all__ if name[0].islower() and name not in _FORMULAS]
refuse(  # all that are not served by now
    *[each for each in (*_routines, elementwise.find_root, elementwise.find_minimum) if callable(each)],
    because="its steps have no useful derivative. Use root, minimize or least_squares, or wrap it in tidu.custom_root.",
)
