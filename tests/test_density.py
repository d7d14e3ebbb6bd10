import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from conftest import CPU
from dualsplat.engine.conformance import Scene
from dualsplat.training import density
from simulated_device import DEVICE, DeviceMode


@pytest.mark.parametrize("device", [CPU, DEVICE])
def test_nearest_distances_are_exact_far_from_the_origin(device, monkeypatch):
    monkeypatch.setattr(density, "MAX_DISTANCE_PAIRS", 3000)  # several chunks
    generator = np.random.default_rng(0)
    points = generator.normal(5000, 1, (500, 3)).astype(np.float32)
    targets = generator.normal(5000, 1, (40, 3))
    with DeviceMode():
        actual = density.measure_nearest_distances(torch.from_numpy(points).to(device), targets).cpu().numpy()
    assert actual == pytest.approx(cdist(points, targets).min(1), abs=1e-5)


def test_opacity_decay_lowers_opacities_and_limits_scales_near_cameras():
    state = Scene(size=0.3).state(CPU)
    before = Scene(size=0.3).state(CPU).columns
    decay = density.Dehaze()
    decay.apply(state, np.zeros((1, 3)))
    limits = decay.widest * before.means.norm(dim=1, keepdim=True)
    expected_opacities = (before.logit_opacities.sigmoid() - decay.fade).clamp_min(1e-3)
    assert torch.allclose(state.columns.log_scales.exp(), before.log_scales.exp().minimum(limits), atol=1e-5)
    assert torch.allclose(state.columns.logit_opacities.sigmoid(), expected_opacities, atol=1e-5)
