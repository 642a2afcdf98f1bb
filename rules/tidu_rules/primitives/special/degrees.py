"""Trigonometric functions of degrees, which are exact at the right angles."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import _ufuncs as special

from tidu_rules.built_in import sample
from tidu_rules.primitives.special.defining import (
    define,
)

_DEGREE = math.pi / 180
_ACUTE = sample((5,), low=10, high=80, kinds="f")

define(special.sindg, _ACUTE, lambda x: _DEGREE * special.cosdg(x))
define(special.cosdg, _ACUTE, lambda x: -_DEGREE * special.sindg(x))
define(special.tandg, _ACUTE, lambda x: _DEGREE * (1 + np.square(special.tandg(x))))
define(special.cotdg, _ACUTE, lambda x: -_DEGREE * (1 + np.square(special.cotdg(x))))
