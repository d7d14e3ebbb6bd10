from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from conftest import CPU
from dualsplat import DEMO
from dualsplat.cache import Shelf, TensorCache
from dualsplat.engine import State, conformance
from dualsplat.engine.cpu import CpuEngine
from dualsplat.maps import resize
from dualsplat.method import workbench
from dualsplat.method.guided.recipe import RATES
from dualsplat.models.library import Library
from dualsplat.training import exposure, seeds, stereo
from dualsplat.training.density import Budget, Classic
from dualsplat.training.depth import AlignedDepths
from dualsplat.training.loop import Guidance, Scene, train
from dualsplat.training.schedule import Schedule
from dualsplat.training.sky import Sky
from dualsplat.training.views import Views
from dualsplat_shared.events import Notice
from dualsplat_shared.generators import finish
from dualsplat_shared.run import RunFolder

SHORT = Schedule(120, 96, RATES, Budget(9000), range(20, 100, 20), degree=0)


def inverse_depth(camera):
    return torch.tensor(1000 / np.array(Image.open(DEMO / f"answers/depth/{camera.name}.png"), np.float32))


def first_splats(capture):
    return seeds.seed(capture.points, capture.colours, 0.3)


def trained(capture, guidance):
    scene = Scene(CpuEngine(), State.from_splats(first_splats(capture), CPU))
    list(train(scene, Views(capture, CPU), SHORT, guidance, SHORT.steps))
    return scene


@pytest.fixture
def relative_depths(demo, tmp_path):
    """The true depth, under a scale and a shift of each photo's own. The last map is upside down."""
    shelf, random = Shelf(tmp_path, list(map(str, range(40))), TensorCache(1 << 26), CPU), np.random.default_rng(0)
    for index, camera in enumerate(demo.cameras):
        shelf[index] = inverse_depth(camera) * random.uniform(5, 9) + random.uniform(-3, 3)
    shelf[39] = shelf[39].flip(0)
    return shelf


def test_depth_is_aligned_and_a_map_that_disagrees_is_not_used(demo, relative_depths):
    depths, views = AlignedDepths(demo, relative_depths), Views(demo, CPU)
    assert depths(views.get(39, 192)) is None
    assert len(depths.alignments) > 30
    for index in depths.alignments:
        assert (depths(views.get(index, 192)) / inverse_depth(demo.cameras[index])).median() == pytest.approx(
            1, abs=0.1
        )


def test_the_depth_loss_brings_the_depth_closer(demo, relative_depths):
    def error(guidance):
        scene, views = trained(demo, guidance), Views(demo, CPU)
        rendered = ((scene.render(views.get(n, 96)).inverse_depth, demo.cameras[n]) for n in range(0, 40, 4))
        return sum((found - resize(inverse_depth(camera), found.shape)).abs().mean() for found, camera in rendered)

    assert error(Guidance(depths=AlignedDepths(demo, relative_depths))) < 0.9 * error(Guidance())


@pytest.mark.parametrize("density", [Budget(330), Classic(330)])
def test_growth_keeps_to_its_limit_and_drops_the_faint(density):
    state = State.from_splats(conformance.Scene().splats(), CPU)
    state.pull += 1
    grown = density.adjust(state, 1.0, 1.0, torch.Generator().manual_seed(0))
    assert len(grown) == 330
    assert grown.columns.logit_opacities.sigmoid().min() > 0.004


def test_exposure_is_compensated_unless_it_follows_the_viewpoint(demo):
    view = Views(demo, CPU).get(0, 96)
    gain = torch.tensor([1.2, 1.0, 0.9])
    assert exposure.log_gain(view.colour / gain[:, None, None], view, view.allowed).exp() == pytest.approx(
        gain, abs=1e-3
    )

    def left_in(logs):
        known = exposure.KnownExposure(logs[:, None].repeat(1, 3), demo)
        applied = torch.stack([known(0, replace(view, index=n), None, None)[0, 0] for n in range(40)]).log()
        return (logs - applied).std() / logs.std()

    assert left_in(0.2 * torch.randn(40, generator=torch.Generator().manual_seed(0))) < 0.25
    automatic = torch.tensor([0.05 * camera.centre[0] for camera in demo.cameras]).float()
    assert left_in(automatic) > 0.9
    assert left_in(automatic + 0.02 * torch.randn(40, generator=torch.Generator().manual_seed(0))) == 1


def test_the_sky_is_found_and_gets_seeds_above_the_walls(demo):
    sky, views = Sky(Views(demo, CPU)), Views(demo, CPU)
    assert len(sky.masks) > 10
    for index in sky.masks:
        view = views.get(index, 96)
        distant = resize(inverse_depth(demo.cameras[index]), view.size)[sky(view) == 0] < 1 / 20
        assert distant.float().mean() > 0.9
    assert len(sky.points) > 20 and (sky.points[:, 2] > 3).all()


def test_seeds_are_thinned_where_they_are_crowded(demo):
    crowd = demo.points[0] + np.random.default_rng(0).normal(0, 1e-3, (5000, 3))
    crowded = replace(demo, points=np.concatenate([demo.points, crowd]))
    kept = seeds.thinned(crowded, np.arange(len(crowded.points)), 5000)
    assert len(set(kept)) == 5000 and (kept < len(demo.points)).mean() > 0.9


def test_stereo_finds_the_surfaces_that_sfm_missed(demo):
    high = demo.points[:, 2] > 1.5
    sparse = replace(demo, cameras=[replace(c, seen=c.seen[high[c.seen]]) for c in demo.cameras])
    filled, errors = stereo.filled(Views(sparse, CPU)), []
    for camera in filled.cameras:
        truth = inverse_depth(camera).numpy()
        indices, rows, columns, depths = camera.within(max(truth.shape)).locate(filled.points)
        errors.append(np.abs(depths * truth[rows, columns] - 1)[indices >= len(demo.points)])
    assert (np.concatenate(errors) < 0.05).mean() > 0.85
    assert (np.abs(filled.points[len(demo.points) :, 2]) < 0.1).sum() > 1000  # on the floor


def test_stereo_adds_nothing_to_photos_that_share_no_view(demo):
    alone = replace(demo, cameras=demo.cameras[:1])
    assert len(stereo.filled(Views(alone, CPU)).points) == len(demo.points)


def bench_for(demo, engine, folder):
    return workbench.Workbench(engine, Views(demo, CPU), Library(CPU, None), RunFolder(folder))


def test_a_training_goes_on_from_its_checkpoint(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(workbench, "CHECKPOINT_SECONDS", 0)
    bench, course = (
        bench_for(demo, CpuEngine(), tmp_path),
        workbench.Course(SHORT, lambda: first_splats(demo), Guidance(), ""),
    )
    next(event for event in bench.train(course) if getattr(event, "done", 0) >= 70)
    assert next(bench.train(course)).done > 70
    assert next(bench.train(replace(course, inputs="others"))).done < 10


def test_running_out_of_memory_shrinks_the_splat_and_says_so(demo, tmp_path):
    class Cramped(CpuEngine):
        def update(self, state, target, rates):
            if len(state) > 8000:
                raise torch.OutOfMemoryError
            return super().update(state, target, rates)

    bench, course = (
        bench_for(demo, Cramped(), tmp_path),
        workbench.Course(SHORT, lambda: first_splats(demo), Guidance(), ""),
    )
    assert any(isinstance(event, Notice) and "Memory ran out" in event.text for event in list(bench.train(course)))
    state = finish(bench.train(course)).state
    assert (state.steps, 5000 < len(state) <= 8000) == (120, True)


def test_the_budget_follows_the_free_memory(demo, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1_000_000}))
    course = workbench.Course(SHORT, lambda: first_splats(demo), Guidance(), "")
    assert len(finish(bench_for(demo, CpuEngine(), tmp_path).train(course)).state) == len(demo.points) + 280
