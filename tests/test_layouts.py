"""Where models and photos lie, and what they are called."""

import json
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from dualsplat.poses.inspection import inspect
from dualsplat_shared.capture import colmap, needs_solving, read_capture
from dualsplat_shared.capture.sources import find_footage
from dualsplat_shared.errors import DualSplatError


def move(folder, old, new):
    (folder / new).parent.mkdir(parents=True, exist_ok=True)
    (folder / old).rename(folder / new)


def rename_pose(folder, old, new):
    path = folder / "sparse/0/images.txt"
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def photo_poses(folder):
    """Each pose, by the bytes of its photo."""
    capture = read_capture(folder)
    assert not capture.warnings
    return {(capture.photos / c.name).read_bytes(): c.camera_from_world.tolist() for c in capture.cameras}


@pytest.mark.parametrize("place", ["sparse", "colmap/sparse/0", "images", ".", "sparse/3"])
def test_a_model_is_found_from_anywhere(small, place):
    expected = photo_poses(small)
    for file in list((small / "sparse/0").iterdir()):
        move(small, file, f"{place}/{file.name}")
    for picked in (".", "images", "images/0001.jpg", place, f"{place}/cameras.txt", place.split("/")[0]):
        assert photo_poses(small / picked) == expected


@pytest.mark.parametrize("place", ["images_4", "Images", "input", "."])
def test_photos_are_found_in_other_folders(small, place):
    expected = photo_poses(small)
    for file in list((small / "images").iterdir()):
        move(small, file, f"{place}/{file.name}")
    assert photo_poses(small) == expected


@pytest.mark.parametrize(
    ("written", "real"),
    [
        ("0001.jpg", "0001.JPG"),
        ("0001.png", "0001.jpeg"),
        ("Day 1\\img.1.jpg", "day 1/IMG.1.jpg"),
        ("images/0001.jpg", "0001.jpg"),
        ("0001.jpg", "sorted later/0001.jpg"),
        ("ガラス.jpg", unicodedata.normalize("NFD", "ガラス.jpg")),
        ("other/0002.jpg", "other/0002.jpg"),
    ],
)
def test_a_photo_is_found_under_another_spelling(small, written, real):
    expected = photo_poses(small)
    rename_pose(small, "0001.jpg", written)
    move(small / "images", "0001.jpg", real)
    for litter in (".DS_Store", "._0001.jpg", "0000.jpg.png"):
        (small / "images" / litter).write_bytes(b"litter")
    assert photo_poses(small) == expected
    assert real in [camera.name for camera in read_capture(small).cameras]


def test_a_missing_photo_is_not_replaced_by_its_namesake(small):
    rename_pose(small, "0001.jpg", "left/0001.jpg")
    move(small / "images", "0001.jpg", "right/0001.jpg")
    skipped, unused = read_capture(small).warnings
    assert "no photo" in skipped and "left/0001.jpg" in skipped
    assert "no pose" in unused and "right/0001.jpg" in unused


def test_a_name_that_fits_two_photos_is_refused(small):
    move(small / "images", "0001.jpg", "a/0001.jpg")
    shutil.copytree(small / "images/a", small / "images/b")
    with pytest.raises(DualSplatError, match=r"could be a/0001\.jpg, b/0001\.jpg"):
        read_capture(small)


def test_a_neighbouring_capture_lends_no_photos(small):
    move(small.parent, small / "images", "neighbour/images")
    with pytest.raises(DualSplatError, match="None of the photos"):
        read_capture(small)


def test_a_wide_survey_in_map_coordinates_gets_an_origin(small):
    capture = read_capture(small)
    for camera in capture.cameras:
        camera.camera_from_world[:3, 3] *= 3000
    colmap.write_model(capture.with_origin(np.array([-4e6, 0, 0])), small / "sparse/0")
    assert read_capture(small).origin[0] == pytest.approx(4e6, rel=0.01)


def test_footage_is_told_from_a_capture_with_poses(small):
    for name in ("walk.MOV", "0000.mov", "run/run.json", "run/a.jpg", "masks/0000.png", "._walk.MOV", "0000.xmp"):
        (small / "images" / name).parent.mkdir(exist_ok=True)
        (small / "images" / name).touch()
    assert not needs_solving(small) and not needs_solving(small / "images") and not needs_solving(small / "absent")
    assert needs_solving(small / "images/walk.MOV")
    shutil.rmtree(small / "sparse")
    assert needs_solving(small) and needs_solving(small / "images/0001.jpg")
    footage = find_footage(small)
    assert (footage.photos, footage.videos) == ([f"000{n}.jpg" for n in range(4)], ["walk.MOV"])
    with pytest.raises(DualSplatError, match="no camera poses"):
        read_capture(small)


def test_an_empty_folder_and_a_strange_file_are_named(tmp_path):
    (tmp_path / "notes.txt").touch()
    for picked, message in ((tmp_path, "holds no video"), (tmp_path / "notes.txt", r"notes\.txt is not a kind")):
        with pytest.raises(DualSplatError, match=message):
            read_capture(picked)


def test_inspect_gives_the_source_coordinates_and_the_photos_sizes(small):
    capture, offset = read_capture(small), np.array([4e6, 5e5, 0])
    colmap.write_model(capture.with_origin(-offset), small / "sparse/0")
    Image.new("RGB", (288, 192)).save(small / "images/0001.jpg")
    found = json.loads(json.dumps(inspect(small).to_json()))
    camera = found["cameras"][1]
    assert np.array(camera.pop("world_from_camera"))[:3, 3] - offset == pytest.approx(capture.cameras[1].centre)
    assert camera == {"name": "0001.jpg", "width": 288, "height": 192, "fx": 235, "fy": 235, "cx": 144, "cy": 96}
    assert (found["points"], found["warnings"]) == (len(capture.points), [])
    assert "4 of 4 photos have one" in str(inspect(small, small / "images/0000.jpg"))


def test_a_capture_with_poses_and_points_loads_nothing_heavy(small):
    script = """
import sys, pathlib
from dualsplat.poses import inspection, open_capture
source, folder = map(pathlib.Path, sys.argv[1:])
assert not list(open_capture(source, folder)) and not folder.exists() and inspection.inspect(source).cameras
print(*{"av", "numba", "pycolmap", "scipy", "torch"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script, small, small / "poses"]).strip() == b""


def test_posed_capture_names_skipped_files_without_absolute_paths(small):
    shutil.copytree(small / "images", small / "input")
    for name in ("input/unplaced.jpg", "images/raw.CR3", "images/extra.jpg"):
        (small / name).touch()
    (small / "images/0003.jpg").unlink()
    (small / "input/0003.jpg").unlink()
    warnings = " ".join(read_capture(small).warnings)
    assert all(name in warnings for name in ("input/unplaced.jpg", "raw.CR3", "extra.jpg", "0003.jpg"))
    assert str(small) not in warnings
