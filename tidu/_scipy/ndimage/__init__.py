"""`scipy.ndimage`. Its other filters and `rotate` are SciPy's own Python over these."""

from tidu._scipy.ndimage import filters, resampling  # noqa: F401
