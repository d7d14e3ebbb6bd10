"""Between pixels and places, by way of the splat's depth."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from dualsplat.engine import State
from dualsplat.training.loop import Scene
from dualsplat.training.views import View, Views
from dualsplat_shared.arrays import Bools, Floats, Integers
from dualsplat_shared.capture import Camera, Capture
from dualsplat_shared.plan import LOOK_SIDE
from dualsplat_shared.splats import harmonics, to_logits

FIRMER = 3.0  # times each opacity
HIDDEN = 1.15  # a point that is this many times as far as the surface is behind it


class Surface:
    """A scene's depth. Many surfaces are partly transparent, so the splats are firmed up, and white to count light."""

    def __init__(self, scene: Scene) -> None:
        splats = scene.state.to_splats(degree=0)
        opacities, white = to_logits(FIRMER * splats.opacities), harmonics.from_colours(np.ones_like(splats.sh))
        firm = replace(splats, logit_opacities=opacities, sh=white)
        self._scene = Scene(scene.engine, State.from_splats(firm, scene.engine.device).without_moments())

    def inverse_depth(self, view: View) -> Floats:
        frame = self._scene.render(view)
        return (frame.inverse_depth / frame.colour[0].clamp_min(0.2)).cpu().numpy()


def lift(camera: Camera, inverse: Floats, region: Bools) -> Floats:
    """[N, 3]: the surface under a region's pixels. Both maps are at the camera's size."""
    rows, columns = np.nonzero(region & (inverse > 0))
    inner = camera.intrinsics
    rays = np.column_stack(
        [(columns + 0.5 - inner.cx) / inner.fx, (rows + 0.5 - inner.cy) / inner.fy, np.ones(len(rows))]
    )
    points: Floats = (rays / inverse[rows, columns, None]) @ camera.camera_from_world[:3, :3] + camera.centre
    return points


def tally(views: Views, points: Floats, region: Callable[[View], Tensor]) -> tuple[Floats, Floats]:
    """For each point [N, 3]: how many photos have it inside their `region` [H, W], and how many in their frame."""
    inside, framed = np.zeros((2, len(points)))
    for view in views.each(LOOK_SIDE) if len(points) else ():
        indices, rows, columns, _ = view.camera.in_frame(points)
        inside[indices] += region(view).cpu().numpy()[rows, columns]
        framed[indices] += 1
    return inside, framed


def by_viewpoint(capture: Capture, index: int, point: Floats) -> list[int]:
    """The other photos, first those that see the point from most nearly the same direction as this one."""
    towards = np.array([camera.centre - point for camera in capture.cameras])
    towards /= np.linalg.norm(towards, axis=1, keepdims=True) + 1e-12
    return [other for other in np.argsort(-towards @ towards[index]).tolist() if other != index]


def unhidden(inverse: Floats, rows: Integers, columns: Integers, depths: Floats) -> Bools:
    """Of the points at those pixels and depths, the ones that no surface hides."""
    return depths * inverse[rows, columns] < HIDDEN
