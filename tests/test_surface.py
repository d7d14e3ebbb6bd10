from dataclasses import replace

import numpy as np
import pytest

from conftest import CPU
from dualsplat.engine import State
from dualsplat.engine.conformance import Scene
from dualsplat.engine.cpu import CpuEngine
from dualsplat.method.refit import Shuffling
from dualsplat_shared.splats import merged, surface
from splat_checks import sample


def floor(height, logit):
    splats = sample(3000)
    splats.means[:] = np.random.default_rng(0).uniform(-1, 1, (3000, 3)) * (1, 1, 0) + (0, 0, height)
    splats.log_scales[:], splats.quaternions[:] = np.log((0.04, 0.04, 0.002)), (1, 0, 0, 0)
    splats.logit_opacities[:] = logit
    return splats


@pytest.mark.parametrize(("logit", "height"), [(2, 0), (-5, -0.3)])
def test_the_surface_is_the_first_layer_that_takes_half_the_light(logit, height):
    splats, eyes = merged([floor(0, logit), floor(-0.3, 2)]), np.array([[0, 0, 2], [0.2, 0, 2]])
    points, facing = surface.surface_cells(splats, eyes, 0.1)
    middle = np.abs(points[:, :2]).max(1) < 0.8
    assert middle.sum() > 230  # of 256 cells
    assert points[middle, 2] == pytest.approx(height, abs=0.01)
    assert facing[:, 2].min() > 0.7


def test_shuffling_changes_the_order_of_splats_and_not_their_pixels():
    scene = Scene(degree=0)

    def change(splats):
        engine, state = CpuEngine(), State.from_splats(splats, CPU)
        before = engine.render(state, scene.camera()).colour
        return (Shuffling(engine, state).render(state, scene.camera()).colour - before).abs().max()

    assert change(replace(scene.splats(), sh=np.ones((scene.count, 3, 1)))) < 0.01
    assert change(scene.splats()) > 0.1
