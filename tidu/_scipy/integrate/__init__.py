"""`scipy.integrate`. The rules for samples, such as `simpson`, are followed."""

from scipy import integrate

from tidu._scipy.integrate import initial_value, quadrature
from tidu._scipy.serving import refuse

__all__ = ["initial_value", "quadrature"]

refuse(
    integrate.cubature,
    integrate.tanhsinh,
    integrate.nsum,
    because="it controls the error of the value alone. Use quad, quad_vec or nquad.",
)
refuse(integrate.solve_bvp, because="its steps have no useful derivative. Shoot with solve_ivp and optimize.root.")
refuse(
    integrate.OdeSolver.__init__,
    integrate.ode.integrate,
    integrate.complex_ode.integrate,
    because="it controls the error of the value alone. Use solve_ivp.",
)
