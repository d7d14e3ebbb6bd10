"""Times the add-on in a real Blender, and scores its renders. Run it with that Blender's Python:

dualsplat addon -o dist
.venv-blender-5.3/bin/python benchmarks/blender.py dist/ZIP [--clean CAPTURE | --open RUN | --render RUN HELDOUT]
"""

import argparse
import importlib
import os
import shutil
import tempfile
import time
from pathlib import Path

SCRATCH = Path(tempfile.mkdtemp())
os.environ["BLENDER_USER_RESOURCES"] = str(SCRATCH)
MODULE = "bl_ext.user_default.dualsplat"

import bpy  # noqa: E402 - it reads that variable
import numpy as np  # noqa: E402


def part(name):
    return importlib.import_module(f"{MODULE}.{name}")


def timed(label, work, **options):
    start = time.perf_counter()
    work(**options)
    bpy.context.view_layer.update()
    print(f"{label:<44}{time.perf_counter() - start:7.2f} s", flush=True)


def large_inputs():
    from PIL import Image

    from dualsplat_shared.capture import Camera, Capture, Intrinsics, colmap
    from dualsplat_shared.splats import Splats, write_ply

    normal, folder, ops = np.random.default_rng(0).normal, SCRATCH / "large", bpy.ops.dualsplat
    (folder / "images").mkdir(parents=True)
    Image.new("RGB", (4000, 3000)).save(folder / "photo.jpg")
    cameras = []
    for number in range(1000):
        pose = np.eye(4)
        pose[:3, 3] = normal(size=3)
        cameras.append(Camera(f"{number:04}.jpg", Intrinsics(4000, 3000, 3000, 3000, 2000, 1500), pose))
        os.link(folder / "photo.jpg", folder / "images" / cameras[-1].name)
    points = normal(size=(100_000, 3))
    colmap.write_model(Capture(cameras, folder, points, np.zeros(points.shape, np.uint8)), folder / "sparse/0")
    timed("import 1,000 cameras and 100,000 points", ops.import_capture, filepath=str(folder))
    timed("look through one", ops.step)

    n = 1_000_000
    shapes = (n, 3), (n, 3), (n, 4), n, (n, 3, 16)
    write_ply(Splats(*(normal(-5 * (k == 1), 1, shape) for k, shape in enumerate(shapes))), folder / "in.ply")
    timed("import a million splats", ops.import_splat, filepath=str(folder / "in.ply"))
    timed("export them, turned, to PLY", ops.export_splat, filepath=str(folder / "out.ply"), axes="y_up")
    for name in ("crop", "floaters", "proxy"):
        timed(name, getattr(ops, name))


def pump(until):
    """Tick as Blender's timer does, until that holds or the jobs end. Returns the seconds, and the longest tick."""
    activities, start, longest = part("backend.activities"), time.perf_counter(), 0
    while activities.running and not until():
        tick = time.perf_counter()
        pause = part("handlers").tick()
        longest = max(longest, time.perf_counter() - tick) if activities.running else longest
        time.sleep(pause)
    assert not activities.errors, activities.errors
    return time.perf_counter() - start, longest


def operators(run):
    """Those that work on a finished run."""
    ops, ply = bpy.ops.dualsplat, str(SCRATCH / "out.ply")
    for name, given in (
        ("import_capture", {"filepath": str(run)}),
        ("load_result", {}),
        ("step", {}),
        ("paint", {}),
        ("finish_painting", {}),
        ("undo_edit", {}),
        ("export_masks", {"directory": str(SCRATCH / "masks")}),
        ("export_cameras", {"directory": str(SCRATCH / "cameras")}),
        ("level", {}),
        ("rescale", {"second": (1, 0, 0), "distance": 2}),
        ("export_splat", {"filepath": ply}),
        ("floaters", {}),
        ("proxy", {}),
        ("crop", {}),
        ("import_splat", {"filepath": ply}),
    ):
        timed(name, getattr(ops, name), **given)
    timed("refit", lambda: (ops.refit(), pump(lambda: False)))


def cleaning(capture):
    live, ops = part("scene.viewing").live_masks, bpy.ops.dualsplat
    ops.import_capture(filepath=str(capture))
    stored = part("scene.captures").active(bpy.context).dualsplat
    part("scene.places").assign(stored.run, SCRATCH / "run")
    stored.side, stored.chosen = 480, 0
    ops.clean()
    first, tick = pump(lambda: any(live.values()))
    rest, later_tick = pump(lambda: False)
    print(
        f"first mask after {first:.1f} s, of {first + rest:.1f} s; longest tick {1000 * max(tick, later_tick):.0f} ms"
    )

    marks = part("scene.places").run_of(stored).marks(stored.photos[0].name)
    part("backend.jobs").prepare(stored.id_data, stored.photos[0].name)
    pump(lambda: False)
    ops.click(x=0.5, y=0.5)
    print(f"a click answers in {pump(marks.exists)[0]:.2f} s, and spreads in {pump(lambda: False)[0]:.1f} s")
    ops.update()
    print(f"Update takes {pump(lambda: False)[0]:.1f} s")

    stored.steps = 100_000
    ops.clean()
    pump(lambda: any("dualsplat_preview" in holder for holder in bpy.data.objects))
    ops.cancel()
    print(f"Cancel takes {pump(lambda: False)[0]:.2f} s")


def rendering(run, heldout, samples):
    """PSNR against the held-out photos at 480 px, with the denoiser that Cycles has on by default."""
    from PIL import Image

    from dualsplat_shared import photos
    from dualsplat_shared.capture import read_capture

    bpy.ops.dualsplat.import_capture(filepath=str(run))
    scene, root, unseen = (
        bpy.context.scene,
        part("scene.captures").active(bpy.context).dualsplat.root,
        read_capture(heldout),
    )
    scene.render.engine, scene.render.dither_intensity, scene.view_settings.view_transform = "CYCLES", 0, "Standard"
    scene.cycles.samples = samples
    scores = []
    for camera in (camera.within(480) for camera in unseen.cameras):
        scene.camera = part("scene.cameras").make_camera(camera, unseen.photos, 1 / root.scale.x)
        scene.camera.parent = root
        scene.collection.objects.link(scene.camera)
        for name, value in part("scene.cameras").render_format(camera.intrinsics).items():
            setattr(scene.render, name, value)
        scene.render.filepath = str(SCRATCH / "render.png")
        bpy.ops.render.render(write_still=True)
        render = np.array(Image.open(scene.render.filepath).convert("RGB"), float)
        error = np.square((render - photos.read_photo(unseen.photos / camera.name, camera.intrinsics)) / 255).mean()
        scores.append(-10 * np.log10(error))
    print(f"Cycles, {samples} samples: {np.mean(scores):.2f} dB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zip", type=Path)
    parser.add_argument("--backend", type=Path, default=Path(".venv"))
    parser.add_argument("--clean", metavar="CAPTURE", type=Path)
    parser.add_argument("--open", metavar="RUN", type=Path)
    parser.add_argument("--render", metavar=("RUN", "HELDOUT"), type=Path, nargs=2)
    parser.add_argument("--samples", type=int, default=96)
    options = parser.parse_args()
    bpy.context.preferences.system.use_online_access = True
    bpy.ops.extensions.package_install_files(filepath=str(options.zip), repo="user_default", enable_on_install=True)
    bpy.ops.wm.read_homefile(use_empty=True)
    chosen = part("preferences").current()
    chosen.where, chosen.existing = "EXISTING", str(options.backend.absolute())
    try:
        if options.clean:
            cleaning(options.clean.absolute())
        elif options.open:
            operators(options.open.absolute())
        elif options.render:
            rendering(*(path.absolute() for path in options.render), options.samples)
        else:
            large_inputs()
    finally:
        bpy.ops.preferences.addon_disable(module=MODULE)
        shutil.rmtree(SCRATCH, ignore_errors=True)
