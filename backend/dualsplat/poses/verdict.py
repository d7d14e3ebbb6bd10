"""Whether solved cameras are good enough to train on, and what to do if they are not."""

from pathlib import Path

import numpy as np
import pycolmap

from dualsplat.poses.features import Workspace
from dualsplat.poses.shots import Shot
from dualsplat_shared.capture import Capture
from dualsplat_shared.capture.names import some
from dualsplat_shared.errors import DualSplatError

FEWEST_PLACED = 3
LEAST_SHARE = 0.5  # of the photos
TRUSTED_SHARE = 0.8  # whatever kept more than the rest out has probably bent the cameras that were placed
FEWEST_POINTS = 100
LEAST_PARALLAX = 3.0  # degrees, for the nearer quarter of the points
FLAT_SHARE = 0.8  # of the matched pairs: if so many fit a homography, the camera only turned
FLAT = ("PLANAR", "PANORAMIC", "PLANAR_OR_PANORAMIC")
NAMES_SHOWN = 20
MOVE = "Walk around or along the subject while you shoot. Standing still and turning the camera gives no depth."
OVERLAP = (
    "Move slowly, in good light, so that each photo is sharp and shares two thirds of its view with the one before. "
    "Keep detail in view: blank walls, sky, water and glass give the solver nothing to hold. "
    "In a crowd, shoot a video or many more photos, or mask the people."
)


def check_enough(shots: list[Shot], source: Path) -> None:
    if (count := len({shot.exposure for shot in shots})) < FEWEST_PLACED:
        raise DualSplatError(f"{source} has only {count} photos or frames. Take 30 or more, each from another place.")


def judge(capture: Capture | None, shots: list[Shot], source: Path, work: Workspace) -> list[str]:
    """Raises for a solve that would give a garbage splat. Otherwise returns the warnings."""
    placed_views = {camera.name for camera in capture.cameras} if capture else set()
    everything = {shot.exposure for shot in shots}
    missing = everything - {shot.exposure for shot in shots if shot.name in placed_views}
    placed, flat = len(everything) - len(missing), DualSplatError(f"{source} has too little parallax. {MOVE}")
    if not capture or placed < max(FEWEST_PLACED, LEAST_SHARE * len(everything)):
        if _only_turned(work):
            raise flat
        raise DualSplatError(
            f"{source} has too little overlap: {placed} of its {len(everything)} photos could be placed. {OVERLAP}"
        )
    if len(capture.points) < FEWEST_POINTS or parallax(capture) < LEAST_PARALLAX:
        raise flat
    notice = f"{len(missing)} of {len(everything)} photos could not be placed, and were left out"
    warnings = [f"{notice}: {some(missing, NAMES_SHOWN)}."] if missing else []
    if placed < TRUSTED_SHARE * len(everything):
        warnings.append(f"With so many left out, the other cameras may be wrong too. {OVERLAP}")
    return warnings


def parallax(capture: Capture) -> float:
    """Degrees: the upper quartile of the widest angle between the first ray to a point and another."""
    first, closest = np.zeros_like(capture.points), np.ones(len(capture.points))
    for camera in capture.cameras:
        rays = capture.points[camera.seen] - camera.centre
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        first[camera.seen] = np.where(first[camera.seen].any(1, keepdims=True), first[camera.seen], rays)
        closest[camera.seen] = np.minimum(closest[camera.seen], (first[camera.seen] * rays).sum(1))
    return float(np.degrees(np.arccos(np.quantile(closest, 0.25))))


def _only_turned(work: Workspace) -> bool:
    """True also for a camera that did not even turn, whose matches were all dropped as stationary."""
    with pycolmap.Database.open(work.database) as database:
        kinds = [pair.config for pair in database.read_two_view_geometries()[1] if len(pair.inlier_matches)]
        found, kept = database.num_matches(), database.num_inlier_matches()
        standing = found > FEWEST_POINTS * database.num_images() and kept < (1 - FLAT_SHARE) * found
    flat = sum(pycolmap.TwoViewGeometryConfiguration(kind).name in FLAT for kind in kinds)
    return standing or flat > FLAT_SHARE * len(kinds)
