import shutil
from dataclasses import replace

import bpy
import numpy as np
import pytest
from bpy_extras.object_utils import world_to_camera_view
from mathutils import Vector
from PIL import Image

from conftest import capture, ops, part
from dualsplat_shared.capture import Intrinsics, Lens, colmap, read_capture, warp
from dualsplat_shared.rotations import to_matrix


def rewrite(folder, **changes):
    changed = replace(read_capture(folder), **changes)
    shutil.rmtree(folder / "sparse")
    colmap.write_model(changed, folder / "sparse/0")
    return changed


def background(photo, layer):
    return np.array(Image.open(photo.camera.data.background_images[layer].image.filepath))


def test_cameras_project_as_the_capture_does(project):
    """tests/test_colmap.py and test_lens.py hold `Camera.project` to pycolmap."""
    shapes = [
        Intrinsics(576, 384, 470, 470, 250, 210),
        Intrinsics(300, 700, 520, 560, 170, 310),
        Intrinsics(4000, 3000, 3300, 3100, 2100, 1400),
    ]
    cameras = [
        replace(c, intrinsics=s) for c, s in zip(read_capture(project / "courtyard").cameras, shapes, strict=False)
    ]
    source, scene = rewrite(project / "courtyard", cameras=cameras), bpy.context.scene
    ops.import_capture(filepath=str(project / "courtyard"))
    bpy.context.view_layer.update()
    stored = capture()
    for stored.chosen, camera in enumerate(cameras):
        indices = camera.locate(source.points)[0][:200]
        world = [stored.points.matrix_world @ stored.points.data.points[index].co for index in indices]
        seen = np.array([world_to_camera_view(scene, scene.camera, point)[:2] for point in world])
        pixels = (seen * (1, -1) + (0, 1)) * (camera.intrinsics.width, camera.intrinsics.height)
        assert np.abs(pixels - camera.project(source.points[indices])[0]).max() < 0.1

    scene.camera = None
    part("handlers").tick()
    assert (scene.render.resolution_x, scene.render.resolution_y, scene.render.pixel_aspect_y) == (1920, 1080, 1)


@pytest.mark.parametrize(("scale", "expected"), [(1, 1), (1e4, None), (1e-4, None)])
def test_a_capture_stands_upright_at_a_workable_size(project, scale, expected):
    level = read_capture(project / "courtyard")  # in metres, with Z up
    matrix = np.eye(4)
    matrix[:3, :3] = to_matrix(np.array([1.0, 2, -0.5, 0.7])) * scale
    poses = [np.diag([scale] * 3 + [1]) @ c.camera_from_world @ np.linalg.inv(matrix) for c in level.cameras]
    cameras = [replace(camera, camera_from_world=pose) for camera, pose in zip(level.cameras, poses, strict=True)]
    rewrite(project / "courtyard", cameras=cameras, points=level.points @ matrix[:3, :3].T)
    ops.import_capture(filepath=str(project / "courtyard/sparse/0/images.txt"))
    up = capture().root.matrix_world.to_3x3() @ Vector(matrix[:3, 2])
    assert up.normalized().z > 0.999
    assert up.length == pytest.approx(expected) if expected else 0.2 < up.length < 5


def test_photos_load_only_when_looked_through_and_without_their_lens(project):
    bent = Intrinsics(576, 384, 470, 470, 288, 192, Lens(k1=0.2))
    first, *others = read_capture(project / "courtyard").cameras
    rewrite(project / "courtyard", cameras=[replace(first, intrinsics=bent), *others])
    ops.import_capture(filepath=str(project / "courtyard"))
    assert not any(image.has_data for image in bpy.data.images)
    photo = np.array(Image.open(project / "courtyard/images/0000.jpg"))
    ops.step()
    assert np.array_equal(background(capture().photos[0], 0), warp.undistort(photo, bent))
    ops.step()
    assert bpy.context.scene.camera.data.background_images[0].image.filepath.endswith("0001.jpg")


def test_a_file_holds_several_captures(project):
    for _ in range(2):
        ops.import_capture(filepath=str(project / "courtyard"))
    first, second = part("scene.captures").every()
    assert (first.name, len(second.dualsplat.photos)) == ("courtyard", 40)
    second.dualsplat.chosen = 3
    assert part("scene.viewing").looked_through(bpy.context.scene)[0] == second


def test_bad_input_is_named_and_leaves_nothing_behind(project):
    (project / "courtyard/sparse/0/points3D.bin").write_bytes(b"\1")
    with pytest.raises(RuntimeError, match=r"points3D\.bin"):
        ops.import_capture(filepath=str(project / "courtyard"))
    assert not bpy.data.collections


def test_review_shows_masks_and_renders_in_the_chosen_order(opened):
    review = bpy.context.scene.dualsplat
    review.order, review.colour = "masked", (0, 0, 1)
    ops.step()
    photo = opened.photos[opened.chosen]
    assert photo.masked == max(other.masked for other in opened.photos)
    overlay = background(photo, 1)
    assert (overlay[..., 3] > 0).mean() == pytest.approx(photo.masked, abs=0.01)
    assert overlay[overlay[..., 3] > 0][0].tolist() == [0, 0, 255, 255]
    review.show = "RENDER"
    part("handlers").tick()
    back, front = photo.camera.data.background_images
    assert "renders" in back.image.filepath
    assert not front.show_background_image


class Layout:
    """Stands in for a panel's layout, which exists only in a window, and checks what it is asked to draw."""

    def __init__(self, drawn):
        self.drawn = drawn

    def __getattr__(self, name):
        assert name in bpy.types.UILayout.bl_rna.functions
        return lambda *arguments, **options: self._draw(name, *arguments, **options)

    def _draw(self, name, *arguments, **options):
        parameters = bpy.types.UILayout.bl_rna.functions[name].parameters
        assert set(options) <= set(parameters.keys())
        assert "icon" not in options or options["icon"] in parameters["icon"].enum_items
        if name == "prop":
            arguments[0].path_resolve(arguments[1])
        if name == "operator":
            getattr(ops, arguments[0].removeprefix("dualsplat.")).get_rna_type()
        self.drawn.append(options.get("text") or (arguments and arguments[-1]))
        return Layout(self.drawn)


def test_every_panel_draws(opened):
    ops.crop()
    ops.floaters()
    drawn = []
    for panel in part("panels").CLASSES:
        if hasattr(panel, "bl_region_type") and getattr(panel, "poll", bool)(bpy.context):
            panel.draw(type("Panel", (), {"layout": Layout(drawn)}), bpy.context)
    assert {"dualsplat.clean", "dualsplat.update", "Hide Sky", "Loneliest", "Use Standard Colours"} <= set(drawn)
    assert any("roughly" in str(text) for text in drawn)
