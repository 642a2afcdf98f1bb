"""`scipy.spatial`."""

from tidu._scipy.spatial import distance, rotations

__all__ = ["distance", "rotations"]
