"""Telling the sky from blank walls and ceilings, which have its colors and lack SfM points too.

A candidate is a smooth region above the horizon that touches the image border and has few SfM points. Its shape
can show that it is a surface. One image may not show that, so the evidence is pooled over candidates of similar color.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from dualsplat.maps import blur, erode
from dualsplat.training.views import View, Views
from dualsplat_shared.arrays import Bools, Floats, Integers
from dualsplat_shared.plan import LOOK_SIDE

MAX_DETAIL = 0.012  # the mean difference between a smooth pixel and its neighborhood
MAX_GRADIENT = 0.025  # per pixel, within one surface
MIN_AREA_FRACTION = 0.003  # of the image
MAX_POINT_DENSITY = 0.3  # relative to the image's mean density of SfM points
MIN_BLUE_EXCESS, MIN_BLUE, MIN_WHITE = 0.12, 0.4, 0.88  # clear sky is blue and bright, or else white
MAX_BRIGHTER_FRACTION = 0.25  # of the other pixels, that are brighter than a gray sky
HORIZON_MARGIN = np.radians(3)  # allows for error in the up axis, and for the dip of the horizon
MAX_BELOW_HORIZON_FRACTION = 0.05
BORDER_WIDTH = 8  # pixels above and below a region, in which its neighbors are examined
MAX_COVERED_FRACTION = 0.5
MAX_SMOOTH_BASE_FRACTION = 0.5
MIN_RED_EXCESS, MAX_WARM_FRACTION = 0.06, 0.2
COLOR_SIGMA = 0.1  # of the Gaussian weight of another candidate's evidence, in RGB from 0 to 1
MAX_SURFACE_FRACTION = 0.15  # of the weighted evidence. It is low because many views of a wall do not show what it is


@dataclass(frozen=True, eq=False)
class Candidate:
    label: int
    color: Floats  # [3], the median of its pixels that are not warm
    is_clear: bool  # mostly blue or white, as opposed to gray
    is_surface: bool  # by the evidence of its own image
    weight: float  # of that evidence


def detect_sky(views: Views) -> Iterator[tuple[View, Bools, Bools, Bools]]:
    """Yield each view at LOOK_SIDE, with masks [H, W] of its blue or white sky, its gray sky and its blank surfaces."""
    up = views.capture.up
    detections = [_find_candidates(view, views, up) for view in views.each(LOOK_SIDE)]
    everything = [candidate for _, candidates in detections for candidate in candidates]
    colors = np.reshape([candidate.color for candidate in everything], (-1, 3))
    weights = np.array([candidate.weight for candidate in everything])
    is_surface = np.array([candidate.is_surface for candidate in everything], bool)

    def is_sky(candidate: Candidate) -> bool:
        votes = weights * np.exp(-np.square(colors - candidate.color).sum(1) / (2 * COLOR_SIGMA**2))
        return not candidate.is_surface and bool(votes[is_surface].sum() < MAX_SURFACE_FRACTION * votes.sum())

    for view, (labels, candidates) in zip(views.each(LOOK_SIDE), detections, strict=True):
        accepted = list(filter(is_sky, candidates))
        clear_mask = np.isin(labels, [candidate.label for candidate in accepted if candidate.is_clear])
        gray_mask = np.isin(labels, [candidate.label for candidate in accepted if not candidate.is_clear])
        yield view, clear_mask, gray_mask, (labels > 0) & ~clear_mask & ~gray_mask


def _find_candidates(view: View, views: Views, up: Floats) -> tuple[Integers, list[Candidate]]:
    """Return a label image [H, W] of the blank regions, and the candidates among them."""
    blurred = blur(view.colour, 1)
    is_smooth = (blur((view.colour - blurred).abs().mean(0), 1) < MAX_DETAIL).cpu().numpy()
    image = view.colour.cpu().numpy()
    is_allowed = view.allowed.cpu().numpy()
    elevations = _compute_elevations(view, up)
    labels, label_count = ndimage.label(is_smooth & is_allowed & (elevations > 0))

    is_border = ~erode(views.covered(view), 4).cpu().numpy()
    is_border[[0, -1]] = is_border[:, [0, -1]] = True
    _, rows, columns, _ = view.camera.locate(views.capture.points)
    areas, point_counts, border_counts = (
        np.bincount(part, minlength=label_count + 1)
        for part in (labels.ravel(), labels[rows, columns], labels[is_border])
    )
    fractions = areas / labels.size
    is_blank = (fractions > MIN_AREA_FRACTION) & (border_counts > 0)
    is_blank &= point_counts <= MAX_POINT_DENSITY * fractions * len(rows)
    is_blank[0] = False

    # A surface goes on through faint texture and creases, and past the horizon, as far as a real edge.
    gradients = np.hypot(*np.gradient(blurred.cpu().numpy(), axis=(1, 2))).max(0)
    extents, _ = ndimage.label((is_smooth | (gradients < MAX_GRADIENT)) & is_allowed)
    # Photos may be stored sideways, so "above" and "below" refer to arrays that are rotated upright.
    up_x, up_y, _ = view.camera.camera_from_world[:3, :3] @ up
    quarter_turns = round(np.arctan2(up_x, -up_y) / (np.pi / 2))
    image, is_smooth, is_allowed, elevations, upright_labels, extents = (
        np.rot90(array, quarter_turns, axes=(-2, -1))
        for array in (image, is_smooth, is_allowed, elevations, labels, extents)
    )
    red, _, blue = image
    is_sky_colored = ((blue > red + MIN_BLUE_EXCESS) & (blue > MIN_BLUE)) | (image.min(0) > MIN_WHITE)
    is_warm = red > blue + MIN_RED_EXCESS
    candidates = []
    for label in np.flatnonzero(is_blank).tolist():
        region = upright_labels == label
        extent = extents == extents[region][0]
        # Warm pixels are never sky. Without them, a cream wall is no evidence against a white sky.
        pixels = image[:, region & ~is_warm]
        if not pixels.size:
            continue
        color = np.median(pixels, axis=1)
        is_clear = bool(is_sky_colored[region].mean() > 0.5)
        is_other = is_allowed & ~extent
        if not is_clear and (image.max(0)[is_other] > color.max()).sum() > MAX_BRIGHTER_FRACTION * is_other.sum():
            continue
        base = _shift_down(extent, BORDER_WIDTH) & ~_shift_down(extent, BORDER_WIDTH // 2) & is_other
        is_surface = bool(
            (elevations[extent] < -HORIZON_MARGIN).mean() > MAX_BELOW_HORIZON_FRACTION  # it reaches the ground
            or (np.cumsum(is_other, 0)[region] > BORDER_WIDTH).mean() > MAX_COVERED_FRACTION  # something is above it
            or is_warm[extent].mean() > MAX_WARM_FRACTION  # it is partly beige
            # It rests on a blank wall, as a ceiling does.
            or (base & is_smooth & (elevations > HORIZON_MARGIN)).sum() > MAX_SMOOTH_BASE_FRACTION * base.sum()
        )
        # A region that fills its image is no evidence of sky.
        weight = pixels.shape[1] / labels.size if is_surface or base.any() else 0.0
        candidates.append(Candidate(label, color, is_clear, is_surface, weight))
    return (labels * is_blank[labels]).astype(np.min_scalar_type(label_count)), candidates


def _compute_elevations(view: View, up: Floats) -> Floats:
    """Return the angle [H, W] of each pixel's ray above the horizon, in radians."""
    intrinsics = view.camera.intrinsics
    up_x, up_y, up_z = view.camera.camera_from_world[:3, :3] @ up
    rows, columns = np.indices(view.size, sparse=True)
    x = (columns - intrinsics.cx) / intrinsics.fx
    y = (rows - intrinsics.cy) / intrinsics.fy
    elevations: Floats = np.arcsin(np.clip((up_x * x + up_y * y + up_z) / np.sqrt(x * x + y * y + 1), -1, 1))
    return elevations


def _shift_down(mask: Bools, distance: int) -> Bools:
    return np.pad(mask, ((distance, 0), (0, 0)))[: len(mask)]
