"""What the tests of splat files and edits share."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from dualsplat.engine.cpu import CpuEngine
from dualsplat.engine.state import State
from dualsplat_shared.splats import Splats


def sample(count=700, degree=3, seed=0):
    """Splats within every format's ranges, far enough apart to be told by their positions."""
    random = np.random.default_rng(seed)
    cells = np.column_stack(np.unravel_index(random.permutation(24**3)[:count], (24, 24, 24)))
    sh = random.uniform(-0.6, 0.6, (count, 3, (degree + 1) ** 2))
    sh[:, :, 0] *= 2.5
    fields = (
        (cells + random.uniform(0, 0.4, (count, 3))) / 6 - (1, 2, 3),
        random.uniform(-5, -2, (count, 3)),
        random.normal(0, 2, (count, 4)),
        random.normal(0, 3, count),
        sh,
    )
    return Splats(*(values.astype(np.float32) for values in fields))


@dataclass(frozen=True)
class Precision:
    """The largest errors allowed on `sample`: half of a format's step, and a little for rounding."""

    position: float
    log_scale: float
    degrees: float
    opacity: float
    constant: float
    band: float


PRECISION = {
    ".ply": Precision(1e-6, 1e-6, 1e-4, 1e-6, 1e-6, 1e-6),
    ".compressed.ply": Precision(0.002, 0.0015, 0.28, 0.002, 0.006, 0.016),
    ".spz": Precision(0.00013, 0.032, 0.28, 0.002, 0.0132, 0.032),
    ".splat": Precision(1e-6, 1e-6, 1.4, 0.002, 0.007, 0),
    ".sog": Precision(0.0001, 0.012, 1.1, 0.002, 0.012, 0.005),
}


def rotations(splats):
    return Rotation.from_quat(np.roll(splats.quaternions, -1, axis=1).astype(float))


def assert_close(found, expected, precision):
    """The same splats, in any order."""
    assert (len(found), found.degree) == (len(expected), expected.degree)
    order = KDTree(found.means).query(expected.means)[1]
    assert len(set(order)) == len(expected)
    found = found[order]
    errors = Precision(
        found.means - expected.means,
        found.log_scales - expected.log_scales,
        np.degrees((rotations(found) * rotations(expected).inv()).magnitude()),
        found.opacities - expected.opacities,
        found.sh[:, :, 0] - expected.sh[:, :, 0],
        found.sh[:, :, 1:] - expected.sh[:, :, 1:],
    )
    for name, limit in vars(precision).items():
        assert np.abs(getattr(errors, name)).max(initial=0) <= limit, name


def render(splats, camera):
    return CpuEngine().render(State.from_splats(splats, torch.device("cpu")), camera).colour.numpy().clip(0, 1)


def psnr(found, expected):
    assert expected.std() > 0.05, "the view is blank"
    return -10 * np.log10(np.mean((found - expected) ** 2) + 1e-20)


def facing(camera, splats):
    """The camera, moved to where it has most of the splats in view."""
    centre = np.median(splats.means, axis=0)
    pose = camera.camera_from_world.copy()
    pose[:3, 3] = (0, 0, 4 * np.median(np.linalg.norm(splats.means - centre, axis=1))) - pose[:3, :3] @ centre
    return replace(camera, camera_from_world=pose)
