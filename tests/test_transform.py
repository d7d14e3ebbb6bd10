from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dualsplat.engine.conformance import Scene
from dualsplat_shared.capture import Camera
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.rotations import to_quaternions
from dualsplat_shared.splats import UP_AXES, read_splats, transformed, write_splats
from splat_checks import psnr, render, rotations, sample


@dataclass(frozen=True, eq=False)
class StretchedCamera(Camera):
    """Its pose may be any affine map."""

    @property
    def centre(self):
        return np.linalg.inv(self.camera_from_world)[:3, 3]


def affine(scales, seed=0):
    first, second = Rotation.random(2, random_state=seed).as_matrix()
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = first * scales @ second, (3, -1, 2)
    return matrix


def score(splats, moved, matrix, scene):
    camera = scene.camera()
    follower = StretchedCamera("moved", camera.intrinsics, camera.camera_from_world @ np.linalg.inv(matrix))
    return psnr(render(moved, follower), render(splats, camera))


def covariances(splats):
    axes = rotations(splats).as_matrix() * np.exp(splats.log_scales.astype(float))[:, None]
    return axes @ axes.swapaxes(1, 2)


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("scales", [(1, 1, 1), (0.3, 0.3, 0.3), (-2, 2, 2), (-1, -1, -1)])
def test_an_evenly_scaled_export_renders_the_same(tmp_path, scales, degree):
    scene, matrix = Scene(width=96, height=72, degree=degree), affine(scales, degree).astype(np.float32)
    write_splats(transformed(scene.splats(), matrix), tmp_path / "a.ply")
    assert score(scene.splats(), read_splats(tmp_path / "a.ply"), matrix, scene) > 70


@pytest.mark.parametrize(
    ("scales", "degree", "least"),
    [((5, -1, 0.2), 0, 70), ((1.1, -1, 0.95), 3, 55), ((2, 1, -1), 3, 45)],
)
def test_an_unevenly_scaled_splat_renders_nearly_the_same(scales, degree, least):
    scene, matrix = Scene(width=96, height=72, degree=degree), affine(scales)
    splats = scene.splats()
    splats.sh[:, :, 1:] *= 0.2  # the scene's bands are five times as strong as a trained one's
    assert score(splats, transformed(splats, matrix), matrix, scene) > least


@given(st.tuples(*[st.floats(0.01, 100) | st.sampled_from([1.0, -1.0, -3.0])] * 3), st.integers(0, 1000))
def test_covariances_follow_any_matrix(scales, seed):
    splats, matrix = sample(50, seed=seed), affine(scales, seed)
    splats.log_scales[:10], splats.log_scales[10:20, 0], splats.quaternions[5:15] = -3, -18, (1, 0, 0, 0)
    moved, linear = transformed(splats, matrix), matrix[:3, :3]
    expected = linear @ covariances(splats) @ linear.T
    errors = np.linalg.norm(covariances(moved) - expected, axis=(1, 2)) / np.linalg.norm(expected, axis=(1, 2))
    assert errors.max() < 1e-4
    volumes = splats.log_scales.sum(axis=1) + np.log(abs(np.prod(scales)))  # what the thin axes must add up to
    assert moved.log_scales.sum(axis=1) == pytest.approx(volumes, abs=1e-4)


def test_one_broken_splat_spoils_no_other():
    splats, matrix = sample(20), np.diag([1, 2, 3, 1])
    splats.quaternions[0], splats.log_scales[1, 0], splats.log_scales[2, 0] = 0, np.nan, -np.inf
    assert transformed(splats, matrix).finite().tolist() == [False, False] + [True] * 18
    assert len(transformed(splats[:0], matrix)) == 0


@pytest.mark.parametrize("scale", [0, np.nan, np.inf])
def test_a_flat_matrix_is_refused(scale):
    with pytest.raises(DualSplatError, match="scale of zero"):
        transformed(sample(1), np.diag([1, scale, 1, 1]))


def test_half_turns_become_quaternions():
    turns = Rotation.from_rotvec(np.pi * np.array([[1, 0, 0], [0, 1, 0], [0, 0.6, -0.8], [0, 0, 0]]))
    found = replace(sample(4), quaternions=to_quaternions(turns.as_matrix().transpose(1, 2, 0)))
    assert rotations(found).as_matrix() == pytest.approx(turns.as_matrix())


@pytest.mark.parametrize(
    ("name", "viewer", "handedness"),  # what the viewer does to a file, after which +y is up
    [("y_down", (1, -1, -1), 1), ("supersplat", (-1, -1, 1), 1), ("y_up", (1, 1, 1), 1), ("unity", (1, 1, 1), -1)],
)
def test_presets_stand_upright_and_unmirrored(name, viewer, handedness):
    shown = np.diag(viewer) @ UP_AXES[name].from_blender[:3, :3]
    assert shown @ (0, 0, 1) == pytest.approx([0, 1, 0]) and shown @ (1, 0, 0) == pytest.approx([1, 0, 0])
    assert np.linalg.det(shown) == pytest.approx(handedness)
