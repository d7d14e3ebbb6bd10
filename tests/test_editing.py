from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from dualsplat.engine.conformance import Scene
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.splats import FloaterScores, merged, read_splats, reduced, transformed, with_degree
from dualsplat_shared.splats.floaters import NEIGHBOURS, neighbour_distances
from splat_checks import facing, psnr, render, sample


def test_merging_pads_the_lower_degree():
    low, high = sample(5, degree=1), sample(7, seed=1)
    both = merged([low, high])
    assert np.array_equal(both.means, np.vstack([low.means, high.means]))
    assert np.array_equal(with_degree(both, 1).sh[:5], low.sh) and not both.sh[:5, :, 4:].any()
    assert np.array_equal(both.sh[5:], high.sh)


@pytest.mark.parametrize("edit", [lambda: merged([]), lambda: with_degree(sample(), 4), lambda: reduced(sample(), 0)])
def test_impossible_edits_are_refused(edit):
    with pytest.raises(DualSplatError):
        edit()


def test_the_faint_the_small_and_the_broken_go_first():
    splats = sample(30)
    splats.log_scales[:], splats.logit_opacities[:] = -3, 2
    splats.logit_opacities[0], splats.log_scales[1], splats.means[2], splats.sh[3, 0, 0] = -5, -6, np.nan, np.nan
    splats.log_scales[4, 0] = -15  # flat, and as visible as ever from the front
    assert np.array_equal(reduced(splats, 26).means, splats.means[4:])
    assert len(reduced(splats, 30)) == 30


def test_a_finely_detailed_part_is_thinned_and_not_wiped_out():
    fine = transformed(sample(), np.array([[0.2, 0, 0, 9], [0, 0.2, 0, 0], [0, 0, 0.2, 0], [0, 0, 0, 1]]))
    assert 0.3 < (reduced(merged([sample(), fine]), 700).means[:, 0] > 8).mean() < 0.5


def test_reducing_a_real_scene_beats_chance(outside):
    splats = read_splats(outside / "formats/splats/biker.compressed.ply")
    camera, half = facing(Scene(width=600, height=600).camera(), splats), len(splats) // 2
    chance = splats[np.random.default_rng(0).permutation(len(splats))[:half]]
    kept, drawn = (psnr(render(part, camera), render(splats, camera)) for part in (reduced(splats, half), chance))
    assert kept > drawn + 2


@pytest.mark.parametrize("spread", [(1, 1, 1), (1, 1, 0), (1, 0, 0)])
def test_neighbour_distances_are_close_above_the_true_ones(spread):
    points = (np.random.default_rng(0).standard_t(2, (10_000, 3)) * spread).astype(np.float32)
    ratios = neighbour_distances(points) / KDTree(points).query(points, NEIGHBOURS + 1)[0][:, -1]
    assert ratios.min() > 0.999 and np.median(ratios) < 1.5 and np.percentile(ratios, 99) < 2.5


@pytest.mark.parametrize("scale", [1, 1000])
def test_each_kind_of_floater_is_found_at_any_scale(scale):
    splats = replace(sample(5000), logit_opacities=np.ones(5000))
    splats.log_scales[0, 1], splats.logit_opacities[1], splats.means[2:7] = 1, -6, splats.means[2:7] / 100 + 9
    scores = FloaterScores(transformed(splats, np.diag([scale, scale, scale, 1])))
    assert not scores.beyond().any()
    assert np.flatnonzero(scores.beyond(max_size=10)).tolist() == [0]
    assert np.flatnonzero(scores.beyond(min_opacity=0.01)).tolist() == [1]
    assert np.flatnonzero(scores.beyond(max_isolation=5)).tolist() == [2, 3, 4, 5, 6]
    assert scores.beyond(10, 0.01, 5).sum() == 7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 2, 3, 20])
def test_few_coincident_or_broken_splats_can_be_scored(count):
    splats = sample(count)
    splats.means[:], splats.means[:1] = 1, np.nan
    assert FloaterScores(splats).beyond(100, 0, 5).tolist() == [n == 0 for n in range(count)]
