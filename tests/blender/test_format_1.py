""".blend files that commit 5877bd1 wrote still open, update and export. tests/fixtures/README.md describes them."""

import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest

from conftest import assert_same, capture, exported, ops, part, pump, select
from dualsplat_shared import pictures
from dualsplat_shared.capture import colmap
from dualsplat_shared.splats import read_ply

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"
VERSIONS = ["4.5", "5.3"] if bpy.app.version >= (5, 3) else ["4.5"]  # Blender cannot open a later release's file
IMAGE_NAMES = [f"{index:04}.jpg" for index in range(6)]


def get_modifier_input(modifier_name, label):
    owner, path = part("scene.nodes").modifier_input(capture().splat.modifiers[modifier_name], label)
    return owner.path_resolve(path)


def assert_scene_is_complete():
    props, review = capture(), bpy.context.scene.dualsplat
    assert [photo.name for photo in props.photos] == IMAGE_NAMES
    assert [photo.use for photo in props.photos] == [True] * 5 + [False]
    assert all(photo.camera.parent == props.root for photo in props.photos)
    assert props.photos[0].masked == pytest.approx(0.204, abs=0.01)
    assert (props.preset, props.side, props.steps, props.splats) == ("draft", 96, 200, 1500)
    assert (review.opacity, review.order) == (0.25, "doubt")
    assert props.root.location[:] == (1, 2, 0.5)
    assert props.points and props.blind_spots and "DualSplat Sky" in props.splat.modifiers
    assert get_modifier_input("DualSplat Floaters", "Faintest") == pytest.approx(0.15)
    assert get_modifier_input("DualSplat Crop", "Shape").scale[:] == (5, 4, 3)


@pytest.mark.parametrize("version", VERSIONS)
def test_blend_file_opens_updates_and_exports(version, tmp_path):
    project = shutil.copytree(FIXTURES, tmp_path / "project")
    bpy.ops.wm.open_mainfile(filepath=str(project / f"scene-{version}.blend"))
    assert_scene_is_complete()
    splat_object, expected = capture().splat, read_ply(FIXTURES / f"export-{version}.ply")
    select(splat_object)
    assert_same(exported(tmp_path, axes="z_up"), expected)

    ops.update()
    assert pump() == []
    assert capture().splat == splat_object
    assert len(splat_object.data.points) == len(read_ply(project / "run/splat.ply"))
    bpy.ops.wm.save_mainfile()
    bpy.ops.wm.revert_mainfile()
    assert_scene_is_complete()

    select(capture().splat)
    updated = exported(tmp_path, axes="z_up")
    assert len(updated) == pytest.approx(len(expected), rel=0.3)
    assert not np.array_equal(updated.means[:10], expected.means[:10])
    assert updated.opacities.min() > 0.149
    crop_from_world = np.linalg.inv(get_modifier_input("DualSplat Crop", "Shape").matrix_world)
    assert np.abs(updated.means @ crop_from_world[:3, :3].T + crop_from_world[:3, 3]).max() < 1.001

    ops.export_masks(directory=str(tmp_path / "masks"), style="colmap")
    assert pictures.read_mask(tmp_path / "masks/0000.jpg.png")[238, 288]
    assert pictures.read_mask(tmp_path / "masks/0002.jpg.png")[40, 40]
    ops.export_cameras(directory=str(tmp_path / "cameras"), axes="z_up")
    assert [camera.name for camera in colmap.read_model(tmp_path / "cameras")[0]] == IMAGE_NAMES[:5]
