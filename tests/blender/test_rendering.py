import os
import subprocess
import sys

import bpy
import numpy as np
import pytest
from PIL import Image

from conftest import capture, imported, ops, part, select
from dualsplat_shared.splats import Splats

EEVEE = "BLENDER_EEVEE_NEXT" if bpy.app.version < (5, 0) else "BLENDER_EEVEE"
FARM = """
import bpy, sys
assert not any("dualsplat" in addon.module for addon in bpy.context.preferences.addons)
bpy.ops.wm.open_mainfile(filepath=sys.argv[1])
bpy.ops.render.render(animation=True)
"""


def set_up(folder, engine="CYCLES", size=(64, 64), samples=64):
    scene = bpy.context.scene
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = engine, samples, False
    scene.render.resolution_x, scene.render.resolution_y = size
    scene.render.filepath, scene.view_settings.view_transform = str(folder / "render"), "Standard"
    scene.eevee.taa_render_samples = 8
    return scene


def picture(path):
    return np.array(Image.open(path).convert("RGB")) / 255


def render(folder, **options):
    set_up(folder, **options)
    bpy.ops.render.render(write_still=True)
    return picture(folder / "render.png")


def blobs(means, scales, logit, colour):
    each = np.ones((len(means), 1))
    return Splats(means, np.log(scales) * each, (1.0, 0, 0, 0) * each, logit * each[:, 0], (colour * each)[:, :, None])


def look_down_from(height):
    bpy.ops.object.camera_add(location=(0, 0, height))
    bpy.context.scene.camera = bpy.context.active_object
    return bpy.context.active_object


def test_cycles_shows_what_the_backend_rendered(opened, tmp_path):
    opened.chosen = 0
    bpy.context.scene.render.resolution_percentage = 100
    expected = np.array(Image.open(part("scene.places").run_of(opened).render("0000.jpg")).resize((96, 64))) / 255
    assert np.abs(render(tmp_path, size=(96, 64), samples=8) - expected).mean() < 0.06


@pytest.mark.parametrize("engine", ["CYCLES", EEVEE])
def test_a_farm_without_the_add_on_renders_a_camera_that_passes_behind_a_mesh(tmp_path, engine):
    means = np.outer(np.arange(8), (0.002, 0.002, 0.01))  # EEVEE draws nothing if their bounds are flat
    imported(tmp_path, blobs(means, (0.22,) * 3, 0, (-2, 1.77, -2)))
    bpy.ops.mesh.primitive_plane_add(size=2, location=(1, 0, -1))
    material, tree = part("scene.nodes").material("Red")
    tree.add("ShaderNodeOutputMaterial", tree.add("ShaderNodeEmission", (1, 0, 0, 1))[0])
    bpy.context.active_object.data.materials.append(material)
    camera, scene = look_down_from(4), set_up(tmp_path, engine)
    for scene.frame_end, camera.location.z, camera.rotation_euler.x in ((1, 4, 0), (2, -4, np.pi)):
        for path in ("location", "rotation_euler"):
            camera.keyframe_insert(path, frame=scene.frame_end)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bare = os.environ | {"BLENDER_USER_RESOURCES": str(tmp_path)}
    subprocess.run([sys.executable, "-c", FARM, tmp_path / "shot.blend"], env=bare, check=True)

    front, behind = (picture(tmp_path / f"render{frame:04}.png")[32] for frame in (1, 2))
    assert (front[34].argmax(), front[52].argmax()) == (1, 0)
    assert 0.1 < front[21:23, 1].mean() < 0.8  # it fades out
    assert (behind[34].argmax(), behind[29].argmax()) == (0, 1)


def get_render_size(scene):
    return scene.render.resolution_x, scene.render.resolution_y


def test_cameras_bound_to_markers_leave_render_size_unchanged(project, tmp_path):
    ops.import_capture(filepath=str(project / "courtyard"))
    scene = set_up(tmp_path, size=(32, 10), samples=1)
    for frame in (1, 2):
        scene.timeline_markers.new(str(frame), frame=frame).camera = capture().photos[frame].camera
    for frame in (2, 1):
        scene.frame_set(frame)
        part("handlers").tick()
        assert scene.camera == capture().photos[frame].camera
        assert get_render_size(scene) == (32, 10)
    assert scene.camera.data.background_images[0].frame_method == "CROP"

    capture().chosen = 1
    assert get_render_size(scene) == (576, 384)
    scene.frame_end = 2
    bpy.ops.render.render(animation=True)
    assert [Image.open(path).size for path in sorted(tmp_path.glob("render*.png"))] == [(32, 10)] * 2


def test_render_during_review_has_user_size_even_if_timer_fires(project, tmp_path):
    ops.import_capture(filepath=str(project / "courtyard"))
    scene, sizes = set_up(tmp_path, size=(32, 10), samples=1), []

    def fire_timer(*_):
        part("handlers").tick()
        sizes.append(get_render_size(scene))

    capture().chosen = 1
    bpy.app.handlers.render_pre.append(fire_timer)
    bpy.ops.render.render(write_still=True)
    bpy.app.handlers.render_pre.remove(fire_timer)
    assert sizes == [Image.open(tmp_path / "render.png").size] == [(32, 10)]
    part("handlers").tick()
    assert get_render_size(scene) == (576, 384)


def test_file_saved_during_review_has_user_size_in_every_scene(project, tmp_path):
    ops.import_capture(filepath=str(project / "courtyard"))
    scene = set_up(tmp_path, size=(32, 10))
    capture().chosen = 1
    scene.render.resolution_y = 20  # a change during the review is the user's too
    part("handlers").tick()
    with bpy.context.temp_override(scene=bpy.data.scenes.new("Other")):
        bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"), copy=True)
    with bpy.data.libraries.load(str(tmp_path / "shot.blend")) as (_, loaded):  # which calls no handler
        loaded.scenes = [scene.name]
    assert get_render_size(loaded.scenes[0]) == (32, 20)


def test_the_proxy_is_clear_but_for_an_objects_shadows(tmp_path):
    floor = np.random.default_rng(0).uniform(-1, 1, (4000, 3)) * (3, 3, 0.001)
    holder = imported(tmp_path, blobs(floor, (0.1, 0.1, 0.002), 3, (1, 1, 1)))
    bpy.ops.mesh.primitive_cube_add(size=0.6, location=(0, 0, 0.35))
    bpy.ops.object.light_add(type="SUN")
    sun = bpy.context.active_object
    look_down_from(5)
    without = render(tmp_path, size=(36, 36), samples=16)[18, :, 0]
    select(holder)
    ops.proxy(resolution=48)
    sun.rotation_euler.y = -1.1  # from the left
    light = render(tmp_path, size=(36, 36), samples=16)[18, :, 0] / np.maximum(without, 0.01)
    assert light[:4].mean() == pytest.approx(1, abs=0.04)
    assert light[13] < 0.95
    assert (light[28:30].mean() < 0.7) == part("scene.proxy").CASTS_RAYS
