"""Peak memory and time on many 12-megapixel photos: the demo's, enlarged and repeated.

python benchmarks/memory.py PHOTOS [flags for `dualsplat clean`]
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from PIL import Image

from dualsplat import DEMO
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.run import RunFolder
from speed import timed

SIZE = (4242, 2828)


def enlarge(count, folder, size=SIZE):
    demo, cameras = read_capture(DEMO / "capture"), []
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        camera, name = demo.cameras[number % len(demo.cameras)], f"{number:04}.jpg"
        if number < len(demo.cameras):
            Image.open(demo.photos / camera.name).resize(size).save(folder / "images" / name, quality=92)
        else:
            os.link(folder / "images" / camera.name, folder / "images" / name)
        cameras.append(replace(camera, name=name, intrinsics=camera.intrinsics.resized(*size)))
    colmap.write_model(replace(demo, cameras=cameras), folder / "sparse/0", tracks=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        enlarge(int(sys.argv[1]), capture := Path(scratch, "capture"))
        seconds, memory = timed("-m", "dualsplat", "clean", capture, "-o", run := Path(scratch, "run"), *sys.argv[2:])
        print(f"{seconds:.0f} s, {memory:.1f} GB", RunFolder(run).read().seconds)
