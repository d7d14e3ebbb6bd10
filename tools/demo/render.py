"""Render the demo capture in Cycles: photos, their true masks, shadows and depth, clean held-out views, and poses.

usage: python tools/demo/render.py OUT [--truth-only]      (needs bpy 5 and Pillow; then run triangulate.py)
"""

import math
import sys
import tempfile
from pathlib import Path

import bpy
import numpy as np
from mathutils import Matrix, Vector
from PIL import Image

from courtyard import CONE_INDEX, FIGURE_INDEX, Figure, build_place, light

WIDTH, HEIGHT, FOCAL = 576, 384, 470.0  # pixels
PHOTOS, HELD_OUT, FIGURES = 40, 6, 5
SKY_DEPTH = 65.535  # metres: the most that a 16-bit image of millimetres holds


def set_up():
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    build_place()
    light(scene)
    bpy.ops.object.camera_add()
    scene.camera = bpy.context.object
    scene.camera.data.lens = FOCAL * scene.camera.data.sensor_width / WIDTH
    scene.render.engine = "CYCLES"
    scene.render.resolution_x, scene.render.resolution_y = WIDTH, HEIGHT
    scene.cycles.max_bounces, scene.cycles.denoising_prefilter, scene.cycles.denoising_quality = 2, "FAST", "FAST"
    scene.view_settings.view_transform = "Standard"
    return scene


def truth_material():
    """Red is depth along the view axis, and green is the pass index."""
    made = bpy.data.materials.new("truth")
    nodes, link = made.node_tree.nodes, made.node_tree.links.new
    join = nodes.new("ShaderNodeCombineXYZ")
    link(nodes.new("ShaderNodeCameraData").outputs["View Z Depth"], join.inputs[0])
    link(nodes.new("ShaderNodeObjectInfo").outputs["Object Index"], join.inputs[1])
    link(join.outputs[0], nodes["Material Output"].inputs["Surface"])
    made.cycles.emission_sampling = "NONE"
    return made


def aim(camera, turn):
    """Stand `turn` of the way around the fountain. Returns the pose as COLMAP writes it."""
    angle = math.tau * turn
    radius = 5.2 + 0.4 * math.sin(3 * angle)
    eye = Vector((radius * math.cos(angle), radius * math.sin(angle), 1.75 + 0.35 * math.sin(7 * angle)))
    target = Vector((0.3 * math.sin(5 * angle), 0.3 * math.cos(4 * angle), 0.85))
    camera.matrix_world = Matrix.LocRotScale(eye, (target - eye).to_track_quat("-Z", "Y"), None)
    pose = (camera.matrix_world @ Matrix.Diagonal((1, -1, -1, 1))).inverted()
    return " ".join(f"{value:.8f}" for value in (*pose.to_quaternion(), *pose.translation))


def shoot(scene, path, override=None):
    bpy.context.view_layer.material_override = override
    scene.cycles.samples, scene.cycles.filter_width = (1, 0.01) if override else (10, 1.5)
    scene.cycles.use_denoising = override is None
    scene.render.image_settings.file_format = "OPEN_EXR" if override else "PNG"
    scene.render.filepath = str(path)
    bpy.ops.render.render(write_still=True)
    return path


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, optimize=True, **options)


def channels(exr):
    image = bpy.data.images.load(str(exr))
    planes = np.array(image.pixels).reshape(HEIGHT, WIDTH, 4)[::-1].transpose(2, 0, 1)
    bpy.data.images.remove(image)
    return planes


def sunlit(scene, path, white, figures_cast):
    """The pixels that the sun reaches directly."""
    background = scene.world.node_tree.nodes["Background"].inputs["Strength"]
    strength, background.default_value, bounces, scene.cycles.max_bounces = (
        background.default_value,
        0,
        scene.cycles.max_bounces,
        0,
    )
    for part in scene.objects:
        part.visible_shadow = figures_cast or part.pass_index != FIGURE_INDEX
    lit = channels(shoot(scene, path, white))[0] > 0.02
    background.default_value, scene.cycles.max_bounces = strength, bounces
    return lit


def save_truth(scene, exr, materials, answers, name):
    """Each mask is black on its subject: the figures, their shadows, and the traffic cone, for trying a click on."""
    truth, white = materials
    depth, index, sky, _ = channels(shoot(scene, exr, truth))
    figures, cone = ((index.round() == wanted) & (sky == 0) for wanted in (FIGURE_INDEX, CONE_INDEX))
    shadows = sunlit(scene, exr, white, figures_cast=False) & ~sunlit(scene, exr, white, figures_cast=True) & ~figures
    for folder, subject in {"truth": figures, "shadows": shadows, "cone": cone}.items():
        save(Image.fromarray(~subject), answers / folder / f"{name}.png")
    millimetres = np.where(sky > 0, SKY_DEPTH, depth)[1::3, 1::3] * 1000
    save(Image.fromarray(millimetres.round().astype(np.uint16)), answers / "depth" / f"{name}.png")


def save_poses(folder, poses):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cameras.txt").write_text(f"1 PINHOLE {WIDTH} {HEIGHT} {FOCAL} {FOCAL} {WIDTH / 2} {HEIGHT / 2}\n")
    (folder / "images.txt").write_text("".join(f"{n} {pose} 1 {name}\n\n" for n, (name, pose) in enumerate(poses, 1)))
    (folder / "points3D.txt").write_text("")


def main(out, scratch, photos):
    scene = set_up()
    figures, materials = [Figure(seed) for seed in range(FIGURES)], (truth_material(), bpy.data.materials.new("white"))
    crowded = [(f"{n:04}.jpg", n / PHOTOS, n) for n in range(PHOTOS)]
    empty = [(f"clean{n}.jpg", (n * PHOTOS // HELD_OUT + 0.5) / PHOTOS, None) for n in range(HELD_OUT)]
    for folder, shots in ((out / "capture", crowded), (out / "answers/heldout", empty)):
        poses = []
        for name, turn, moment in shots:
            poses.append((name, aim(scene.camera, turn)))
            for figure in figures:
                figure.pose(moment)
            if photos:
                save(
                    Image.open(shoot(scene, scratch / "photo.png")).convert("RGB"), folder / "images" / name, quality=88
                )
            if moment is not None:
                save_truth(scene, scratch / "truth.exr", materials, out / "answers", name)
        if photos:
            save_poses(folder / "sparse/0", poses)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary), photos="--truth-only" not in sys.argv)
