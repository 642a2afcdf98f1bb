"""`scipy.ndimage`. Its other filters and `rotate` are SciPy's own Python over these."""

from scipy import ndimage

from tidu._scipy.ndimage import filters, resampling  # noqa: F401
from tidu._scipy.serving import refuse

refuse(
    ndimage.distance_transform_cdt,
    because="its compiled part writes to a copy of its input. Outside jit and vmap, give it the mask `input != 0`.",
)
