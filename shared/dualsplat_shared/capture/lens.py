"""Lens distortion, between the pinhole plane that training uses and the plane of the source photo."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dualsplat_shared.arrays import Floats

NEWTON_STEPS = 8
NUDGE = 1e-6  # for finite differences, in focal lengths


@dataclass(frozen=True)
class Lens:
    """OpenCV's rational model or, with `fisheye`, its equidistant one. Points are in focal lengths from the axis."""

    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    fisheye: bool = False
    r8: float = 0.0  # a fourth term above the rational model's line, which Metashape and nerfstudio call k4
    skew: float = 0.0  # how far x moves with y, after the rest

    @classmethod
    def polynomial(cls, k1: float, k2: float, k3: float, k4: float, p1: float, p2: float, fisheye: bool) -> Self:
        """From four radial terms, none of which divides."""
        return cls(k1, k2, k3, k4 if fisheye else 0.0, p1=p1, p2=p2, fisheye=fisheye, r8=0.0 if fisheye else k4)

    def distort(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Where the ray through (x, y, 1) lands in the photo."""
        if self.fisheye:
            radius = np.maximum(np.hypot(x, y), 1e-12)
            shrink = np.arctan(radius) / radius
            x, y = x * shrink, y * shrink
        r2 = x * x + y * y
        gain = 1 + r2 * (self.k1 + r2 * (self.k2 + r2 * (self.k3 + r2 * (self.k4 if self.fisheye else self.r8))))
        if not self.fisheye:
            gain /= 1 + r2 * (self.k4 + r2 * (self.k5 + r2 * self.k6))
        u = x * gain + 2 * self.p1 * x * y + self.p2 * (r2 + 2 * x * x)
        v = y * gain + 2 * self.p2 * x * y + self.p1 * (r2 + 2 * y * y)
        return u + self.skew * v, v

    def undistort(self, u: Floats, v: Floats) -> tuple[Floats, Floats]:
        """The inverse of `distort`, by Newton's method. A point that no ray reaches stays as it is."""
        x, y = u, v
        with np.errstate(all="ignore"):
            for _ in range(NEWTON_STEPS):
                here = np.array(self.distort(x, y))
                a, c = (np.array(self.distort(x + NUDGE, y)) - here) / NUDGE
                b, d = (np.array(self.distort(x, y + NUDGE)) - here) / NUDGE
                du, dv, determinant = u - here[0], v - here[1], a * d - b * c
                x, y = x + (d * du - b * dv) / determinant, y + (a * dv - c * du) / determinant
            # Beyond the fold of a polynomial lens there are false solutions, on the far side of the axis.
            solved = (np.hypot(du, dv) < 1e-3) & (x * u + y * v >= 0)
        return np.where(solved, x, u), np.where(solved, y, v)
