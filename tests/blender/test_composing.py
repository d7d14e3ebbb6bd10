import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix, Vector

from conftest import assert_same, delete_points, exported, imported, ops, part, pump, random_splats, select
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.splats import FORMATS, merged, read_ply, transformed

TURNED = Matrix.LocRotScale((1, -2, 0.5), Euler((0.4, -1.1, 2.0)), (-1.5, 0.7, 2.0))  # mirrored, and uneven


@pytest.mark.parametrize("extension", FORMATS)
def test_each_format_goes_out_and_comes_back(tmp_path, extension):
    imported(tmp_path, splats := random_splats())
    ops.export_splat(filepath=str(tmp_path / "out"), format=extension)
    ops.import_splat(filepath=str(tmp_path / f"out{extension}"))
    back = exported(tmp_path, "back.ply", axes="z_up")
    assert np.abs(np.sort(back.means, axis=0) - np.sort(splats.means, axis=0)).max() < 0.02


@pytest.mark.parametrize("applied", [False, True])
def test_a_transform_is_baked_in_whether_or_not_it_was_applied(tmp_path, applied):
    holder = imported(tmp_path, splats := random_splats())
    holder.matrix_world = TURNED
    if applied:
        bpy.ops.object.transform_apply()
        bpy.context.view_layer.update()
        part("handlers").tick()
        assert_same(part("scene.splats").read(holder.data, "radiance"), transformed(splats, np.array(TURNED)))
    assert_same(exported(tmp_path, axes="z_up"), transformed(splats, np.array(TURNED)))


def test_deleting_duplicating_and_reducing(tmp_path):
    holder = imported(tmp_path, splats := random_splats())
    delete_points(holder, np.arange(500) < 100)
    bpy.ops.object.duplicate()
    twin = bpy.context.active_object
    twin.location.x = 10
    select(holder, twin)
    expected = merged([splats[100:], transformed(splats[100:], np.array(Matrix.Translation((10, 0, 0))))])
    assert_same(exported(tmp_path, axes="z_up"), expected)
    few = exported(tmp_path, degree=1, count=50)
    assert (len(few), few.degree) == (50, 1)


@pytest.mark.parametrize(("shape", "order"), [("BOX", np.inf), ("SPHERE", 2)])
def test_a_crop_can_be_moved_afterwards(tmp_path, shape, order):
    imported(tmp_path, splats := random_splats())
    ops.crop(shape=shape)
    crop = bpy.context.active_object
    crop.location, crop.scale = (1, 0, 0), (1, 2, 1)
    inside = np.linalg.norm((splats.means - (1, 0, 0)) / (1, 2, 1), order, axis=1) <= 1
    assert_same(exported(tmp_path, axes="z_up"), splats[inside])


def test_floaters_are_hidden_or_shown_alone(tmp_path):
    splats = random_splats()
    splats.means[0], splats.log_scales[1], splats.logit_opacities[2] = 100, 4, -6
    holder = imported(tmp_path, splats)
    ops.floaters()
    assert_same(exported(tmp_path, axes="z_up"), splats[3:])
    part("scene.nodes").set_input(holder.modifiers["DualSplat Floaters"], "Show Floaters", True)
    assert_same(exported(tmp_path, axes="z_up"), splats[:3])


def test_the_sky_is_a_part_of_its_own(opened, tmp_path):
    whole = exported(tmp_path)
    part("scene.nodes").set_input(opened.splat.modifiers["DualSplat Sky"], "Hide Sky", True)
    grounded = exported(tmp_path)
    assert 0.8 * len(whole) < len(grounded) < len(whole)
    assert np.abs(grounded.means).max() < 0.9 * np.abs(whole.means).max()


def test_level_scale_and_proxy(opened, tmp_path):
    """The demo's capture is in metres, with its ground at Z = 0."""
    composing, root = part("scene.composing"), opened.root
    root.rotation_euler, root.location = (0.2, -0.15, 0), (0, 0, 3)
    bpy.context.view_layer.update()
    ops.level()
    bpy.context.view_layer.update()
    assert root.matrix_world.col[2].z > 0.999
    assert abs(root.location.z) < 0.1

    world, down = composing.in_world(opened.splat, bpy.context), Vector((0, 0, -1))
    ring = [
        root.matrix_world @ Vector((2.3 * np.cos(turn), 2.3 * np.sin(turn), 1.5)) for turn in np.arange(0, 6.2, 0.2)
    ]
    picked = [composing.surface_point(world, above, down) for above in ring]
    assert sum(point is not None and abs(point.z) < 0.2 for point in picked) > len(ring) / 3
    ops.proxy(resolution=64)
    proxy = bpy.context.active_object
    hits = [proxy.ray_cast(above, down) for above in ring]
    assert sum(hit and abs(point.z) < 0.2 for hit, point, *_ in hits) > 0.8 * len(ring)

    ops.rescale(first=(0, 0, 0), second=(0, 2, 0), distance=5)
    assert root.scale[:] == pytest.approx((2.5,) * 3)


def test_cameras_are_exported_in_the_splats_frame(opened, tmp_path):
    opened.root.scale, opened.splat.rotation_euler.z = (3, 3, 3), 1
    ops.export_cameras(directory=str(tmp_path / "model"), axes="y_up")
    run = part("scene.places").run_of(opened)
    theirs, ours = colmap.read_model(tmp_path / "model")[0][0], read_capture(run.source(run.read())).cameras[0]
    pixels, depths = ours.project(read_ply(run.splat).means)
    assert np.allclose(
        theirs.project(exported(tmp_path, axes="y_up").means)[0][depths > 1], pixels[depths > 1], atol=0.1
    )
    with pytest.raises(RuntimeError, match="mirror"):
        ops.export_cameras(directory=str(tmp_path / "other"), axes="unity")


def test_a_refit_changes_what_is_drawn_and_not_what_is_exported(tmp_path):
    holder = imported(tmp_path, splats := random_splats(60))
    ops.refit()
    assert pump() == []
    assert np.abs(part("scene.splats").read(holder.data, "radiance").opacities - splats.opacities).mean() > 0.01
    assert_same(exported(tmp_path, axes="z_up"), splats)
