"""Points where SfM left gaps. A floor or a plain thing with no seeds stays a blur, or is taken for a passer-by.

A patch slides along its line of sight until several other photos show the same there.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from dualsplat.engine.cpu.jit import claim, inline, kernel, on_all_cores
from dualsplat.maps import blur, resize
from dualsplat.training.views import View, Views
from dualsplat_shared.arrays import Bytes, Floats, Integers
from dualsplat_shared.capture import Camera, Capture
from dualsplat_shared.plan import LOOK_SIDE

PHOTOS, CANDIDATES = 80, 500  # that are searched, and among which their neighbours are sought
PATCHES = 250  # in each, at most
GAP = 8  # pixels from a patch to the nearest point that its photo tracks, at least
RADIUS, STRIDE = 2, 1.5  # a patch's samples on each side of its middle, and the pixels between them
FINE = 2  # the photos are enlarged so many times, and then the nearest pixel will do
CONTRAST = 0.015  # within a patch, at least
DEPTHS = 192
NEAREST = 0.5  # of the distance to the nearest SfM points
NEIGHBOURS, WITNESSES = 8, 2  # photos that are asked, and that must agree
ANGLES = (0, 3, 10, 30, 60), (0, 0.1, 1, 1, 0)  # degrees between two views of a place, and what they are worth
GRAZING = 0.15  # the sine of the flattest angle at which a floor is tried
SHIFT = 0.1  # the most by which a change of exposure may move a colour
UNLIKE = 1.0  # no patch counts as more different than this
ALIKE = 0.42
CLEAR, APART = 0.75, 6  # the best depth's error, as a share of any that is so many depths away


def filled(views: Views) -> Capture:
    """The capture with more points after its own. Each is tracked in the photo that it was found in."""
    capture = views.capture
    cameras, points, colours = list(capture.cameras), [capture.points], [capture.colours]
    for index in _some(len(views), PHOTOS):
        found, its_colours = _search(views, views.get(index, LOOK_SIDE))
        if len(seen := cameras[index].seen):
            numbers = sum(map(len, points)) + np.arange(len(found))
            cameras[index] = replace(cameras[index], seen=np.concatenate([seen, numbers]))
        points.append(found)
        colours.append(its_colours)
    return replace(capture, cameras=cameras, points=np.concatenate(points), colours=np.concatenate(colours))


def _search(views: Views, view: View) -> tuple[Floats, Bytes]:
    camera, capture, pixels = view.camera, views.capture, _gaps(view, views.capture.points)
    if not len(pixels):
        return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
    to_world = np.linalg.inv(_projection(camera)[:, :3])
    rays, distances = pixels @ to_world.T, np.linalg.norm(capture.points - camera.centre, axis=1)
    near, middle, far = np.quantile(distances, (0.01, 0.3, 0.99))
    inverses = np.linspace(1 / far, 1 / (NEAREST * near), DEPTHS)
    places = camera.centre + np.concatenate([rays[:: 1 + len(rays) // 16] * depth for depth in (near, middle)])
    others = [views.get(index, LOOK_SIDE) for index in _neighbours(capture, camera, places)]

    # Each patch is tried facing the camera, and lying level: how its inverse depth then changes from pixel to pixel.
    rises = rays @ (up := capture.up)
    level = up @ to_world[:, :2] / np.where(np.abs(rises) > GRAZING, rises, np.inf)[:, None]
    from_view = np.block([[to_world, camera.centre[:, None]], [np.zeros(3), 1]])
    warps = np.array([_projection(other.camera) @ from_view for other in others]).reshape(-1, 3, 4)
    errors = np.full((len(pixels), DEPTHS), UNLIKE)
    on_all_cores(_sweep, _pictures([view, *others]), np.diag([FINE, FINE, 1]) @ warps, pixels, level, inverses, errors)

    best, least = errors.argmin(1), errors.min(1)
    rival = np.where(np.abs(np.arange(DEPTHS) - best[:, None]) > APART, errors, np.inf).min(1)
    sure = (least < ALIKE) & (least < CLEAR * rival)
    columns, rows, _ = pixels[sure].astype(int).T
    return camera.centre + rays[sure] / inverses[best[sure], None], view.photo.cpu().numpy()[:, rows, columns].T


def _gaps(view: View, points: Floats) -> Floats:
    """[N, 3]: pixels as (x, y, 1), in patches that show some detail and hold no tracked point."""
    colour, margin = view.colour.where(view.allowed, np.nan), GAP // 2
    detailed = blur((colour - blur(colour, 2)).abs().mean(0), 1) > CONTRAST
    pixels = margin + margin * np.argwhere(detailed[margin:-margin:margin, margin:-margin:margin].cpu().numpy())
    _, rows, columns, _ = view.camera.locate(points)
    pixels = pixels[KDTree(np.column_stack([rows, columns])).query(pixels)[0] > GAP]
    pixels = np.random.default_rng(view.index).permutation(pixels)[:PATCHES]
    return np.column_stack([pixels[:, ::-1] + 0.5, np.ones(len(pixels))])


def _neighbours(capture: Capture, camera: Camera, places: Floats) -> list[int]:
    """The photos that best show those places [N, 3] from another side."""
    asked, worth = _some(len(capture.cameras), CANDIDATES), []
    for other in (capture.cameras[index] for index in asked):
        framed = places[other.in_frame(places)[0]]
        one, two = framed - camera.centre, framed - other.centre
        cosines = (one * two).sum(1) / np.sqrt((one * one).sum(1) * (two * two).sum(1))
        worth.append(np.interp(np.degrees(np.arccos(cosines.clip(-1, 1))), *ANGLES).sum())
    return [asked[best] for best in np.argsort(worth)[::-1][:NEIGHBOURS] if worth[best] > 0]


def _some(count: int, most: int) -> list[int]:
    """By chance, since every nth photo may be the same face of a 360 rig."""
    return sorted(np.random.default_rng(0).permutation(count)[:most].tolist())


def _projection(camera: Camera) -> Floats:
    """[3, 4]: from the world to pixels, times depth."""
    return camera.intrinsics.matrix @ camera.camera_from_world[:3]


def _pictures(views: list[View]) -> Floats:
    """[photo, row, column, colour], enlarged. What a photo lacks is NaN."""
    pictures: Floats = np.full((len(views), FINE * LOOK_SIDE, FINE * LOOK_SIDE, 3), np.nan, np.float32)
    for picture, view in zip(pictures, views, strict=True):
        height, width = size = [FINE * length for length in view.size]
        picture[:height, :width] = resize(view.colour.where(view.allowed, np.nan), size).permute(1, 2, 0).cpu()
    return pictures


@inline
def _unlikeness(patch: Floats, contrast: float, picture: Floats, middle: Floats, across: Floats, down: Floats) -> float:
    """The squared difference, but for a shift in brightness, over `contrast`. The last three are homogeneous."""
    squares = total = 0.0
    count, side = patch.size, len(picture)
    for row in range(-RADIUS, RADIUS + 1):
        for column in range(-RADIUS, RADIUS + 1):
            depth = middle[2] + column * across[2] + row * down[2]
            x = (middle[0] + column * across[0] + row * down[0]) / depth
            y = (middle[1] + column * across[1] + row * down[1]) / depth
            if not (depth > 0 and 0 <= x < side and 0 <= y < side):
                return UNLIKE
            for channel in range(3):
                difference = picture[int(y), int(x), channel] - patch[row + RADIUS, column + RADIUS, channel]
                squares += difference * difference
                total += difference
        if not squares < UNLIKE * contrast + count * SHIFT**2:
            return UNLIKE
    shift = min(abs(total) / count, SHIFT)
    return min((squares - shift * (2 * abs(total) - count * shift)) / contrast, UNLIKE)


@kernel
def _sweep(
    jobs: Integers, pictures: Floats, warps: Floats, pixels: Floats, level: Floats, inverses: Floats, errors: Floats
) -> None:
    """`warps` [other photo, 3, 4] take (x, y, 1, inverse depth) in the first picture's photo to the others."""
    patch, steps = np.empty((2 * RADIUS + 1, 2 * RADIUS + 1, 3)), np.empty((3, 3))
    best = np.empty(WITNESSES)
    for job in claim(jobs, len(pixels)):
        x, y = pixels[job, 0], pixels[job, 1]
        for row in range(len(patch)):
            for column in range(len(patch)):
                down, across = y + STRIDE * (row - RADIUS), x + STRIDE * (column - RADIUS)
                patch[row, column] = pictures[0, int(FINE * down), int(FINE * across)]
        contrast = patch.size / 3 * (patch[:, :, 0].var() + patch[:, :, 1].var() + patch[:, :, 2].var())
        for lying in range(2):
            for depth, inverse in enumerate(inverses):
                best[:] = UNLIKE
                for other, warp in enumerate(warps):
                    for axis in range(3):
                        away = warp[axis, 3] * inverse
                        steps[0, axis] = warp[axis, 0] * x + warp[axis, 1] * y + warp[axis, 2] + away
                        steps[1, axis] = STRIDE * (warp[axis, 0] + away * lying * level[job, 0])
                        steps[2, axis] = STRIDE * (warp[axis, 1] + away * lying * level[job, 1])
                    error = _unlikeness(patch, contrast, pictures[other + 1], steps[0], steps[1], steps[2])
                    for rank in range(WITNESSES):
                        best[rank], error = min(best[rank], error), max(best[rank], error)
                errors[job, depth] = min(errors[job, depth], best.mean())
