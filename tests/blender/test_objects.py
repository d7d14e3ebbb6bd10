"""Splat objects under Blender's own operators, and across a new result."""

import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix

from conftest import assert_same, delete_points, exported, imported, ops, part, random_splats, select
from dualsplat_shared.splats import merged, transformed, with_degree

TRANSFORM = Matrix.LocRotScale((1, -2, 0.5), Euler((0.4, -1.1, 2.0)), (1.5, 1.5, 1.5))


def export_world(directory):
    return exported(directory, axes="z_up")


def join_objects(*objects):
    """Join `objects` into the first."""
    select(*objects)
    bpy.context.view_layer.update()
    bpy.ops.object.join()
    bpy.context.view_layer.update()


@pytest.mark.parametrize("is_result_active", [True, False])
@pytest.mark.parametrize(("count", "degree"), [(20, 0), (30_000, 3)])
def test_join_of_result_and_imported_splat_exports_both(opened, tmp_path, is_result_active, count, degree):
    result = export_world(tmp_path)
    obj = imported(tmp_path, splats := with_degree(random_splats(count), degree))
    obj.matrix_world = TRANSFORM
    order = slice(None, None, 1 if is_result_active else -1)
    join_objects(*[opened.splat, obj][order])
    part("handlers").tick()
    assert_same(export_world(tmp_path), merged([result, transformed(splats, np.array(TRANSFORM))][order]))
    if bpy.app.version < (5, 3):
        node_group = bpy.context.active_object.modifiers["DualSplat Display"].node_group
        assert node_group.name.endswith(str(max(degree, result.degree)))


def test_join_of_many_copies_transforms_each(tmp_path):
    splats, generator, objects, expected = random_splats(100), np.random.default_rng(0), [], []
    for _ in range(12):
        objects.append(imported(tmp_path, splats))
        matrix = Matrix.LocRotScale(generator.normal(0, 5, 3), Euler(generator.normal(0, 1, 3)), (2, 2, -2))
        objects[-1].matrix_world = matrix
        expected.append(transformed(splats, np.array(matrix)))
    join_objects(*objects)
    actual, expected = export_world(tmp_path), merged(expected)
    nearest = np.linalg.norm(expected.means[:, None] - actual.means, axis=2).argmin(1)
    assert_same(actual[nearest], expected)


def test_composition_carries_over_to_new_result(opened, tmp_path):
    old = opened.splat
    name = old.name
    ops.floaters()
    ops.crop(shape="BOX")
    crop = bpy.context.active_object
    crop.scale *= 0.8
    old.location.x = 3
    old.keyframe_insert("location")
    constraint = bpy.context.scene.objects["0000.jpg"].constraints.new("TRACK_TO")
    constraint.target = old
    expected = export_world(tmp_path)
    total_count = len(old.data.points)
    assert len(expected) < 0.9 * total_count
    delete_points(old, np.arange(total_count) < 500)
    assert len(export_world(tmp_path)) < len(expected)
    bpy.ops.object.mode_set(mode="EDIT")

    ops.load_result()

    new = opened.splat
    assert (new.name, old.name) == (name, f"{name} (edited)")
    assert (new.visible_get(), old.visible_get(), old.hide_render) == (True, False, True)
    assert len(old.data.points) == total_count - 500
    assert crop.parent == constraint.target == bpy.context.active_object == new
    assert new.animation_data.action
    assert_same(export_world(tmp_path), expected)
    bpy.context.view_layer.objects.active = old
    assert_same(export_world(tmp_path), expected)


def test_applied_transform_and_joined_splats_carry_over_to_new_result(opened, tmp_path):
    opened.splat.matrix_world = TRANSFORM
    select(opened.splat)
    bpy.ops.object.transform_apply()
    bpy.context.view_layer.update()
    part("handlers").tick()
    obj = imported(tmp_path, random_splats())
    obj.rotation_euler.x = 1
    join_objects(opened.splat, obj)
    expected = export_world(tmp_path)
    for _ in range(2):
        ops.load_result()
        assert_same(export_world(tmp_path), expected)
    assert sum(obj.name.endswith("(edited)") for obj in bpy.data.objects) == 1


def test_export_writes_no_hidden_splat(opened, tmp_path):
    obj = imported(tmp_path, splats := random_splats())
    select(opened.splat)
    opened.splat.hide_set(True)
    assert_same(export_world(tmp_path), splats)
    obj.hide_viewport = True
    with pytest.raises(RuntimeError, match="No splat is visible"):
        export_world(tmp_path)
