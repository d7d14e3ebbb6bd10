"""transforms.json, Metashape and Meshroom. The files are written here from each format's own conventions."""

import json
import re
import shutil
from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualsplat_shared import rotations
from dualsplat_shared.capture import Lens, colmap, read_capture, transforms
from dualsplat_shared.capture.sources import read_models
from dualsplat_shared.errors import DualSplatError


def world_from(camera):
    return np.linalg.inv(camera.camera_from_world)


def words(values):
    return [repr(float(value)) for value in np.ravel(values)]


def as_transforms(cameras):
    frames = [
        {"file_path": f"./images/{c.name}", "transform_matrix": (world_from(c) @ np.diag([1, -1, -1, 1])).tolist()}
        for c in cameras
    ]
    return json.dumps({"w": 576, "h": 384, "fl_x": 470, "fl_y": 470, "cx": 288, "cy": 192, "frames": frames}, indent=1)


def as_metashape(cameras, terms="", frame=""):
    listed = "\n".join(
        f'<camera id="{n}" sensor_id="0" label="{c.name[:-4]}"><transform>{" ".join(words(world_from(c)))}</transform>'
        "</camera>"
        for n, c in enumerate(cameras)
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
        <document version="2.0.0"><chunk label="Chunk 1"><sensors><sensor id="0" label="phone" type="frame">
        <calibration class="initial"><resolution width="576" height="384"/><f>600</f></calibration>
        <calibration class="adjusted"><resolution width="576" height="384"/><f>470</f>{terms}</calibration>
        </sensor></sensors><cameras><group label="day">{listed}</group></cameras>{frame}</chunk></document>"""


def as_meshroom(cameras):
    lens = {"intrinsicId": "9", "type": "radial3", "width": "576", "height": "384", "sensorWidth": "57.6"}
    lens |= {"focalLength": "47", "principalPoint": ["-0.5", "-0.5"], "distortionParams": ["0", "0", "0"]}
    views, poses = [], []
    for n, camera in enumerate(cameras):
        views.append({"viewId": f"{n}", "poseId": f"{n}", "intrinsicId": "9", "path": f"D:\\shoot\\{camera.name}"})
        pose = {"rotation": words(camera.camera_from_world[:3, :3].ravel("F")), "center": words(camera.centre)}
        poses.append({"poseId": f"{n}", "pose": {"transform": pose}})
    return json.dumps({"version": ["1", "2", "3"], "views": views, "intrinsics": [lens], "poses": poses}, indent=1)


WRITERS = {"transforms.json": as_transforms, "cameras.xml": as_metashape, "cameras.sfm": as_meshroom}


@pytest.fixture
def cameras(small):
    """Those of `small`, whose COLMAP model is taken away."""
    cameras = read_capture(small).cameras
    shutil.rmtree(small / "sparse")
    return cameras


def write(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder / name


def assert_same(found, expected):
    assert [camera.name for camera in found] == [camera.name for camera in expected]
    for one, other in zip(found, expected, strict=True):
        assert one.camera_from_world == pytest.approx(other.camera_from_world, abs=1e-7)
        assert astuple(one.intrinsics)[:6] == pytest.approx(astuple(other.intrinsics)[:6])
        assert one.intrinsics.lens == other.intrinsics.lens


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("picked", [".", "images", "file"])
def test_each_format_gives_the_cameras_of_the_colmap_model(small, cameras, name, picked):
    path = write(small, name, "\ufeff" + WRITERS[name](cameras).replace("\n", "\r\n\r\n"))
    capture = read_capture(path if picked == "file" else small / picked)
    assert_same(capture.cameras, cameras)
    assert (capture.photos, capture.warnings, capture.points.shape) == (small / "images", (), (0, 3))


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_named(small, cameras, name):
    text = WRITERS[name](cameras)
    for end in range(0, len(text), 97):
        with pytest.raises(DualSplatError, match=name):
            read_capture(write(small, name, text[:end]))


@pytest.mark.parametrize("name", WRITERS)
def test_any_value_replaced_gives_a_capture_or_a_message(small, cameras, name):
    text, refused = WRITERS[name](cameras[:2]), 0
    for value in re.finditer(r'"[^"]*"|-?\d[\d.e-]*', text):
        for junk in ("null", "[]", "1e999", '"nan"', "0"):
            try:
                found = read_capture(write(small, name, text[: value.start()] + junk + text[value.end() :])).cameras
                assert all(np.isfinite(camera.camera_from_world).all() for camera in found)
            except DualSplatError:
                refused += 1
    assert refused > 50


@given(st.lists(st.integers(-5, 5), min_size=4, max_size=4).filter(any), st.floats(0.01, 100))
def test_a_scale_in_a_matrix_does_not_reach_the_pose(quaternion, scale):
    axes = rotations.to_matrix(np.array(quaternion, float))
    frame = {"file_path": "a", "transform_matrix": np.column_stack([axes * scale, [1, 2, 3]]).tolist()}
    (camera,) = transforms.read_model({"w": 200, "h": 100, "camera_angle_x": np.pi / 2, "frames": [frame]}).cameras
    assert camera.project(np.array([[1, 2, 3] + axes @ [0.2, 0.1, -1]]))[0][0] == pytest.approx([120, 40])


def test_a_frame_can_have_its_own_lens(small, cameras):
    document = json.loads(as_transforms(cameras)) | {"k1": 0.1, "k4": 0.02}
    document["frames"][1] |= {"fl_x": 300, "camera_model": "OPENCV_FISHEYE"}
    first, second, *_ = (c.intrinsics for c in read_capture(write(small, "x.json", json.dumps(document))).cameras)
    assert (first.fx, first.lens) == (470, Lens(0.1, r8=0.02))
    assert (second.fx, second.lens) == (300, Lens(0.1, k4=0.02, fisheye=True))


@pytest.mark.parametrize("kind", ["frame", "fisheye"])
def test_metashape_lenses_follow_its_formula_and_survive_a_colmap_model(small, cameras, tmp_path, kind):
    terms = {"cx": 3, "cy": -2, "b1": 4, "b2": -5, "k1": 0.1, "k2": -0.2, "k3": 0.3, "k4": 0.4, "p1": 0.01, "p2": -0.02}
    text = as_metashape(cameras, "".join(f"<{term}>{value}</{term}>" for term, value in terms.items()))
    capture = read_capture(write(small, "export.xml", text.replace('"frame"', f'"{kind}"')))
    x, y = np.array([0.4, 0.3]) * (np.arctan(0.5) / 0.5 if kind == "fisheye" else 1)
    r2 = x * x + y * y
    gain = 1 + 0.1 * r2 - 0.2 * r2**2 + 0.3 * r2**3 + 0.4 * r2**4
    u, v = x * gain + 0.01 * (r2 + 2 * x * x) - 0.04 * x * y, y * gain - 0.02 * (r2 + 2 * y * y) + 0.02 * x * y
    inner = capture.cameras[0].intrinsics
    pixel = np.array(inner.lens.distort(np.array(0.4), np.array(0.3))) * (inner.fx, inner.fy) + (inner.cx, inner.cy)
    assert pixel == pytest.approx([288 + 3 + u * 474 - 5 * v, 192 - 2 + v * 470])
    colmap.write_model(capture, tmp_path)
    assert colmap.read_model(tmp_path)[0][0].intrinsics == inner


def test_a_georeferenced_chunk_keeps_its_precision(small, cameras):
    frame = "<rotation>0 -1 0 1 0 0 0 0 1</rotation><translation>4e6 5e5 4.9e6</translation><scale>2</scale>"
    capture = read_capture(write(small, "cameras.xml", as_metashape(cameras, frame=f"<transform>{frame}</transform>")))
    x, y, z = 2 * cameras[2].centre
    kept = capture.cameras[2].centre.astype(np.float32) + capture.origin
    assert kept - (4e6, 5e5, 4.9e6) == pytest.approx([-y, x, z], abs=1e-5)


def test_unaligned_cameras_are_counted_and_the_largest_component_is_used(small, cameras):
    text = as_metashape(cameras).replace("</group>", '</group><camera id="7" label="7"/>')
    capture = read_capture(write(small, "cameras.xml", text.replace('label="0000"', 'label="0000" component_id="1"')))
    assert_same(capture.cameras, cameras[1:])
    assert "component 0 places 3" in capture.warnings[0]
    assert capture.warnings[1].startswith("1 of 4 cameras were skipped")


def test_equal_labels_are_told_apart_by_their_groups(small, cameras):
    text = as_metashape(cameras[:2]).replace('<camera id="1"', '</group><group label="night"><camera id="1"')
    for camera, group in zip(cameras, ("day", "night"), strict=False):
        (small / "images" / group).mkdir()
        (small / "images" / camera.name).rename(small / "images" / group / "0000.jpg")
    capture = read_capture(write(small, "cameras.xml", text.replace('label="0001"', 'label="0000"')))
    assert_same(capture.cameras, [replace(cameras[0], name="day/0000.jpg"), replace(cameras[1], name="night/0000.jpg")])


def test_meshroom_points_come_with_their_tracks(small, cameras):
    sighting = [{"observationId": "2"}]
    structure = [{"X": ["1", "2", str(n)], "color": ["9", "8", "7"], "observations": sighting * n} for n in (0, 1)]
    document = json.loads(as_meshroom(cameras)) | {"structure": structure}
    capture = read_capture(write(small, "sfm.json", json.dumps(document)))
    assert (capture.points.tolist(), capture.colours[0].tolist()) == ([[1, 2, 0], [1, 2, 1]], [9, 8, 7])
    assert [camera.seen.tolist() for camera in capture.cameras] == [[], [], [1], []]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("transforms.json", '"w"', '"camera_model": "EQUIRECTANGULAR", "w"', "EQUIRECTANGULAR cannot be undone"),
        ("transforms.json", '"fl_', '"', "no focal length"),
        ("transforms.json", '"w": 576', '"w": 1e6', "a side must be"),
        ("transforms.json", '"file_path"', '"file"', "lacks the entry 'file_path'"),
        ("transforms.json", "0001.jpg", "0002.jpg", "two poses"),
        ("cameras.xml", '"frame"', '"spherical"', "spherical cannot be undone"),
        ("cameras.xml", "transform>", "reference>", "none of its 4 cameras is aligned"),
        ("cameras.sfm", "radial3", "3deanamorphic4", "3deanamorphic4 cannot be undone"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(small, cameras, name, old, new, message):
    with pytest.raises(DualSplatError, match=f"{name}.*{message}"):
        read_capture(write(small, name, WRITERS[name](cameras).replace(old, new)))


@pytest.mark.parametrize(
    ("name", "text"),
    [("cameras.csv", "#name,x,y,alt,heading\n"), ("images/0000.xmp", '<x xcr="http://www.capturingreality.com/ns">')],
)
def test_realityscan_files_point_to_its_colmap_export(small, cameras, name, text):
    for picked in (write(small, name, text), small):
        with pytest.raises(DualSplatError, match=r"RealityScan.*COLMAP"):
            read_capture(picked)


def test_instant_ngp_lists_more_frames_than_it_has(outside):
    capture = read_capture(outside / "formats/instant-ngp")
    assert len(capture.cameras) == 50
    assert capture.warnings[0].startswith("17 of 67")


@pytest.mark.parametrize(
    ("file", "placed", "unaligned", "fx"),
    [
        ("nerfstudio/transforms.json", 300, 0, 1506.2),
        ("metashape/cameras.xml", 94, 0, 8397.3),
        ("meshroom/meshroom2023_cameras.sfm", 18, 4, 2929.1),
    ],
)
def test_real_files(outside, file, placed, unaligned, fx):
    (model,) = read_models(outside / "formats" / file).values()
    assert (len(model.cameras), model.unaligned) == (placed, unaligned)
    assert model.cameras[0].intrinsics.fx == pytest.approx(fx, abs=0.1)


@pytest.mark.parametrize(("patch", "expected"), [(4, (470, 235)), (5, (470, 940)), (10, (470, 940)), (11, (235, 470))])
def test_meshroom_pixel_ratio_follows_format_version(demo, tmp_path, patch, expected):
    document = json.loads(as_meshroom(demo.cameras[:1]))
    document["version"][2] = str(patch)
    document["intrinsics"][0]["pixelRatio"] = "2"
    (tmp_path / "cameras.sfm").write_text(json.dumps(document))
    intrinsics = read_models(tmp_path / "cameras.sfm")["cameras.sfm"].cameras[0].intrinsics
    assert (intrinsics.fx, intrinsics.fy) == pytest.approx(expected)
