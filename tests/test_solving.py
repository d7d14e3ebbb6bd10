"""The real solver, in its own process, on small captures whose true cameras are known."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree, procrustes
from scipy.spatial.transform import Rotation

from conftest import copy_photos, hash_files, write_capture
from dualsplat.cli import inspecting
from dualsplat.poses import open_capture, verdict
from dualsplat.poses.features import Workspace
from dualsplat.poses.shots import Shot, Trust
from dualsplat_shared.capture import Lens, read_capture, warp
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Progress, Stage
from dualsplat_shared.fitting import fitted
from dualsplat_shared.generators import finish
from dualsplat_shared.inputs import find_user_masks
from test_footage import directions, write_video

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks for the solver in /proc")


def path_error(found, true):
    """The worst camera's distance from its true place, as a share of the path's radius."""
    one, other, _ = procrustes(true, [camera.centre for camera in found])
    return np.linalg.norm(one - other, axis=1).max() * len(true) ** 0.5


def noise(seed, size=(288, 192)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(48, 72, 3), dtype=np.uint8)).resize(size, 3)


def solvers(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        found += [process] * (b"dualsplat.poses.worker" in words and bytes(folder / ".staging") in words)
    return found


def test_photos_with_passers_by_are_solved_once(demo, tmp_path):
    source, folder = copy_photos(demo, demo.cameras[:10], tmp_path / "写真 1"), tmp_path / "run/poses"
    noise(0).save(source / "stray.png")
    began = time.monotonic()
    events = list(open_capture(source, folder))
    assert events[0] == Stage("poses", "Solving the cameras") and events[-1] == Progress(1000, 1000)
    assert len(events) > 2 * (time.monotonic() - began) and len({event.done for event in events[1:]}) > 3

    with pytest.raises(StopIteration) as at_once:
        next(open_capture(source, folder))
    capture = at_once.value.value
    assert capture.warnings == ("1 of 11 photos could not be placed, and were left out: stray.png.",)
    assert path_error(capture.cameras, [camera.centre for camera in demo.cameras[:10]]) < 0.03
    assert capture.cameras[0].intrinsics.fx == pytest.approx(470, rel=0.03)
    assert min(len(camera.seen) for camera in capture.cameras) > 50
    assert len(fitted(read_capture(folder)).cameras) == 10

    (source / "stray.png").unlink()
    expected_digests = hash_files(folder)
    with pytest.raises(DualSplatError, match="--overwrite"):
        next(open_capture(source, folder))
    with pytest.raises(DualSplatError, match="only 2 photos"):
        finish(open_capture(copy_photos(demo, demo.cameras[:2], tmp_path / "few"), folder, overwrite=True))
    assert hash_files(folder) == expected_digests
    other_source = copy_photos(demo, demo.cameras[20:25], tmp_path / "other")
    assert len(finish(open_capture(other_source, folder, overwrite=True)).cameras) == 5
    assert sorted(path.name for path in folder.iterdir()) == ["images", "solved-from.json", "sparse"]
    assert len(list((folder / "images").iterdir())) == 5


def test_points_are_triangulated_through_a_lens_and_far_from_the_origin(demo, tmp_path):
    bent, offset = replace(demo.cameras[0].intrinsics, lens=Lens(k1=0.1, skew=0.02)), np.array([4e6, 5e5, 0])
    cameras = [replace(camera, intrinsics=bent) for camera in demo.cameras[:5]]
    bare = replace(demo, cameras=cameras, points=demo.points[:0], colours=demo.colours[:0])
    source = write_capture(bare.with_origin(-offset), tmp_path / "source")
    for path in (source / "images").iterdir():
        Image.fromarray(warp.distort(np.array(Image.open(path)), bent)).save(path, quality=95)
    capture = finish(open_capture(source, tmp_path / "poses")).with_origin(offset)
    assert np.median(KDTree(demo.points).query(capture.points)[0]) < 0.05  # metres, to the nearest of a sparse cloud
    for found, true in zip(capture.cameras, cameras, strict=True):
        assert found.intrinsics == bent and len(found.seen) > 100
        assert found.camera_from_world == pytest.approx(true.camera_from_world, abs=1e-6)


def test_inspect_describes_a_video_and_solves_it_on_request(demo, tmp_path, capsys):
    frames = [Image.open(demo.photos / camera.name) for camera in demo.cameras[20:26]]
    path, parser = str(write_video(tmp_path / "walk.mp4", frames)), argparse.ArgumentParser()
    inspecting.register(lambda _, command: parser.set_defaults(command=command) or parser)

    def printed(*arguments):
        options = parser.parse_args(arguments)
        options.command(options)
        return capsys.readouterr().out

    assert "576x384 h264" in printed(path)
    found = json.loads(printed(path, "--json", "--solve", str(tmp_path / "solved")))
    assert [camera["name"] for camera in found["cameras"]] == [f"0000{n}.jpg" for n in range(6)]
    assert path_error(read_capture(tmp_path / "solved").cameras, [c.centre for c in demo.cameras[20:26]]) < 0.03


def test_poses_that_face_away_from_their_photos_are_refused(demo, tmp_path):
    cameras = [replace(c, camera_from_world=np.diag([1, -1, -1, 1]) @ c.camera_from_world) for c in demo.cameras[:4]]
    source = write_capture(replace(demo, cameras=cameras, points=demo.points[:0], colours=demo.colours[:0]), tmp_path)
    with pytest.raises(DualSplatError, match="Do the poses belong to these photos"):
        finish(open_capture(source, tmp_path / "poses"))


def test_panoramas_are_solved_as_one_rig(tmp_path):
    (tmp_path / "source").mkdir()
    centres = np.array([(0.1 * n - 0.2, 0.05 * (n % 2), 0.04 * n * n - 0.3) for n in range(5)])
    walls = np.hstack([np.asarray(noise(wall, (256, 256))) for wall in range(6)])
    for n, centre in enumerate(centres):  # inside a cube from -1 to 1
        rays = directions(1024) @ Rotation.from_euler("y", 0.5 * n).as_matrix()
        hits = centre + rays * ((np.sign(rays) - centre) / rays).min(2, keepdims=True)
        axis = np.abs(hits).argmax(2)[..., None]
        side, u, v = (np.take_along_axis(hits, (axis + step) % 3, 2)[..., 0] for step in range(3))
        image = warp.sample(walls, 256 * (2 * axis[..., 0] + (side > 0)) + 128 * (u + 1), 128 * (v + 1))
        Image.fromarray(image).save(tmp_path / f"source/{n}.jpg", quality=95)
    Image.fromarray(directions(200)[..., 1] < 0.5).save(tmp_path / "me.png")
    capture = finish(open_capture(tmp_path / "source", tmp_path / "poses", tmp_path / "me.png"))
    sides = ("back", "front", "left", "right", "up")  # the view down is all mask
    assert [camera.name for camera in capture.cameras] == [f"{n}.jpg.{side}.jpg" for n in range(5) for side in sides]
    assert path_error(capture.cameras, centres.repeat(5, axis=0)) < 0.02
    assert len(find_user_masks(capture, tmp_path / "me.png")) == 25
    Image.fromarray(directions(200)[..., 1] < 0.6).save(tmp_path / "me.png")
    with pytest.raises(DualSplatError, match=r"me\.png has changed"):
        find_user_masks(capture, tmp_path / "me.png")


@pytest.mark.parametrize("degrees", [0, 2.5], ids=["tripod", "pan"])
def test_a_camera_that_stays_in_place_gets_advice(demo, tmp_path, degrees):
    photo, (rows, columns), frames = np.array(Image.open(demo.photos / "0000.jpg")), np.indices((200, 280)) + 0.5, []
    for n in range(10):
        rays = np.dstack([columns - 140, rows - 100, np.full_like(rows, 470)])
        x, y, z = np.moveaxis(rays @ Rotation.from_euler("y", (n - 5) * degrees, degrees=True).as_matrix(), 2, 0)
        frames.append(Image.fromarray(warp.sample(photo, 288 + 470 * x / z, 192 + 470 * y / z)))
    with pytest.raises(DualSplatError, match=r"still\.mp4 has too little parallax\. Walk"):
        finish(open_capture(write_video(tmp_path / "still.mp4", frames), tmp_path / "poses"))


@pytest.mark.parametrize(("count", "message"), [(2, "only 2 photos"), (5, "too little overlap: 0 of its 5")])
def test_photos_that_share_nothing_get_advice(tmp_path, count, message):
    Image.new("RGB", (288, 192)).save(tmp_path / "blank.png")
    for n in range(1, count):
        noise(n).save(tmp_path / f"{n}.png")
    for _ in range(count // 2):  # the second time, the first one's output lies among the photos
        with pytest.raises(DualSplatError, match=message):
            finish(open_capture(tmp_path, tmp_path / "poses"))


def test_a_solve_that_leaves_many_photos_out_is_doubted_or_refused(demo, tmp_path):
    shots = [Shot(camera.name, camera.intrinsics, "", Trust.GUESS) for camera in demo.cameras]

    def judged(placed):
        return verdict.judge(replace(demo, cameras=demo.cameras[:placed]), shots, tmp_path, Workspace(tmp_path))

    assert len(judged(36)) == 1 and "may be wrong too" in judged(28)[1]
    with pytest.raises(DualSplatError, match="18 of its 40 photos could be placed"):
        judged(18)


def test_a_folder_that_is_not_ours_is_left_alone(demo, small):
    with pytest.raises(DualSplatError, match="Choose another folder"):
        finish(open_capture(copy_photos(demo, demo.cameras[:3], small.parent / "bare"), small))
    assert len(read_capture(small).cameras) == 4


@on_linux
def test_closing_the_generator_ends_the_solver(demo, tmp_path):
    work = open_capture(copy_photos(demo, demo.cameras, tmp_path / "source"), tmp_path / "poses")
    next(event for event in work if isinstance(event, Progress) and event.done)
    assert solvers(tmp_path / "poses")
    work.close()
    assert not solvers(tmp_path / "poses")


@on_linux
def test_the_solver_ends_with_its_parent(demo, tmp_path):
    script = """
import os, pathlib, sys
from dualsplat.cli import inspecting
from dualsplat.poses import open_capture
for event in open_capture(*map(pathlib.Path, sys.argv[1:])):
    if getattr(event, "done", 0) > 150:  # inside pycolmap
        os._exit(7)"""
    source, folder = copy_photos(demo, demo.cameras, tmp_path / "source"), tmp_path / "poses"
    assert subprocess.run([sys.executable, "-c", script, source, folder]).returncode == 7
    time.sleep(1)
    assert not solvers(folder) and b"Traceback" not in (folder / ".staging/solver.log").read_bytes()


def test_a_real_video_of_a_runner_gets_the_path_that_colmap_gives(outside, tmp_path):
    capture = finish(open_capture(outside / "videos/parkour.mp4", tmp_path))
    reference = {camera.name: camera.centre for camera in read_capture(outside / "captures/parkour").cameras}
    common = [camera for camera in capture.cameras if camera.name in reference]
    assert len(capture.cameras) >= 45 and len(common) >= 15
    assert path_error(common, [reference[camera.name] for camera in common]) < 0.05
