"""The gsplat engine without a GPU: its Python wrappers, over its torch versions of projection and SH.

Blending is replaced by our own reference, so these tests cannot detect a mismatch with gsplat's rasterizer.
test_engines.py makes that comparison, on a machine with CUDA.
"""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from conftest import CPU
from dualsplat.engine import State, Target, reference
from dualsplat.engine.conformance import RATES, Scene, differences
from dualsplat.engine.cpu import CpuEngine

pytest.importorskip("gsplat", reason="gsplat does not install on macOS")
from gsplat.cuda import _torch_impl, _wrapper

from dualsplat.engine.cuda import gsplat_engine


def project(means, covars, quats, scales, viewmats, calibration, width, height, blur, near, *_):
    covariances, _ = _torch_impl._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    return _torch_impl._fully_fused_projection(means, covariances, viewmats, calibration, width, height, blur, near)


def shade(degree, directions, coefficients, masks):
    """The kernel leaves culled splats uninitialised."""
    return _torch_impl._spherical_harmonics(degree, directions, coefficients).where(masks[:, None], torch.nan)


def blend(pixels, conics, values, opacities, backgrounds, masks, width, height, tile, starts, members, absgrad):
    """`members` is (depths, radii), from `bin_by_tile`."""
    depths, radii = members.T
    matrices = conics[0][:, [0, 1, 1, 2]].view(-1, 2, 2)
    counted = torch.nn.functional.pad(values[0], (0, 1), value=1)
    image = reference.blend(pixels[0], depths, matrices, opacities[0] * (radii > 0), counted, width, height)
    return image.permute(1, 2, 0)[None].tensor_split([-1], dim=3)


def bin_by_tile(pixels, radii, depths, *_):
    return None, depths, torch.stack([depths[0], radii[0].amin(1)], dim=1)


@pytest.fixture(autouse=True)
def no_cuda(monkeypatch):
    for name, twin in {
        "_FullyFusedProjection": project,
        "_SphericalHarmonics": shade,
        "_RasterizeToPixels": blend,
    }.items():
        monkeypatch.setattr(_wrapper, name, SimpleNamespace(apply=twin))
    calls = {
        "intersect_tile": bin_by_tile,
        "intersect_offset": lambda keys, n, across, down: keys.new_zeros(n, down, across),
    }
    monkeypatch.setattr(_wrapper, "_make_lazy_cuda_func", calls.__getitem__)


@pytest.mark.parametrize(
    "scene", [Scene(), Scene(degree=0, size=1), Scene(degree=1, width=20, height=41, backdrop=0.4), Scene(linear=True)]
)
def test_it_matches_the_cpu_engine(scene):
    assert all(share < 1 for share in differences(gsplat_engine(CPU), CpuEngine(), scene).values())


def test_a_step_stays_on_its_device_and_never_waits_for_it():
    """A tensor on the meta device has no values, so reading one raises, as does mixing it with the host's."""
    scene, meta = Scene(), torch.device("meta")
    engine, state = gsplat_engine(meta), State.from_splats(scene.splats(), meta)
    frame = engine.render(state, scene.camera())
    loss = engine.update(state, scene.target(meta), RATES)
    assert frame.colour.shape == (3, scene.height, scene.width)
    assert loss.device == frame.colour.device == meta


def test_the_benchmarks_plain_loop_takes_the_same_steps(monkeypatch):
    unmasked = SimpleNamespace(apply=lambda *arguments: _torch_impl._spherical_harmonics(*arguments[:3]))
    monkeypatch.setattr(_wrapper, "_SphericalHarmonics", unmasked)
    plain_step = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/gpu.py"))["make_gsplat_step"]
    scene, engine = Scene(), CpuEngine()
    step, state, target = plain_step(scene, CPU), scene.state(CPU), scene.target(CPU)
    target = Target(target.photo, torch.ones_like(target.keep), torch.tensor([[1.0] * 3, [0.0] * 3]))
    for _ in range(3):
        engine.render(state, scene.camera())
        assert float(step()) == pytest.approx(float(engine.update(state, target, RATES)), abs=2e-4)
