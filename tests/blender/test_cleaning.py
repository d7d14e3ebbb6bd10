import os
import subprocess
import sys
from pathlib import Path

import bpy
import numpy as np
import pytest
from PIL import Image

from conftest import BACKEND, DEMO, assert_same, capture, exported, ops, part, pump
from dualsplat_shared import marks, pictures
from dualsplat_shared.edits import Edits
from dualsplat_shared.splats import read_ply


def quick(project, plain=True, steps=60):
    ops.import_capture(filepath=str(project / "courtyard"))
    stored = capture()
    stored.preset, stored.side, stored.steps, stored.splats, stored.plain = "draft", 96, steps, 9000, plain
    return stored


def run():
    return part("scene.places").run_of(capture())


def training():
    return any("dualsplat_preview" in holder for holder in bpy.data.objects)


def server():
    return next(iter(part("backend.process")._open.values())).server


def test_import_clean_and_export_then_move_the_project(project, tmp_path):
    stored, live = quick(project, plain=False, steps=400), part("scene.viewing").live_masks
    for photo in stored.photos[10:]:
        photo.use = False
    ops.clean()
    pump(lambda: any(len(masks) == 10 for masks in live.values()))
    assert not stored.splat
    assert sum(photo.masked > 0.01 for photo in stored.photos) >= 5
    assert pump() == []

    splat, made = stored.splat, read_ply(run().splat)
    assert (splat.type, splat.parent) == ("POINTCLOUD", stored.root)
    assert splat.data.type == "GAUSSIAN_SPLAT" if bpy.app.version >= (5, 3) else "DualSplat Display" in splat.modifiers
    assert len(list(run().masks.iterdir())) == 10
    assert_same(exported(tmp_path, axes="capture"), made, 1e-5)

    splat.name, stored.root.name, stored.id_data.name, stored.photos[2].camera.name = "a", "b", "c", "d"
    bpy.ops.wm.save_as_mainfile(filepath=str(project / "scene.blend"))
    moved = project.rename(tmp_path / "elsewhere")
    bpy.ops.wm.open_mainfile(filepath=str(moved / "scene.blend"))
    capture().chosen = 2
    back, front = bpy.context.scene.camera.data.background_images
    assert Path(back.image.filepath) == moved / "courtyard/images/0002.jpg"
    assert np.array(Image.open(front.image.filepath))[..., 3].any()
    ops.load_result()
    assert capture().splat.name == "a"
    assert_same(exported(tmp_path, axes="capture"), made, 1e-5)


def test_cancel_then_a_backend_that_dies(project):
    quick(project, steps=100_000)
    ops.clean()
    pump(training)
    ops.cancel()
    assert pump() == []
    assert not training()

    ops.clean()
    pump(lambda: capture().job)
    server().kill()
    assert "The backend stopped" in pump()[0]
    assert "Listening" in part("backend.process").log_path().read_text()


@pytest.mark.parametrize("outlive", [False, True])
def test_the_backend_ends_with_the_file_unless_the_run_may_outlive_it(project, outlive):
    quick(project, steps=1500).outlive = outlive
    ops.clean()
    pump(lambda: run().checkpoints.is_dir())
    bpy.ops.wm.save_as_mainfile(filepath=str(project / "scene.blend"))
    backend, folder = server(), run()
    bpy.ops.wm.read_homefile(use_empty=True)
    if not outlive:
        backend.wait(10)
    bpy.ops.wm.open_mainfile(filepath=str(project / "scene.blend"))
    errors = pump()
    assert folder.finished() == bool(capture().splat) == outlive
    assert errors == [] if outlive else "Press Clean to resume" in errors[0]
    assert backend.wait(10) == 0


def test_a_click_and_a_painting_are_edits_that_can_be_undone(opened, tmp_path):
    opened.chosen = 0
    before = len(opened.splat.data.points)
    ops.click(mark="REMOVE", x=0.5, y=0.62)
    assert pump() == []
    assert len(list(run().edits.glob("*.png"))) > 5

    ops.paint(mark="KEEP")
    image = part("scene.painting").canvas()["image"]
    assert bpy.context.mode == "PAINT_TEXTURE"
    assert bpy.context.tool_settings.image_paint.canvas == image
    image.pixels[: 4 * image.size[0] * 20] = (0, 1, 0, 1) * (image.size[0] * 20)  # the bottom rows
    ops.finish_painting()
    said = pictures.read_marks(run().marks("0000.jpg"), (100, 100))
    assert (said[99, 0], said[62, 50], said[0, 0]) == (marks.KEEP, marks.REMOVE, marks.NO_OPINION)

    ops.export_masks(directory=str(tmp_path / "masks"), style="nerfstudio")
    assert pictures.read_mask(tmp_path / "masks/0000.png")[238, 288]
    ops.update()
    assert pump() == []
    assert len(capture().splat.data.points) != before
    assert pictures.read_mask(run().mask("0000.jpg"))[238, 288]

    ops.undo_edit()
    assert pictures.read_marks(run().marks("0000.jpg"), (100, 100))[99, 0] == marks.NO_OPINION
    ops.undo_edit()
    assert not list(run().edits.glob("*.png"))


def test_painting_survives_saving_the_canvas_and_keeps_marks_made_meanwhile(opened):
    opened.chosen = 0
    ops.paint(mark="KEEP")
    image = part("scene.painting").canvas()["image"]
    image.pixels[: 4 * image.size[0] * 20] = (0, 1, 0, 1) * (image.size[0] * 20)  # the bottom rows
    image.save()
    with Edits(run()).step() as step:
        step.mark("0000.jpg", np.indices((384, 576))[0] < 40, marks.REMOVE)
    ops.finish_painting()
    values = pictures.read_marks(run().marks("0000.jpg"), (100, 100))
    assert values[[0, 50, 99], 0].tolist() == [marks.REMOVE, marks.NO_OPINION, marks.KEEP]


def test_a_remote_backend_and_its_code_stays_out_of_the_file(project, tmp_path):
    command, home = [BACKEND, "-m", "dualsplat"], f"--home={tmp_path / 'server'}"
    with subprocess.Popen(
        [*command, "serve", "--listen=127.0.0.1:*", "--attached", home], stdin=-1, stdout=-1
    ) as remote:
        address = remote.stdout.readline().split()[2].decode().rstrip(".")
        chosen = part("preferences").current()
        chosen.where, chosen.code = (
            "REMOTE",
            subprocess.check_output([*command, "pair", "ann", address, home], text=True),
        )
        quick(project)
        ops.clean()
        assert pump() == []
    assert len(capture().splat.data.points) == run().read().splats
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"), compress=False)
    bpy.ops.wm.save_userpref()
    files = list(tmp_path.glob("*.blend")) + list(Path(os.environ["BLENDER_USER_RESOURCES"]).rglob("*.blend"))
    assert len(files) == 2
    assert not any(chosen.code.strip().encode() in path.read_bytes() for path in files)


def test_bare_photos_are_solved_on_import(tmp_path):
    (tmp_path / "walk").mkdir()
    for photo in sorted((DEMO / "capture/images").iterdir())[:8]:
        (tmp_path / "walk" / photo.name).write_bytes(photo.read_bytes())
    ops.import_capture(filepath=str(tmp_path / "walk"))
    assert pump() == []
    assert len(capture().photos) >= 7


def test_the_check_takes_a_step_and_names_the_engine():
    ops.check()
    assert pump() == []
    assert part("preferences").current().found_engine in ("cpu", "portable", "gsplat")


def test_a_python_without_the_backend_gives_the_real_reason(project):
    part("preferences").current().existing = sys.executable
    quick(project)
    ops.clean()
    assert "No module named dualsplat" in pump()[0]
