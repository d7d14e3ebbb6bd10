"""Render the demo's courtyard as a 360 camera on a pole sees it: panoramas, one mask for its bearer, and its path.

usage: python tools/demo/render_360.py OUT      (needs bpy 5 and Pillow)
then:  dualsplat clean OUT/images --masks OUT/masks -o RUN
"""

import math
import sys
import tempfile
from pathlib import Path

import bpy  # noqa: F401 - mathutils comes with it
import numpy as np
from mathutils import Matrix
from PIL import Image

from courtyard import Figure, material, solid
from render import FIGURES, save, set_up, shoot

WIDTH, HEIGHT, PANORAMAS = 1280, 640, 12
PATH_RADIUS, POLE_HEIGHT = 3.9, 2.2  # metres
BEARER_RADIUS, BEARER_BELOW = 0.3, 0.75  # metres


def main(out, scratch):
    scene = set_up()
    scene.camera.data.type, scene.camera.data.panorama_type = "PANO", "EQUIRECTANGULAR"
    scene.render.resolution_x, scene.render.resolution_y = WIDTH, HEIGHT
    figures, centres = [Figure(seed) for seed in range(FIGURES)], []
    bearer = solid("uv_sphere", material("hat", (0.5, 0.02, 0.3), (0.9, 0.7, 0.1), 12), (0, 0, 0), (BEARER_RADIUS,) * 3)
    for n in range(PANORAMAS):
        angle = math.tau * n / PANORAMAS
        x, y, z = PATH_RADIUS * math.cos(angle), PATH_RADIUS * math.sin(angle), POLE_HEIGHT + 0.2 * math.sin(3 * angle)
        level = Matrix.Rotation(angle, 4, "Z") @ Matrix.Rotation(math.pi / 2, 4, "X")
        scene.camera.matrix_world, bearer.location = Matrix.Translation((x, y, z)) @ level, (x, y, z - BEARER_BELOW)
        for figure in figures:
            figure.pose(3 * n)
        save(Image.open(shoot(scene, scratch / "photo.png")).convert("RGB"), out / "images" / f"{n:04}.jpg", quality=90)
        centres.append((x, y, z))
    np.savetxt(out / "centres.txt", centres)
    from_nadir = np.linspace(math.pi, 0, HEIGHT)[:, None].repeat(WIDTH, axis=1)
    save(Image.fromarray(from_nadir > 1.1 * math.asin(BEARER_RADIUS / BEARER_BELOW)), out / "masks/bearer.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
