"""One suite for every engine that is present, against the slow reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conftest import CPU
from dualsplat.engine import State, choice, gpus
from dualsplat.engine.conformance import LARGE_SCENES, RATES, SCENES, Scene, differences, failures, measure
from dualsplat.engine.cpu import CpuEngine
from dualsplat.engine.reference import reference_engine
from dualsplat_shared.capture import Camera, Intrinsics
from dualsplat_shared.splats import Splats, harmonics

REFERENCE = reference_engine(CPU)
PRESENT = [choice.CPU, *choice.candidates(gpus.survey().gpus)]


def start(name):
    """A process drives one GPU with the portable engine, so this takes the first. The GPU benchmark takes each."""
    for candidate in PRESENT:
        if candidate.engine == name:
            return candidate.start()
    return pytest.skip(f"{name} has no device here")


@pytest.fixture(scope="module", params=["cpu", "portable", "gsplat", "reference"])
def engine(request):
    return REFERENCE if request.param == "reference" else start(request.param)


def only(*names):
    return pytest.mark.parametrize("engine", names, indirect=True)


def after_steps(engine, scene, steps=3, splats=None, target=None):
    """On the host, wherever the steps were taken."""
    state = State.from_splats(splats or scene.splats(), engine.device)
    for _ in range(steps):
        engine.render(state, scene.camera())
        engine.update(state, target or scene.target(engine.device), RATES)
    return replace(state, **{name: value.cpu() for name, value in vars(state).items() if torch.is_tensor(value)})


@only("cpu", "portable", "gsplat")
@pytest.mark.parametrize("scene", SCENES.values(), ids=SCENES)
def test_it_matches_the_reference(engine, scene):
    assert all(share < 0.2 for share in differences(engine, REFERENCE, scene).values())


@only("cpu", "portable", "gsplat")
@given(
    st.builds(
        Scene, st.integers(1, 80), st.integers(1, 70), st.integers(1, 70), st.integers(0, 3), seed=st.integers(0, 99)
    )
)
def test_it_matches_at_any_size(engine, scene):
    assert not failures(differences(engine, REFERENCE, scene))


@only("portable", "gsplat")
@pytest.mark.parametrize("scene", LARGE_SCENES.values(), ids=LARGE_SCENES)
def test_a_large_scene_matches_the_cpus(engine, scene):
    assert not failures(differences(engine, CpuEngine(), scene))


@only("cpu", "portable", "gsplat")
def test_adam_and_the_statistics_match_over_several_steps(engine):
    ours, theirs = after_steps(engine, Scene()), after_steps(REFERENCE, Scene())
    first = State.from_splats(Scene().splats(), CPU).table
    assert (ours.table - theirs.table).norm() < 0.02 * (theirs.table - first).norm()
    assert (ours.sightings != theirs.sightings).float().mean() < 0.03


def test_the_first_step_is_adams(engine):
    state = after_steps(engine, Scene(), steps=1)
    moved = (state.columns.means - torch.tensor(Scene().splats().means)).abs()
    assert float(moved[moved > 1e-5].median()) == pytest.approx(RATES.means, rel=1e-3)


def test_the_result_does_not_depend_on_the_threads():
    scene, threads, tables = Scene(count=3000, width=200, height=100), torch.get_num_threads(), []
    for count in (1, 5, threads):
        torch.set_num_threads(count)
        tables.append(after_steps(CpuEngine(), scene).table)
    assert torch.equal(tables[0], tables[1])


def test_masked_pixels_have_no_effect(engine):
    target = Scene().target(engine.device)
    other = replace(target, photo=target.photo * target.keep, inverse_depth=target.inverse_depth * target.keep)
    first, second = (after_steps(engine, Scene(), steps=1, target=each).momentum for each in (target, other))
    assert (first - second).norm() < 1e-5 * first.norm()  # a GPU adds in any order


def test_an_empty_view_is_black_and_moves_nothing(engine):
    splats = Scene(size=0.01).splats()
    splats.means[:] -= 100 * Scene().camera().camera_from_world[2, :3]
    state = after_steps(engine, Scene(), splats=splats)
    assert not engine.render(State.from_splats(splats, engine.device), Scene().camera()).colour.any()
    assert torch.equal(state.table, State.from_splats(splats, CPU).table)


@only("cpu", "portable")
def test_no_splats_at_all_draw_black(engine):
    state = Scene().state(engine.device).take(torch.arange(0))
    assert not engine.render(state, Scene().camera()).colour.any()
    assert engine.update(state, Scene().target(engine.device), RATES) > 0
    assert len(state.to_splats()) == 0


def test_a_frame_outlasts_later_renders(engine):
    state = Scene().state(engine.device)
    first = engine.render(state, Scene().camera())
    for seed in range(1, 4):
        engine.render(Scene(seed=seed).state(engine.device), Scene().camera())
    assert torch.equal(first.colour, engine.render(state, Scene().camera()).colour)


def test_a_linear_state_is_blended_in_linear_light_and_not_dilated(engine):
    """One white splat of half opacity, centred on the first of two pixels, with a deviation of half a pixel."""
    white = np.full((1, 3, 1), 0.5 / harmonics.CONSTANT)
    splat = Splats(np.array([[0, 0, 1.0]]), np.full((1, 3), np.log(0.5)), np.eye(4)[:1], np.zeros(1), white)
    camera, state = Camera("", Intrinsics(2, 1, 1, 1, 0.5, 0.5), np.eye(4)), State.from_splats(splat, engine.device)
    ordinary, linear = (engine.render(replace(state, linear=on), camera).colour[0, 0].tolist() for on in (False, True))
    assert ordinary == pytest.approx([0.5, 0.5 * np.exp(-0.5 / (0.25 + 0.3))], abs=1e-3)
    assert linear == pytest.approx([0.735, 1.055 * (0.5 * np.exp(-0.5 / 0.25)) ** (1 / 2.4) - 0.055], abs=2e-3)


@only("cpu", "portable")
@pytest.mark.parametrize("poison", [float("nan"), float("inf"), 1e30, -1e30])
def test_a_broken_splat_does_not_spread(engine, poison):
    splats = Scene().splats()
    for first, values in enumerate(vars(splats).values()):
        values[first * 10 : first * 10 + 10] = poison
    state = after_steps(engine, Scene(), splats=splats)
    assert state.table[50:].isfinite().all()
    assert state.pull.isfinite().all()


@only("cpu", "portable")
def test_a_target_of_another_size_is_refused(engine):
    with pytest.raises(ValueError, match="last render"):
        after_steps(engine, Scene(), target=Scene(width=8).target(engine.device))


def test_the_image_is_the_judges(outside, tmp_path, monkeypatch):
    from dualsplat_shared.splats import write_ply

    monkeypatch.syspath_prepend(outside / "yardstick")
    import judge

    scene = Scene()
    write_ply(scene.splats(), tmp_path / "a.ply")
    inner, pose = scene.camera().intrinsics, scene.camera().camera_from_world[:3]
    calibration = judge.np.array([[inner.fx, 0, inner.cx], [0, inner.fy, inner.cy], [0, 0, 1]])
    expected = judge.render(judge.read_ply(tmp_path / "a.ply"), pose, calibration, scene.width, scene.height)
    assert measure(CpuEngine(), scene)["colour"].clamp(0, 1).permute(1, 2, 0).numpy() == pytest.approx(
        expected, abs=1e-3
    )
