"""`scipy.interpolate`. Its objects stay SciPy's own, and hold traced arrays."""

from tidu._scipy.interpolate import fitpack, grids, piecewise, radial, scattered, splines  # noqa: F401
