"""A run identifies its inputs by content, and finds them relative to itself."""

import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import dualsplat
from conftest import PLAIN, QUICK, copy_photos, hash_files, write_capture
from dualsplat import DualSplatError
from dualsplat.cli import main
from dualsplat.pipeline import Pipeline
from dualsplat_shared import digests, marks, pictures
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.edits import Edits
from dualsplat_shared.events import Stage
from dualsplat_shared.files import move_path, stamp
from dualsplat_shared.run import RunFolder
from dualsplat_shared.tasks import Update
from test_format_1 import FIXTURES

OVERWRITE = replace(PLAIN, overwrite=True)
TOP_ROWS = np.indices((384, 576))[0] < 96


@pytest.fixture
def run(small, tmp_path):
    """A finished run with marks on 0001.jpg."""
    dualsplat.clean(small, tmp_path / "run", PLAIN)
    with Edits(RunFolder(tmp_path / "run")).step() as step:
        step.mark("0001.jpg", TOP_ROWS, marks.REMOVE)
    return RunFolder(tmp_path / "run")


def transform_cameras(directory, transform):
    capture = read_capture(directory)
    colmap.write_model(replace(capture, cameras=list(map(transform, capture.cameras))), directory / "sparse/0")


def test_copied_project_reuses_its_solve_and_masks(demo, tmp_path):
    project = tmp_path / "project"
    copy_photos(demo, demo.cameras[20:25], project / "photos")
    pictures.write_mask(project / "own/0020.png", TOP_ROWS)
    dualsplat.clean(project / "photos", project / "run", replace(PLAIN, masks=str(project / "own")))
    copy = shutil.copytree(project, tmp_path / "copy", copy_function=shutil.copyfile)
    pictures.write_mask(project / "own/0020.png", ~TOP_ROWS)
    run = RunFolder(copy / "run")
    expected_digests = hash_files(run.poses)

    assert dualsplat.update(run.root).masked == pytest.approx(0.25 / 5)
    dualsplat.clean(copy / "photos", run.root, replace(OVERWRITE, masks=str(copy / "own")))
    assert "poses" not in run.read().seconds
    assert run.splat.read_bytes() == (project / "run/splat.ply").read_bytes()

    # The add-on updates from the footage. Other masks must not lead to a solve in a new frame.
    list(Pipeline(copy / "photos", run.root).do(Update(PLAIN)))
    assert "poses" not in run.read().seconds
    shutil.copy(demo.photos / "0025.jpg", copy / "photos")
    with pytest.raises(DualSplatError, match=r"differs from the footage .* in 0025\.jpg"):
        list(Pipeline(copy / "photos", run.root).do(Update(PLAIN)))

    def interrupt_training(event):
        if event == Stage("training", "Training"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dualsplat.clean(copy / "photos", run.root, OVERWRITE, interrupt_training)
    assert hash_files(run.poses) == expected_digests

    def move_or_interrupt(source, target):
        if target == run.poses / "sparse":
            raise KeyboardInterrupt
        move_path(source, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dualsplat_shared.solution.move_path", move_or_interrupt)
        dualsplat.clean(copy / "photos", run.root, OVERWRITE)
    assert "poses" not in run.staging.read().seconds
    assert dualsplat.update(run.root).splats
    assert len(read_capture(run.poses).cameras) == len(run.read().masked) == 6


def test_format_1_masks_are_found_after_a_move(small, tmp_path):
    pictures.write_mask(tmp_path / "own/0000.png", TOP_ROWS)
    settings = {"masks": "/old/project/own"}
    values = {"format": 1, "settings": settings, "capture": ["../capture", "/old/project/capture"]}
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text(json.dumps(values))
    run = RunFolder(tmp_path / "run")
    assert run.resolve_settings(run.read()).masks == str(tmp_path / "own")


def test_format_1_marks_apply_to_a_new_solve_but_not_to_another_capture(demo, tmp_path):
    project = shutil.copytree(FIXTURES, tmp_path / "project")
    names = [camera.name for camera in read_capture(project / "courtyard").cameras]
    other_cameras = [replace(camera, name=name) for camera, name in zip(demo.cameras[20:], names, strict=False)]
    other_capture = write_capture(replace(demo, cameras=other_cameras), tmp_path / "other")
    for camera, name in zip(demo.cameras[20:], names, strict=False):
        shutil.copy(demo.photos / camera.name, other_capture / "images" / name)
    with pytest.raises(DualSplatError, match="The marks in"):
        dualsplat.clean(other_capture, project / "run", OVERWRITE)
    transform_cameras(project / "courtyard", lambda camera: camera.shifted(np.array([0.05, 0, 0])))
    assert dualsplat.clean(project / "courtyard", project / "run", OVERWRITE).masked > 0


def test_format_1_solve_and_splat_are_reused_after_a_copy(tmp_path):
    run = RunFolder(shutil.copytree(FIXTURES / "solved-run", tmp_path / "run"))
    original_splat = run.splat.read_bytes()
    with Edits(run).step() as step:
        step.mark("0000.jpg", TOP_ROWS, marks.REMOVE)
    dualsplat.update(run.root)
    assert run.splat.read_bytes() != original_splat
    Edits(run).undo()
    dualsplat.update(run.root)
    assert run.splat.read_bytes() == original_splat
    dualsplat.clean(shutil.copytree(run.poses / "images", tmp_path / "photos"), run.root, OVERWRITE)
    assert "poses" not in run.read().seconds


def test_format_1_solve_of_a_video_is_reused_after_a_move(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = RunFolder(shutil.copytree(FIXTURES / "solved-run", Path("run")))
    run.record.write_text(json.dumps(json.loads(run.record.read_bytes()) | {"capture": ["poses", "/old/run/poses"]}))
    Path("walk.mp4").write_bytes(b"never decoded")
    signatures = [(os.path.abspath("/old/walk.mp4"), stamp(Path("walk.mp4")))]  # noqa: PTH100
    key = hashlib.sha256(repr(("0.1.0", (signatures,))).encode()).hexdigest()[:16]
    (run.poses / "solved-from.json").write_text(json.dumps({"key": key, "warnings": []}))
    assert dualsplat.clean("walk.mp4", "run", OVERWRITE).splats
    assert dualsplat.clean(shutil.copyfile("walk.mp4", "renamed.mp4"), "run", OVERWRITE).splats


@pytest.mark.parametrize(
    "transform",
    [
        lambda camera: camera.shifted(np.array([0.01, 0, 0])),
        lambda camera: replace(camera, camera_from_world=np.diag([-1, -1, 1, 1]) @ camera.camera_from_world),
        lambda camera: replace(camera, intrinsics=replace(camera.intrinsics, fx=camera.intrinsics.fx * 1.01)),
    ],
    ids=["translation", "rotation", "focal-length"],
)
def test_update_and_click_refuse_other_cameras(run, small, transform):
    transform_cameras(small, transform)
    expected_digests = hash_files(run.root)
    for command in (lambda: dualsplat.update(run.root), lambda: dualsplat.click(run.root, "0000.jpg", 0.5, 0.5)):
        with pytest.raises(DualSplatError, match=r"other cameras for 0000\.jpg"):
            command()
    assert hash_files(run.root) == expected_digests


def test_another_photo_under_the_same_name_is_refused(run, small, demo):
    shutil.copy(demo.photos / "0004.jpg", small / "images/0001.jpg")
    expected_digests = hash_files(run.root)
    for command in (
        lambda: dualsplat.update(run.root),
        lambda: dualsplat.click(run.root, "0000.jpg", 0.5, 0.5),
        lambda: dualsplat.clean(small, run.root, OVERWRITE),
    ):
        with pytest.raises(DualSplatError, match=r"other images than the present 0001\.jpg"):
            command()
    assert hash_files(run.root) == expected_digests
    dualsplat.clean(small, run.root, replace(OVERWRITE, leave_out=("0001.jpg",)))
    with pytest.raises(DualSplatError, match="The marks in"):
        dualsplat.clean(small, run.root, OVERWRITE)
    run.marks("0001.jpg").unlink()
    assert dualsplat.clean(small, run.root, OVERWRITE).masked == 0


def test_marks_follow_a_photo_that_is_saved_again_graded_or_renamed(run, small):
    path = small / "images/0001.jpg"
    transform_cameras(small, lambda camera: replace(camera, camera_from_world=camera.camera_from_world.round(6)))
    Image.open(path).save(path, quality=70)
    assert dualsplat.update(run.root).masked == pytest.approx(0.25 / 4)
    ImageEnhance.Brightness(Image.open(path)).enhance(0.7).save(path)
    assert dualsplat.clean(small, run.root, OVERWRITE).masked == pytest.approx(0.25 / 4)
    transform_cameras(small, lambda camera: replace(camera, name=camera.name.replace("0001", "renamed")))
    path.rename(small / "images/renamed.jpg")
    dualsplat.clean(small, run.root, OVERWRITE)
    assert np.array_equal(pictures.read_mask(run.mask("renamed.jpg")), TOP_ROWS)


def test_photo_left_out_of_an_update_can_return_in_the_next(run, small):
    list(Pipeline(small, run.root).do(Update(replace(PLAIN, leave_out=("0001.jpg",)))))
    assert not run.mask("0001.jpg").exists()
    list(Pipeline(small, run.root).do(Update(PLAIN)))
    assert np.array_equal(pictures.read_mask(run.mask("0001.jpg")), TOP_ROWS)


def test_batch_skips_only_the_run_of_the_same_inputs(small, demo, tmp_path, capsys):
    def run_batch(capture, *options):
        return main(["batch", str(capture), "-o", str(tmp_path / "runs"), "--plain", *QUICK, *options])

    dualsplat.clean(small, tmp_path / "runs/capture", PLAIN)
    expected_digests = hash_files(tmp_path / "runs")
    copy = shutil.copytree(small, tmp_path / "copy/capture")
    assert run_batch(copy) == 0
    other_capture = write_capture(replace(demo, cameras=demo.cameras[4:8]), tmp_path / "other/capture")
    pictures.write_mask(tmp_path / "all.png", TOP_ROWS)
    shutil.copy(demo.photos / "0004.jpg", copy / "images/0001.jpg")
    for arguments, expected_text in (
        ((other_capture,), "other photos"),
        ((copy,), "other photos (0001.jpg)"),
        ((small, "--steps=50"), "--steps"),
        ((small, f"--masks={tmp_path / 'all.png'}"), "other masks"),
    ):
        assert run_batch(*arguments) == 1
        assert expected_text in capsys.readouterr().out
    assert hash_files(tmp_path / "runs") == expected_digests


def test_copied_run_gets_its_own_remote_workspace(tmp_path):
    workspace = RunFolder(tmp_path / "run").identity()
    assert RunFolder(shutil.copytree(tmp_path / "run", tmp_path / "copy")).identity() != workspace
    assert RunFolder((tmp_path / "run").rename(tmp_path / "moved")).identity() == workspace


def test_digest_cache_reads_a_file_again_only_if_it_changed(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a.jpg").write_bytes(b"first")
    cache = digests.DigestCache(tmp_path / "digests.json")
    first_digest = cache.get_digest(tmp_path / "project/a.jpg")
    cache.save()
    path = (tmp_path / "project").rename(tmp_path / "moved") / "a.jpg"
    cache = digests.DigestCache(tmp_path / "digests.json")
    with monkeypatch.context() as patch:
        patch.delattr(digests, "hash_file")
        assert cache.get_digest(path) == first_digest
    status = path.stat()
    path.with_name("b.jpg").write_bytes(b"other")
    path.with_name("b.jpg").replace(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cache.get_digest(path) != first_digest
