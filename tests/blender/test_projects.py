"""A project that is moved or copied, and footage that is solved again."""

import shutil
from pathlib import Path

import bpy
import numpy as np
import pytest
from PIL import Image

from conftest import DEMO, assert_same, capture, exported, ops, part, pump, wait_for_clean
from dualsplat_shared import pictures
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.splats import read_ply


def write_mask(directory):
    """Write a mask that hides the top left corner of photo 0000."""
    directory.mkdir()
    mask = Image.new("L", (576, 384), 255)
    mask.paste(0, (0, 0, 150, 100))
    mask.save(directory / "0000.jpg.png")
    return directory


def list_image_paths():
    return sorted(Path(bpy.path.abspath(image.filepath)).resolve() for image in bpy.data.images)


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocated_project_uses_its_own_photos_masks_and_run(project, tmp_path, relocate):
    ops.import_capture(filepath=str(project / "courtyard"))
    capture().masks = str(write_mask(project / "user masks"))
    for photo in capture().photos[6:]:
        photo.use = False
    wait_for_clean()
    bpy.context.scene.dualsplat.show = "MASK"
    capture().chosen = 1
    bpy.ops.wm.save_as_mainfile(filepath=str(project / "scene.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    target = Path(relocate(project, tmp_path / "renamed"))
    expected_paths = sorted((target / "courtyard/images").iterdir())

    with bpy.data.libraries.load(str(target / "scene.blend"), link=True) as (saved, loaded):  # which calls no handler
        loaded.images = saved.images
    assert sorted(image.filepath for image in loaded.images)[0].replace("\\", "/") == "//courtyard/images/0000.jpg"
    bpy.ops.wm.open_mainfile(filepath=str(target / "scene.blend"))
    assert list_image_paths() == expected_paths
    assert Path(capture().masks) == target / "user masks"
    run = part("scene.places").run_of(capture())
    assert run.root.parent == target
    ops.update()
    assert pump() == []
    assert pictures.read_mask(run.mask("0000.jpg"))[:90, :140].all()


@pytest.mark.parametrize("is_copy", [False, True])
def test_save_as_in_another_directory_keeps_paths(project, tmp_path, is_copy):
    ops.import_capture(filepath=str(project / "courtyard"))
    bpy.ops.wm.save_as_mainfile(filepath=str(project / "scene.blend"))
    masks = write_mask(project / "masks")
    capture().masks = "//masks"
    (project / "versions").mkdir()
    bpy.ops.wm.save_as_mainfile(filepath=str(project / "versions/2.blend"), copy=is_copy)
    assert part("scene.places").get_masks_path(capture()) == masks
    assert capture().source.relative == ("courtyard" if is_copy else "../courtyard")

    target = project.rename(tmp_path / "moved")
    bpy.ops.wm.open_mainfile(filepath=str(target / "versions/2.blend"))
    assert part("scene.places").get_masks_path(capture()) == target / "masks"
    assert list_image_paths() == sorted((target / "courtyard/images").iterdir())


def test_result_of_a_new_solve_lines_up_with_the_cameras(tmp_path):
    source, paths = tmp_path / "walk", sorted((DEMO / "capture/images").iterdir())
    source.mkdir()
    for path in paths[2:8]:
        shutil.copy(path, source)
    ops.import_capture(filepath=str(source))
    assert pump() == []
    camera_object = capture().photos["0004.jpg"].camera
    bpy.context.view_layer.update()
    old_position = camera_object.matrix_world.translation.copy()
    for path in paths[:2]:
        shutil.copy(path, source)

    wait_for_clean()

    bpy.context.view_layer.update()
    run = part("scene.places").run_of(capture())
    cameras = read_capture(run.poses).cameras
    assert capture().photos.keys() == [camera.name for camera in cameras] == [path.name for path in paths[:8]]
    assert capture().photos["0004.jpg"].camera == camera_object
    assert (camera_object.matrix_world.translation - old_position).length < 0.1
    pixels, depths = cameras[0].project(read_ply(run.splat).means)
    is_in_front = depths > np.median(depths)
    world_means = exported(tmp_path, axes="z_up").means
    camera_from_world = np.array(capture().photos[0].camera.matrix_world.inverted())
    x, y, z = camera_from_world[:3, :3] @ world_means.T + camera_from_world[:3, 3:]
    intrinsics = cameras[0].intrinsics
    assert np.abs(-x / z * intrinsics.fx + intrinsics.cx - pixels[:, 0])[is_in_front].max() < 0.1
    assert np.abs(y / z * intrinsics.fy + intrinsics.cy - pixels[:, 1])[is_in_front].max() < 0.1
    ops.export_cameras(directory=str(tmp_path / "model"), axes="z_up")
    exported_pixels, _ = colmap.read_model(tmp_path / "model")[0][0].project(world_means)
    assert np.abs(exported_pixels - pixels)[is_in_front].max() < 0.1


def test_moved_run_opens_with_its_masks_and_undo_edit_restores_its_splat(project, tmp_path):
    ops.import_capture(filepath=str(project / "courtyard"))
    capture().masks = str(write_mask(project / "user masks"))
    for photo in capture().photos[6:]:
        photo.use = False
    wait_for_clean()
    run_name = part("scene.places").run_of(capture()).root.name
    bpy.ops.wm.read_homefile(use_empty=True)
    target = project.rename(tmp_path / "moved")
    ops.import_capture(filepath=str(target / run_name / "run.json"))
    assert Path(capture().masks) == target / "user masks"
    expected = exported(tmp_path)

    capture().chosen = 1
    ops.paint(mark="REMOVE")
    image = part("scene.painting").canvas()["image"]
    pixel_count = image.size[0] * image.size[1] // 2
    image.pixels[: 4 * pixel_count] = (1, 0, 0, 1) * pixel_count
    ops.update()
    assert pump() == []
    assert not np.array_equal(exported(tmp_path).sh, expected.sh)
    ops.undo_edit()
    ops.update()
    assert pump() == []
    assert_same(exported(tmp_path), expected, 1e-6)
