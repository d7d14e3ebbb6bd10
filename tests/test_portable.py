"""What only the portable engine has: its sort, its fixed list of pairs, and its memory. test_engines has the rest."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from conftest import CPU
from dualsplat import DEMO
from dualsplat.engine import Rates, State, choice, gpus
from dualsplat.engine.conformance import LARGE_SCENES, RATES, SCENES, Scene, differences, failures, stepper
from dualsplat.engine.cpu import CpuEngine
from dualsplat.engine.maths.geometry import MIN_POWER
from dualsplat.engine.portable import portable_engine
from dualsplat.engine.state import COLUMNS
from dualsplat.evaluation import evaluate
from dualsplat.training import seeds
from dualsplat.training.checkpoint import load_checkpoint, save_checkpoint
from dualsplat.training.density import Budget, Classic, cap_opacity
from dualsplat.training.loop import Guidance, train
from dualsplat.training.loop import Scene as Training
from dualsplat.training.memory import shrunk
from dualsplat.training.schedule import Schedule
from dualsplat.training.views import Views
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.splats import write_ply

PRESENT = [each for each in choice.candidates(gpus.survey().gpus) if each.engine == "portable"]
if not PRESENT:
    pytest.skip("needs a GPU, or Mesa's software Vulkan", allow_module_level=True)

import quadrants as qd  # noqa: E402
from quadrants.lang.kernel import Kernel  # noqa: E402

from dualsplat.engine.portable import binning, language, sorting, steps  # noqa: E402
from dualsplat.engine.portable.memory import Buffer, Memory, SeparateMemory  # noqa: E402


@pytest.fixture
def memory():
    PRESENT[0].start()
    return SeparateMemory()


@pytest.fixture
def engine(memory):
    return steps.PortableEngine(memory)


@pytest.fixture
def traffic(monkeypatch):
    """The numbers that cross between the host and the GPU, and the calls that wait for it."""
    seen = Counter()

    def spy(owner, name, amount):
        real = getattr(owner, name)

        def counted(*arguments):
            seen[name] += amount(*arguments)
            return real(*arguments)

        monkeypatch.setattr(owner, name, counted)

    spy(Buffer, "read", lambda buffer: int(np.prod(buffer.shape)))
    spy(Buffer, "write", lambda buffer, values: values.numel())
    spy(qd, "ndarray", lambda *_: 1)
    spy(qd.lang.impl.get_runtime(), "sync", lambda: 1)
    return seen


def take_steps(engine, state, count=1, target=None):
    for _ in range(count):
        engine.render(state, Scene().camera())
        loss = engine.update(state, target or Scene().target(CPU), RATES)
    return float(loss)


@language.kernel
def run_sort(data: sorting.SortList, key_bits: language.Ref) -> None:
    sorting.sort_items(data, key_bits)


@pytest.mark.parametrize(
    ("length", "capacity", "bits"), [(0, 9, 8), (1, 1, 8), (257, 300, 3), (20_000, 90_000, 16), (50_000, 50_000, 31)]
)
def test_sort_is_stable_and_removes_dropped_items(memory, length, capacity, bits):
    random = np.random.default_rng(length)
    keys = np.where(random.random(capacity) < 0.2, sorting.DROPPED, random.integers(0, 1 << bits, capacity))
    data = sorting.SortList.allocate(memory, "test", capacity)
    data.items.from_numpy(np.column_stack([keys, np.arange(capacity)]).astype(np.int32))
    data.lengths.from_numpy(np.array([length, -1], np.int32))
    run_sort(data, 16 if bits <= 16 else 32)
    actual = data.items.to_numpy()[: data.lengths.to_numpy()[sorting.KEPT]]
    expected = keys[:length].argsort(kind="stable")
    assert actual[:, sorting.SPLAT].tolist() == expected[keys[expected] != sorting.DROPPED].tolist()


@language.kernel
def apply_exp2(values: language.FloatArray) -> None:
    for index in values:
        values[index] = language.approximate_exp2(values[index])


def test_exp2_approximation_is_accurate_over_all_visible_alphas(memory):
    powers = np.linspace(MIN_POWER, 0, 1000, dtype=np.float32)
    apply_exp2(actual := powers.copy())
    assert actual == pytest.approx(np.exp2(powers), rel=3e-5)


@pytest.fixture
def large_tiles(monkeypatch):
    monkeypatch.setattr(binning, "MIN_LARGE_TILES", 0)


@pytest.mark.parametrize("scene", (SCENES | LARGE_SCENES).values(), ids=SCENES | LARGE_SCENES)
def test_large_tiles_match_cpu_engine(engine, large_tiles, scene):
    assert not failures(differences(engine, CpuEngine(), scene))


@pytest.mark.parametrize(("per_splat", "merge"), [(60, 0), (18, 1), (5, 2), (2, 4), (1, 16)])
def test_tiles_are_merged_when_intersections_overflow(memory, engine, large_tiles, monkeypatch, per_splat, merge):
    monkeypatch.setattr(binning, "CAPACITY_PER_SPLAT", per_splat)
    monkeypatch.setattr(binning, "CAPACITY_PER_TILE", 0)
    assert not failures(differences(engine, CpuEngine(), Scene(count=100, size=0.5, width=290, height=40)))
    assert memory.scratch("merge", (1,), qd.i32).to_numpy()[0] == merge


def test_tiles_are_merged_when_their_indices_exceed_the_sort_key(memory, engine, monkeypatch):
    monkeypatch.setattr(binning, "MIN_LARGE_TILES", 1 << 30)
    scene = Scene(count=30, size=0.02, width=2056, height=2056, degree=0)  # 257 x 257 small tiles
    actual, expected = (each.render(scene.state(CPU), scene.camera()).colour for each in (engine, CpuEngine()))
    assert memory.scratch("merge", (1,), qd.i32).to_numpy()[0] == 1
    assert (actual - expected).abs().max() < 0.01 < expected.max()


def test_tiles_inside_bounding_box_but_outside_ellipse_are_culled(memory, engine):
    scene = Scene(count=100, width=200, height=200)
    state = scene.state(CPU)
    state.columns.log_scales[:] = torch.tensor([0.5, 0.005, 0.005]).log()
    engine.render(state, scene.camera())
    in_boxes, kept = memory.scratch("intersections lengths", (2,), qd.i32).to_numpy()
    assert 0 < kept < 0.5 * in_boxes


def test_step_launches_two_kernels_and_compiles_each_once(engine, monkeypatch):
    state, target = Scene().state(CPU), Scene().target(CPU)
    take_steps(engine, state, 2, target)
    compiled_count = qd.lang.impl.get_runtime().get_num_compiled_functions()
    launch_kernel = Kernel.launch_kernel
    launched = []

    def record_launch(kernel, *arguments, **options):
        launched.append(kernel.func.__name__)
        return launch_kernel(kernel, *arguments, **options)

    monkeypatch.setattr(Kernel, "launch_kernel", record_launch)
    engine.render(state, Scene().camera())
    engine.update(state, replace(target, inverse_depth=None), RATES)
    assert launched == ["_render", "_update"]
    assert qd.lang.impl.get_runtime().get_num_compiled_functions() == compiled_count


def test_a_step_neither_copies_nor_waits(engine, traffic):
    state, scene = Scene().state(CPU), Scene()
    whole = scene.target(CPU)
    for step in range(6):
        if step == 3:
            assert traffic["write"]
            traffic.clear()
        frame = engine.render(state, scene.camera())
        loss = engine.update(state, replace(whole, photo=whole.photo[:3]), RATES)  # a new view, as the loop makes
        assert (len(state), frame.colour.shape, loss.device) == (scene.count, (3, scene.height, scene.width), CPU)
    assert not traffic


def test_a_preview_fetches_only_its_rows_and_growth_leaves_adams_moments(engine, traffic):
    state = Scene().state(CPU)
    take_steps(engine, state)
    traffic.clear()
    assert len(state.to_splats(slice(None, None, 10))) == 30
    assert traffic["read"] == state.table.numel() // 10
    traffic.clear()
    Budget(400).adjust(state, 1, 1, torch.Generator())
    assert traffic["read"] == state.table.numel() + 2 * len(state)


@pytest.mark.parametrize("density", [Budget(400), Classic(400)])
def test_what_torch_does_to_a_state_reaches_the_gpu(engine, density):
    def course(engine):
        state = Scene().state(CPU)
        take_steps(engine, state)
        state = density.adjust(state, 1, 1, torch.Generator().manual_seed(0))
        take_steps(engine, state)
        cap_opacity(state, 0.3)
        state.table.numpy()[:50, 0] += 0.5
        take_steps(engine, state)
        return state

    ours, theirs = course(engine), course(CpuEngine())
    for name in ("table", "momentum", "variance", "pull"):
        assert (getattr(ours, name) - getattr(theirs, name)).norm() < 0.01 * getattr(theirs, name).norm()


def test_a_view_of_the_table_that_is_held_over_a_render_can_still_be_written(engine):
    state = Scene().state(CPU)
    opacities = state.columns.logit_opacities
    assert engine.render(state, Scene().camera()).colour.any()
    opacities.fill_(-20)
    assert not engine.render(state, Scene().camera()).colour.any()


def test_a_mask_that_is_changed_in_place_is_sent_again(engine):
    state, target = Scene().state(CPU), Scene().target(CPU)
    assert take_steps(engine, state, target=target) > 0.1
    target.keep.fill_(False)
    assert take_steps(engine, state, target=target) == pytest.approx(0, abs=1e-6)


def test_losses_keep_their_values_until_they_are_read(engine):
    ours, theirs = (stepper(each, Scene()) for each in (engine, CpuEngine()))
    found, expected = [ours() for _ in range(4)], [theirs() for _ in range(4)]
    assert torch.stack(found).tolist() == pytest.approx(torch.tensor(expected).tolist(), abs=1e-5)
    assert torch.tensor(found).tolist() == [loss.item() for loss in found]


def test_arrays_of_sizes_no_longer_in_use_are_freed(engine, monkeypatch):
    monkeypatch.setattr("dualsplat.engine.portable.memory.MOST_IDLE_BYTES", 0)
    alive = []
    for count in range(300, 304):
        take_steps(engine, Scene(count=count).state(CPU))
        alive.append(qd.lang.impl.get_runtime().prog._get_num_ndarrays())
    assert alive[3] <= alive[1]


def test_a_full_gpu_is_a_memory_error_that_a_smaller_state_gets_past(engine, monkeypatch):
    allocate, scene = qd.ndarray, Scene(count=2000)

    def cramped(kind, shape):
        if shape == (scene.count, COLUMNS):
            raise RuntimeError("Assertion failure: res == RhiResult::success")
        return allocate(kind, shape)

    monkeypatch.setattr(qd, "ndarray", cramped)
    with pytest.raises(MemoryError):
        engine.render(state := scene.state(CPU), scene.camera())
    assert engine.render(shrunk(state), scene.camera()).colour.max() > 0


def test_kernels_can_work_on_torchs_own_tensors(memory):
    """As they do under CUDA. With tensors on the host, Quadrants copies them in and out at each launch."""
    if PRESENT[0].gpu.api == "cuda":
        pytest.skip("a CUDA graph takes no host tensors; test_engines.py covers torch's CUDA tensors")
    assert not failures(differences(steps.PortableEngine(Memory(CPU)), CpuEngine(), Scene()))


def test_a_checkpoint_from_one_engine_resumes_on_the_other(engine, tmp_path):
    def resumed(first, second):
        state = Scene().state(CPU)
        take_steps(first, state, 2)
        save_checkpoint(tmp_path / "checkpoint", state, None)
        state = load_checkpoint(tmp_path / "checkpoint", CPU, None)
        take_steps(second, state, 2)
        return state.table - Scene().state(CPU).table

    expected = resumed(CpuEngine(), CpuEngine())
    for first, second in ((engine, CpuEngine()), (CpuEngine(), engine)):
        assert (resumed(first, second) - expected).norm() < 0.02 * expected.norm()


def test_too_many_splats_are_refused(engine, monkeypatch):
    monkeypatch.setattr(steps, "MAX_SPLATS", 299)
    with pytest.raises(DualSplatError, match="at most 299 splats"):
        engine.render(Scene().state(CPU), Scene().camera())


def test_a_second_gpu_is_refused_and_the_first_goes_on(engine):
    with pytest.raises(DualSplatError, match="already trains on"):
        portable_engine(gpus.Gpu("metal", "Another", "1"))
    assert engine.render(Scene().state(CPU), Scene().camera()).colour.any()


def test_a_small_demo_trains_as_well_as_on_the_cpu(engine, demo, tmp_path):
    side, rates = 64, Rates(5e-4, 1.2e-2, 3e-3, 0.05, 1e-2, 1e-3)
    schedule = Schedule(120, side, rates, Budget(1500), range(20, 90, 20), mean_decay=0.1, steps_per_degree=30)
    masks = {camera.name: DEMO / f"answers/truth/{camera.name}.png" for camera in demo.cameras}
    views, first = Views(demo, CPU, masks), seeds.seed(demo.points[::8], demo.colours[::8], 0.3)

    def score(engine, until):
        training = Training(engine, State.from_splats(first, CPU))
        list(train(training, views, schedule, Guidance(), until))
        write_ply(training.state.to_splats(), tmp_path / "splat.ply")
        return evaluate(tmp_path / "splat.ply", DEMO / "answers/heldout", side).psnr

    untrained, ours, theirs = score(engine, 0), score(engine, schedule.steps), score(CpuEngine(), schedule.steps)
    assert ours > untrained + 4
    assert ours == pytest.approx(theirs, abs=0.3)
