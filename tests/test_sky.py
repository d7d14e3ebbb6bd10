"""The sky is found, and blank walls are not taken for it."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from conftest import CPU
from dualsplat.training.sky import Sky
from dualsplat.training.views import Views
from dualsplat_shared.capture import Camera, Capture, Intrinsics, read_capture
from dualsplat_shared.fitting import fitted

INTRINSICS = Intrinsics(240, 160, 190, 190, 120, 80)
ROOM_BOUNDS = np.array([(-4, -4, 0), (4, 4, 3)])  # metres
WHITE, BEIGE, BLUE, GRAY = (0.95, 0.95, 0.95), (0.87, 0.8, 0.66), (0.5, 0.68, 0.92), (0.75, 0.75, 0.77)


def render_room(directory, wall_colors, top_color, *, texture_height=0.0, is_open=False):
    """Ray-cast a box that is textured up to `texture_height` and blank above. If `is_open`, `top_color` is the sky's.

    `wall_colors` are those of -x, -y, +x and +y. SfM points lie on the textured part alone.
    """
    generator = np.random.default_rng(0)
    tiles = generator.uniform(0.1, 0.7, (16, 16, 16, 3))
    face_colors = np.array([*wall_colors[:2], WHITE, *wall_colors[2:], top_color])
    rows, columns = np.indices((INTRINSICS.height, INTRINSICS.width)) + 0.5
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(INTRINSICS.matrix).T
    cameras, points = [], []
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, 18, endpoint=False)):
        center = np.array([2 * np.cos(angle), 2 * np.sin(angle), 1.5])
        forward = np.array([0.1, 0.2, (1.0, 1.5, 2.6)[index % 3]]) - center
        right = np.cross(forward, (0, 0, 1))
        down = np.cross(forward, right)
        axes = np.array([right, down, forward])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        directions = rays @ axes
        distances = (np.where(directions > 0, ROOM_BOUNDS[1], ROOM_BOUNDS[0]) - center) / directions
        hit_axes = distances.argmin(2)[..., None]
        hits = center + directions * distances.min(2, keepdims=True)
        faces = (hit_axes + 3 * (np.take_along_axis(directions, hit_axes, 2) > 0))[..., 0]
        is_textured = hits[..., 2] < texture_height + 1e-6
        shading = 1 - 0.003 * np.square(hits - (0, 0, 2)).sum(2, keepdims=True)
        image = face_colors[faces] * np.where(is_open & (faces == 5)[..., None], 1, shading)
        image[is_textured] = tiles[tuple((hits[is_textured] * 7.3 + 0.5).astype(int).T % 16)]
        Image.fromarray((255 * image).astype(np.uint8)).save(directory / f"{index}.png")
        pose = np.vstack([np.column_stack([axes, -axes @ center]), (0, 0, 0, 1)])
        cameras.append(Camera(f"{index}.png", INTRINSICS, pose))
        points.append(hits[is_textured][::97])
    points = np.concatenate(points)
    return Capture(cameras, directory, points, np.zeros(points.shape, np.uint8))


@pytest.mark.parametrize("texture_height", [0, 0.9], ids=["bare walls", "furniture"])
@pytest.mark.parametrize(
    "wall_colors",
    [(WHITE, BEIGE, BLUE, WHITE), (WHITE,) * 4, (BEIGE,) * 4, (BLUE,) * 4],
    ids=["mixed", "white", "beige", "blue"],
)
def test_blank_walls_and_ceiling_are_not_sky(tmp_path, wall_colors, texture_height):
    sky = Sky(Views(render_room(tmp_path, wall_colors, WHITE, texture_height=texture_height), CPU))
    assert (len(sky.masks), len(sky.points)) == (0, 0)
    wall_seeds = sky.surface_points[sky.surface_points[:, 2] < 3]
    assert len(wall_seeds) > 100
    assert np.quantile(np.abs(np.abs(wall_seeds[:, :2]).max(1) - 4), 0.9) < 0.4  # metres from a wall


@pytest.mark.parametrize("wall_color", [BEIGE, BLUE])
def test_walls_that_are_blank_only_above_eye_level_are_not_sky(tmp_path, wall_color):
    sky = Sky(Views(render_room(tmp_path, (wall_color,) * 4, WHITE, texture_height=1.8), CPU))
    assert (len(sky.masks), len(sky.points)) == (0, 0)


@pytest.mark.parametrize("sky_color", [BLUE, WHITE, GRAY])
def test_sky_above_textured_walls_is_found(tmp_path, sky_color):
    sky = Sky(Views(render_room(tmp_path, (WHITE,) * 4, sky_color, texture_height=2.999, is_open=True), CPU))
    assert len(sky.points) > 300 and (sky.points[:, 2] > 3).all()
    assert np.abs(sky.colours / 255 - sky_color).max() < 0.02
    assert len(sky.masks) >= 12 if sky_color != GRAY else not sky.masks


def test_white_sky_is_found_beside_a_cream_wall(tmp_path):
    capture = render_room(tmp_path, (WHITE,) * 4, (1, 1, 1), texture_height=2.999, is_open=True)
    for camera in capture.cameras[::2]:
        image = Image.open(tmp_path / camera.name)
        image.paste("black", (0, 0, 104, 64))
        image.paste((250, 243, 226), (0, 0, 100, 60))
        image.save(tmp_path / camera.name)
    sky = Sky(Views(replace(capture, points=capture.points[capture.points[:, 2] < 1]), CPU))
    assert len(sky.masks) >= 12
    assert not any(mask[:60, :100].any() for index, mask in sky.masks.items() if index % 2 == 0)


def measure_sky_fraction(directory):
    capture = read_capture(directory)
    capture = fitted(replace(capture, cameras=capture.cameras[:: 1 + len(capture.cameras) // 30]))
    return sum(float(mask.float().mean()) for mask in Sky(Views(capture, CPU)).masks.values()) / len(capture.cameras)


def test_real_sky_is_kept_and_real_walls_are_not_sky(outside):
    assert measure_sky_fraction(outside / "captures/train") > 0.14
    assert measure_sky_fraction(outside / "captures/balloon") == 0
