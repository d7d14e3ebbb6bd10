import shutil
import struct
from dataclasses import replace

import numpy as np
import pycolmap
import pytest

from conftest import write_capture
from dualsplat import DEMO
from dualsplat_shared.capture import Lens, colmap, read_capture
from dualsplat_shared.errors import DualSplatError

FILES = ("cameras", "images", "points3D")


def assert_as_colmap_reads(folder):
    theirs, (cameras, points, colours) = pycolmap.Reconstruction(folder), colmap.read_model(folder)
    ids = np.array(sorted(theirs.points3D))
    assert np.allclose(points, [theirs.points3D[i].xyz for i in ids])
    assert np.array_equal(colours, [theirs.points3D[i].color for i in ids])
    images = {image.name.replace("\\", "/"): image for image in theirs.images.values()}
    assert [camera.name for camera in cameras] == sorted(images)
    for camera in cameras:
        image, inner = images[camera.name], camera.intrinsics
        assert np.allclose(camera.camera_from_world[:3], image.cam_from_world().matrix(), atol=1e-5)
        assert np.allclose(image.camera.calibration_matrix()[:2], [[inner.fx, 0, inner.cx], [0, inner.fy, inner.cy]])
        assert set(ids[camera.seen]) == {keypoint.point3D_id for keypoint in image.get_observation_points2D()}


def summary(capture):
    cameras = [(c.name, c.intrinsics, c.camera_from_world.round(6).tolist()) for c in capture.cameras]
    return cameras, capture.points.tolist()


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.fixture
def binary(small):
    model = pycolmap.Reconstruction(small / "sparse/0")
    shutil.rmtree(small / "sparse/0")
    model.write_binary(small / "sparse")
    return small


def test_binary_and_text_read_as_colmap_reads_them(tmp_path):
    assert_as_colmap_reads(DEMO / "capture/sparse/0")
    pycolmap.Reconstruction(DEMO / "capture/sparse/0").write_text(tmp_path)
    assert_as_colmap_reads(tmp_path)


def test_rigs_read_as_colmap_reads_them(tmp_path):
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_cameras_per_rig=3, num_frames_per_rig=2)
    pycolmap.synthesize_dataset(options).write_binary(tmp_path)
    assert_as_colmap_reads(tmp_path)


def test_written_tracks_are_whole_to_colmap(demo, tmp_path):
    colmap.write_model(demo, tmp_path, tracks=True)
    assert_as_colmap_reads(tmp_path)
    theirs = pycolmap.Reconstruction(tmp_path)
    theirs.update_point_3d_errors()
    assert theirs.compute_num_observations() == sum(len(camera.seen) for camera in demo.cameras)
    assert theirs.compute_mean_reprojection_error() < 0.01


@pytest.mark.parametrize("tracks", [False, True])
def test_names_with_whitespace_are_complete_in_colmap(demo, tmp_path, tracks):
    intrinsics = replace(demo.cameras[0].intrinsics, lens=Lens(k1=0.01, skew=0.002))
    cameras = [replace(camera, name=f"day 1/IMG {camera.name}", intrinsics=intrinsics) for camera in demo.cameras]
    colmap.write_model(replace(demo, cameras=cameras), tmp_path, tracks)
    model = pycolmap.Reconstruction(tmp_path)
    assert sorted(image.name for image in model.images.values()) == [camera.name for camera in cameras]
    assert model.compute_num_observations() == tracks * sum(len(camera.seen) for camera in cameras)
    actual, points, colors = colmap.read_model(tmp_path)
    assert actual[3].intrinsics == intrinsics
    assert np.allclose(actual[3].camera_from_world, cameras[3].camera_from_world)
    assert np.array_equal(points, demo.points) and np.array_equal(colors, demo.colours)

    colmap.write_model(demo, tmp_path)
    assert colmap.read_model(tmp_path)[0][0].name == "0000.jpg"


def test_written_model_carries_its_origin(demo, tmp_path):
    colmap.write_model(replace(demo, origin=np.array([500_000.0, 5_400_000, 300])), tmp_path)
    assert (tmp_path / "origin.json").read_text() == '{"origin": [500000.0, 5400000.0, 300.0]}\n'
    colmap.write_model(demo, tmp_path)
    assert not (tmp_path / "origin.json").exists()


@pytest.mark.parametrize(
    "model", ["captures/parkour/sparse/0", "formats/colmap-text-per-image", "formats/colmap-text-subfolders"]
)
def test_real_models(outside, model):
    assert_as_colmap_reads(outside / model)


def test_the_largest_model_is_used_and_that_is_said(outside):
    capture = read_capture(outside / "captures/balloon")
    assert len(capture.cameras) == 65
    assert "sparse/0 places 6" in capture.warnings[0]


@pytest.mark.parametrize("lens", [Lens(), Lens(k1=0.1, p2=0.01), Lens(k3=0.1), Lens(k1=0.1, fisheye=True)])
def test_a_written_model_keeps_its_lens(small, lens):
    capture = read_capture(small)
    capture = replace(
        capture, cameras=[replace(c, intrinsics=replace(c.intrinsics, lens=lens)) for c in capture.cameras]
    )
    colmap.write_model(capture, small / "sparse/0")
    assert summary(read_capture(small)) == summary(capture)
    assert_as_colmap_reads(small / "sparse/0")


@pytest.mark.parametrize("picked", ["sparse", "sparse/0", "sparse/0/images.txt", "images", "images/0000.jpg"])
def test_any_part_of_a_capture_can_be_picked(small, picked):
    assert summary(read_capture(small / picked)) == summary(read_capture(small))


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"# a comment\n\n" + data.replace(b"\n", b" \n\n"),
        lambda data: data.replace(b"\n\n", b"\n").rstrip(),
        lambda data: data.replace(b" ", b"\t"),
    ],
    ids=["crlf", "bom", "blank lines", "no blank lines", "tabs"],
)
def test_text_as_people_save_it(small, change):
    expected = summary(read_capture(small))
    for name in FILES:
        edit(small / f"sparse/0/{name}.txt", change)
    assert summary(read_capture(small)) == expected


def test_names_with_folders_spaces_and_japanese(small):
    (small / "images/day 1").mkdir()
    (small / "images/0001.jpg").rename(small / "images/day 1/写真 2.jpg")
    edit(small / "sparse/0/images.txt", lambda data: data.replace(b"0001.jpg", "day 1\\写真 2.jpg".encode()))
    assert read_capture(small).cameras[-1].name == "day 1/写真 2.jpg"


def test_poses_with_no_photo_are_skipped_and_counted(small):
    (small / "images/0002.jpg").unlink()
    capture = read_capture(small)
    assert len(capture.cameras) == 3
    assert "1 of 4" in capture.warnings[0]


def test_a_georeferenced_capture_keeps_its_origin_apart(small, tmp_path):
    near, offset = read_capture(small), np.array([4e6, -5e5, 300])
    far = read_capture(write_capture(near.with_origin(-offset), tmp_path / "far"))
    assert not near.origin.any()
    assert np.abs(far.points).max() < 1000
    assert np.abs(far.points + far.origin - offset - near.points).max() < 1e-6
    assert np.abs(far.cameras[1].centre + far.origin - offset - near.cameras[1].centre).max() < 1e-6


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("images", b"0001.jpg", b"../0001.jpg", "not inside the photo folder"),
        ("images", b"0001.jpg", b"/0001.jpg", "not inside the photo folder"),
        ("images", b"0001.jpg", b"0002.jpg", "two poses"),
        ("images", b" 1 0001.jpg", b" 7 0001.jpg", "lacks camera 7"),
        ("images", b" 1 0003.jpg", b"", "line 7 is cut short"),
        ("images", b"0001.jpg", b"caf\xe9.jpg", "not UTF-8"),
        ("cameras", b"PINHOLE", b"FOV", "FOV cannot be undone"),
        ("cameras", b"470.0 470.0", b"470.0 nan", "impossible"),
        ("cameras", b"576", b"5760000", "a side must be"),
    ],
)
def test_a_bad_text_model_names_its_cause(small, file, old, new, message):
    edit(small / f"sparse/0/{file}.txt", lambda data: data.replace(old, new))
    with pytest.raises(DualSplatError, match=message):
        read_capture(small)


def test_text_cut_inside_a_track_is_noticed(small):
    edit(small / "sparse/0/points3D.txt", lambda data: b"# Number of points: 9999\n" + data.rstrip() + b" 1 2 3")
    with pytest.raises(DualSplatError, match=r"points3D\.txt.*of its 9999"):
        read_capture(small)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("claim", "message"), [(99_999, "ends too early"), (2**62, "but the limit is")])
def test_a_header_that_claims_too_much_is_refused(binary, name, claim, message):
    edit(binary / f"sparse/{name}.bin", lambda data: struct.pack("<Q", claim) + data[8:])
    with pytest.raises(DualSplatError, match=rf"{name}\.bin.*{message}"):
        read_capture(binary)


@pytest.mark.parametrize("name", FILES)
def test_a_binary_file_that_ends_early_is_named(binary, name):
    edit(binary / f"sparse/{name}.bin", lambda data: data[:-3])
    with pytest.raises(DualSplatError, match=rf"{name}\.bin.*ends too early"):
        read_capture(binary)


@pytest.mark.parametrize("name", FILES)
def test_damaged_bytes_give_a_capture_or_a_message(binary, name):
    path, random, refused = binary / f"sparse/{name}.bin", np.random.default_rng(0), 0
    original = np.fromfile(path, np.uint8)
    for _ in range(60):
        damaged = original.copy()
        damaged[random.integers(min(len(original), 400), size=3)] = random.integers(256, size=3)
        damaged.tofile(path)
        try:
            assert np.isfinite(read_capture(binary).points).all()
        except DualSplatError:
            refused += 1
    assert refused
