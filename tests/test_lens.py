import numpy as np
import pycolmap
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualsplat_shared import rotations
from dualsplat_shared.capture import Intrinsics, Lens, warp
from dualsplat_shared.capture.colmap.records import LENS_MODELS, make_intrinsics

VALUES = {"f": 300, "fx": 300, "fy": 310, "cx": 150, "cy": 110, "k1": -0.1, "k2": 0.03, "p1": 0.004, "p2": -0.003}


@pytest.mark.parametrize("model", [name for name, parameters in LENS_MODELS.items() if parameters])
def test_lenses_agree_with_colmap(model):
    parameters = [VALUES.get(name, 0.01) for name in LENS_MODELS[model].split()]
    theirs = pycolmap.Camera(model=model, width=320, height=240, params=parameters)
    ours = make_intrinsics(model, 320, 240, parameters)
    x, y = np.random.default_rng(0).uniform(-0.6, 0.6, (2, 100))
    pixels = np.column_stack(ours.lens.distort(x, y)) * (ours.fx, ours.fy) + (ours.cx, ours.cy)
    assert pixels == pytest.approx(theirs.img_from_cam(np.column_stack([x, y, np.ones(100)])), abs=1e-6)


def test_every_lens_of_colmap_is_known_by_its_number():
    assert list(LENS_MODELS) == [pycolmap.CameraModelId(number).name for number in range(len(LENS_MODELS))]


@given(st.floats(-0.2, 0.3), st.floats(0, 0.05), st.floats(-0.01, 0.01), st.booleans())
def test_undistort_inverts_distort(k1, k2, p1, fisheye):
    lens, (x, y) = Lens(k1, k2, p1=p1, fisheye=fisheye), np.random.default_rng(0).uniform(-0.7, 0.7, (2, 50))
    assert np.array(lens.undistort(*lens.distort(x, y))) == pytest.approx(np.array([x, y]), abs=1e-6)


def test_a_spot_moves_between_the_pixel_spaces_as_its_ray_does():
    camera = Intrinsics(800, 600, 600, 600, 400, 300, Lens(k1=-0.2))
    rows, columns = np.indices((600, 800)) + 0.5
    source = np.array(camera.lens.distort(np.array(0.5), np.array(0.4))) * 600 + (400, 300)

    def spot(x, y):
        return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)

    def middle(image):
        return [np.average(columns, weights=image), np.average(rows, weights=image)]

    assert middle(warp.undistort(spot(*source), camera)) == pytest.approx([700, 540], abs=0.1)
    assert middle(warp.distort(spot(700, 540), camera)) == pytest.approx(source, abs=0.1)


@pytest.mark.parametrize("k1", [0.3, -0.9])
def test_corners_that_the_photo_lacks_or_that_fold_back_are_not_covered(k1):
    covered = warp.covered(Intrinsics(80, 60, 50, 50, 40, 30, Lens(k1=k1)))
    assert covered[30, 40]
    assert not covered[0, 0]


@given(st.lists(st.integers(-5, 5), min_size=4, max_size=4).filter(any))
def test_rotations_survive_the_round_trip(quaternion):
    matrix = rotations.to_matrix(np.array(quaternion, float))
    assert matrix @ matrix.T == pytest.approx(np.eye(3))
    assert rotations.to_matrix(rotations.to_quaternion(matrix)) == pytest.approx(matrix)
