from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from conftest import CPU, fetched
from dualsplat import DEMO, DualSplatError, Settings, maps
from dualsplat.method.guided import tracks
from dualsplat.method.guided.edges import Edges
from dualsplat.method.guided.outlines import Candidates
from dualsplat.method.guided.probe import Probe
from dualsplat.method.paper.instances import Instances, Proposals
from dualsplat.method.paper.mask_mlp import MaskMlp, Objective, ResidualBounds, consistency
from dualsplat.method.paper.pseudo_masks import MaskFilter
from dualsplat.method.paper.recipe import Recipe
from dualsplat.method.paper.stage_one import Screening
from dualsplat.models import weights
from dualsplat.models.segmenter import Outlines, Segmenter
from dualsplat.training import seeds
from dualsplat.training.views import Views
from dualsplat_shared.plan import Plan

COLUMNS = Instances(torch.arange(10).expand(4, 10))  # column 0 is in no instance


def paper(**switches):
    settings = Settings(preset="paper", **switches)
    return Recipe.make(settings, Plan.make(settings, 100, (4000, 3000), gpu=True))


def truth(demo, index):
    return torch.tensor(~np.array(Image.open(DEMO / f"answers/truth/{demo.cameras[index].name}.png")))


def box(top, bottom, left, right, size=(60, 80)):
    mask = torch.zeros(size, dtype=torch.bool)
    mask[top:bottom, left:right] = True
    return mask


def test_the_paper_preset_has_the_papers_numbers():
    recipe = paper()
    assert (recipe.stage_one.steps, recipe.stage_two.steps) == (10_000, 30_000)
    assert (recipe.stage_two.grow_at, recipe.stage_two.reset_at) == (range(10_000, 20_000, 100), (15_000, 18_000))
    assert recipe.screening == Screening(10_000, 500, caution=1.5)
    assert recipe.refinement.objective == Objective(1, 0.5, 10_000, 10_000, 10_000)
    assert (recipe.mask_filter.similarity, recipe.mask_filter.residual, recipe.refinement.rate) == (0.75, 0.05, 1e-3)
    assert (recipe.segmenter, recipe.features, recipe.depth) == ("large", "fit3d", True)
    assert paper(delayed_densification=False).stage_two.grow_at == range(600, 15_000, 100)
    assert paper(steps=3000).refinement.coarse_until == 2000


def test_switches_that_make_no_sense_are_refused():
    with pytest.raises(DualSplatError, match="learn from"):
        paper(pseudo_masks=False, robust_loss=False)
    with pytest.raises(DualSplatError, match="paper preset"):
        Settings(mask_mlp=False)


def test_stage_one_screens_more_as_it_goes():
    residual = torch.tensor([0, 0, 0, 0, 0, 0, 0, 0, 0.8, 1.0]).expand(4, 10)
    screening = Screening(steps=100, start=0)
    flagged = [screening.transient(residual, COLUMNS, step)[0].nonzero().flatten().tolist() for step in (0, 30, 100)]
    assert flagged == [[], [9], [8, 9]]


def test_the_filter_wants_both_cues():
    similarity = torch.tensor([0, 0.7, 0.7, 0.8, 1, 1, 1, 1, 1, 1]).expand(4, 10)
    residual = torch.tensor([1, 0.06, 0.04, 0.5, 0, 0, 0, 0, 0, 0]).expand(4, 10)
    assert MaskFilter().transient(COLUMNS, similarity, residual)[0].nonzero().flatten().tolist() == [1]
    assert MaskFilter().pseudo_mask(COLUMNS, similarity, residual)[0].sum() == 5


def test_the_mlps_losses():
    mask, ones = torch.full((2, 2), 0.25), torch.ones(2, 2)
    assert Objective().prior_loss(mask, ones, 10_000) == pytest.approx(0.75 / np.e)
    assert Objective().robust_loss(mask, ones, (ones, ones), 0) == pytest.approx(0.5 * 1.5 / np.e)
    assert Objective().robust_loss(mask, mask, (0 * ones, ones), 20_000) == 0
    assert consistency(torch.tensor([[[1.0, 0], [1, 0]]]), torch.tensor([[[1.0, 0], [0, 1]]])).tolist() == [[1, 0]]
    lower, upper = ResidualBounds(CPU)(torch.linspace(0, 1, 100).expand(20, 100))
    assert (float(lower.mean()), float(upper.mean())) == pytest.approx((0.6, 0.8), abs=0.02)


def test_the_mlp_is_eq_10_at_every_pixel():
    torch.manual_seed(0)
    mlp, features, depth = MaskMlp(), torch.randn(3, 4, 384), torch.randn(30, 40)
    hidden = maps.resize(mlp.appearance(features).permute(2, 0, 1), (30, 40))
    expected = mlp.verdict(torch.cat([hidden, depth[None]]).permute(1, 2, 0))[..., 0].sigmoid()
    assert torch.allclose(mlp(features, depth), expected, atol=1e-5)


def test_automatic_masks_separate_the_figures_from_the_place(demo):
    segmenter = Segmenter.load(fetched(weights.sam2("tiny")), CPU)
    instances = Proposals(points_a_side=8, crop_layers=0).instances(segmenter, Views(demo, CPU).get(0, 576).colour)
    found = instances.covered & (instances.average(truth(demo, 0).float()) > 0.5)
    assert (found & truth(demo, 0)).sum() / (found | truth(demo, 0)).sum() > 0.6


def test_points_on_lingering_figures_are_seen_through(demo):
    through = tracks.seen_through(Views(demo, CPU), 240, tracks.long_tracks(demo))
    on_figures = seeds.masked_points(demo, (truth(demo, index) for index in range(40)))
    assert through[on_figures].mean() > 0.5
    assert through[~on_figures].mean() < 0.03


def test_the_probe_averages_out_noise():
    torch.manual_seed(0)
    kinds = torch.randint(4, (5, 20, 20))
    features, values = torch.randn(4, 16)[kinds], (kinds == 2).float()
    smoothed = Probe(features.__getitem__, 5).smoothed(list(values + 0.5 * torch.randn(5, 20, 20)), 1e-3)
    assert (torch.stack(smoothed) - values).abs().max() < 0.1


def test_suspicion_snaps_to_the_outline_that_fits_and_is_asked_about_once():
    part, whole, wall, asked = box(10, 20, 10, 30), box(10, 40, 10, 30), box(0, 60, 0, 50), []

    def outliner(points):
        asked.append(points)
        logits = torch.stack([part, whole, wall]).float() * 2 - 1
        return Outlines(logits.repeat(len(points), 1, 1), torch.ones(3 * len(points)))

    candidates = Candidates(Candidates.nothing((60, 80), CPU))
    assert not (candidates.snap(torch.zeros(60, 80), 0.5, outliner, 3) > 0).any()
    assert torch.equal(candidates.snap(box(12, 37, 12, 31).float(), 0.5, outliner, 3) > 0, whole)
    assert len(asked) == 1


def test_a_shadow_goes_with_its_figure_and_a_dark_patch_elsewhere_stays():
    render, figure, shadow, stain = (
        torch.full((3, 60, 80), 0.6),
        box(5, 40, 10, 20),
        box(34, 42, 20, 50),
        box(5, 15, 60, 70),
    )
    found = Edges().shadows(figure, render * (1 - 0.5 * (shadow | stain)), render, tolerance=0.1)
    assert found[shadow].float().mean() > 0.9
    assert not found[stain].any()


@given(st.integers(0, 99), st.integers(0, 4), st.floats(0.5, 3))
def test_the_small_filters_agree_with_scipy(seed, radius, sigma):
    values = torch.rand(9, 13, generator=torch.Generator().manual_seed(seed))
    expected = ndimage.gaussian_filter(values, sigma, mode="nearest", radius=round(2.5 * sigma))
    assert maps.blur(values, sigma).numpy() == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(maps.dilate(values > 0.9, radius), ndimage.maximum_filter(values > 0.9, 2 * radius + 1))


def test_presets_scale_with_the_capture_and_the_device():
    small = Plan.make(Settings(), 50, (4000, 3000), gpu=False)
    more, on_gpu = (
        Plan.make(Settings(), 500, (4000, 3000), gpu=False),
        Plan.make(Settings(), 50, (4000, 3000), gpu=True),
    )
    assert (small.side, on_gpu.side, Plan.make(Settings(), 50, (600, 400), gpu=True).side) == (960, 1600, 600)
    assert min(more.steps, on_gpu.steps) > small.steps
    assert min(more.splats, on_gpu.splats) > small.splats
    assert Plan.make(replace(Settings(), preset="draft"), 50, (4000, 3000), gpu=False).steps < small.steps
