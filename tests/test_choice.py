"""Choosing the engine. The GPUs and the verdicts are made up, except where a test says that they are real."""

from dataclasses import replace

import pytest
import torch

from dualsplat import doctor
from dualsplat.engine import choice, gpus, trial
from dualsplat.engine.cpu import CpuEngine
from dualsplat.engine.gpus import Gpu, Survey
from dualsplat.engine.trial import Candidate, Verdict
from dualsplat_shared.errors import DualSplatError

CUDA, VULKAN = Gpu("cuda", "Card", "1"), Gpu("vulkan", "Card", "1")
SOFTWARE = Gpu("vulkan", "llvmpipe", "1", software=True)
REAL = gpus.survey().gpus


@pytest.fixture(autouse=True)
def no_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(choice.shutil, "which", lambda name: None)


@pytest.fixture
def machine(monkeypatch):
    """Sets up GPUs, and each trial's seconds or fault by the name of its API or engine. Returns the trials held."""

    def start(candidate):
        engine = CpuEngine()
        engine.name = candidate.engine
        return engine

    def set_up(*found, **outcomes):
        held = []

        def try_out(candidate, timed):
            held.append(candidate.gpu.api if candidate.engine == "portable" else candidate.engine)
            outcome = outcomes[held[-1]]
            return Verdict(outcome) if isinstance(outcome, str) else Verdict(None, outcome, 0.0)

        monkeypatch.setattr(gpus, "survey", lambda: Survey(found))
        monkeypatch.setattr(trial, "try_out", try_out)
        monkeypatch.setattr(Candidate, "start", start)
        monkeypatch.setattr("dualsplat.engine.verdicts.metadata.version", lambda library: "1")
        lacks_gsplat = None if "gsplat" in outcomes else "it finds no CUDA toolkit."
        monkeypatch.setattr(choice, "obstacle", {"portable": None, "gsplat": lacks_gsplat}.get)
        return held

    return set_up


def test_auto_probes_only_cuda_on_an_nvidia_gpu_and_caches_the_result(machine):
    probed = machine(CUDA, VULKAN, gsplat=0.001, cuda=0.005, vulkan=0.004, cpu=0.1)
    for _ in range(2):
        chosen = choice.choose_engine("auto")
        assert (chosen.engine.name, chosen.description, chosen.warning) == ("portable", "Card through CUDA", None)
        assert "portable on Card through CUDA, 5.0 ms" in chosen.reason
    assert probed == ["cuda", "cpu"]
    assert not choice.may_compile_gsplat("auto")
    assert choice.choose_engine("gsplat").engine.name == "gsplat"


def test_auto_selects_the_faster_of_two_different_gpus(machine):
    machine(CUDA, Gpu("vulkan", "Other", "1"), cuda=0.005, vulkan=0.004, cpu=0.1)
    assert choice.choose_engine("auto").description == "Other through Vulkan"


@pytest.mark.parametrize(
    ("visible", "cuda_uuid", "expected_index"),
    [("", None, 2), ("-1", None, 2), ("0", None, 2), ("1,0", None, 0), ("2", None, 2), ("0", b"b", 0)],
)
def test_vulkan_follows_cuda_visible_devices(visible, cuda_uuid, expected_index):
    devices = [(replace(VULKAN, index=2), b"a"), (VULKAN, b"b"), (replace(SOFTWARE, index=1), b"c")]
    assert gpus.select_vulkan_device(devices, visible, cuda_uuid).index == expected_index


def test_cuda_is_not_used_when_torch_has_no_kernels_for_the_gpu(monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(choice, "can_use_cuda", choice.can_use_cuda.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    assert choice.model_device("auto").type != "cuda"
    assert "no kernels for this GPU" in choice.obstacle("gsplat")


def test_a_new_driver_is_tried_again(machine):
    machine(VULKAN, vulkan="crashed")
    assert choice.choose_engine("auto").engine.name == "cpu"
    machine(Gpu("vulkan", "Card", "2"), vulkan=0.01, cpu=0.1)
    assert choice.choose_engine("auto").engine.name == "portable"


def test_a_gpu_slower_than_the_cpu_is_left_with_a_reason(machine):
    machine(VULKAN, vulkan=0.2, cpu=0.1)
    chosen = choice.choose_engine("auto")
    assert (chosen.engine.name, chosen.warning) == ("cpu", None)
    assert "200.0 ms" in chosen.reason


def test_an_engine_that_fails_is_named_and_the_next_is_taken(machine):
    machine(CUDA, VULKAN, gsplat="failed (cl : error D8021)", cuda="failed (invalid PTX)", vulkan=0.01, cpu=0.1)
    chosen = choice.choose_engine("auto")
    assert chosen.description == "Card through Vulkan"
    assert "invalid PTX" in chosen.warning
    with pytest.raises(DualSplatError, match="D8021"):
        choice.choose_engine("gsplat")


def test_falling_back_to_the_cpu_is_never_silent(machine):
    held = machine(VULKAN, vulkan="computes colour wrongly")
    for _ in range(2):
        chosen = choice.choose_engine("auto")
        assert chosen.engine.name == "cpu"
        assert chosen.warning.startswith("Training runs on the CPU. portable on Card through Vulkan computes colour")
    assert held == ["vulkan"]


def test_a_remembered_engine_that_no_longer_starts_costs_a_warning(machine, monkeypatch):
    def start(candidate):
        if candidate.gpu:
            raise RuntimeError("out of memory")
        return CpuEngine()

    machine(VULKAN, vulkan=0.01, cpu=0.1)
    monkeypatch.setattr(Candidate, "start", start)
    chosen = choice.choose_engine("auto")
    assert chosen.engine.name == "cpu"
    assert "out of memory" in chosen.warning
    with pytest.raises(DualSplatError, match="out of memory"):
        choice.choose_engine("portable")


@pytest.mark.parametrize(("wanted", "afresh"), [("portable", False), ("auto", True)])
def test_a_failure_is_tried_again_on_request(machine, wanted, afresh):
    machine(VULKAN, vulkan="failed (out of memory)")
    choice.choose_engine("auto")
    machine(VULKAN, vulkan=0.01, cpu=0.1)
    assert choice.choose_engine(wanted, afresh).engine.name == "portable"
    assert choice.choose_engine("auto").engine.name == "portable"


def test_a_software_driver_is_used_only_by_name(machine):
    held = machine(SOFTWARE, vulkan=None)
    chosen = choice.choose_engine("auto")
    assert (chosen.engine.name, chosen.warning, held) == ("cpu", None, [])
    assert "llvmpipe is a software driver" in chosen.reason
    assert "not a GPU" in choice.choose_engine("portable").warning


@pytest.mark.parametrize(("wanted", "why"), [("portable", "no GPU was found"), ("gsplat", "no CUDA toolkit")])
def test_an_engine_that_cannot_run_is_refused_by_name(machine, wanted, why):
    machine()
    with pytest.raises(DualSplatError, match=why):
        choice.choose_engine(wanted)


@pytest.mark.parametrize("content", ["{", "[]", '{"a": {"b": 1}}', '{"a": 1}'])
def test_a_damaged_memory_is_ignored(machine, tmp_path, content):
    (tmp_path / "dualsplat").mkdir()
    (tmp_path / "dualsplat/engines.json").write_text(content)
    machine(VULKAN, vulkan=0.01, cpu=0.1)
    assert choice.choose_engine("auto").engine.name == "portable"


def test_doctor_shows_the_choice_the_reason_and_the_fault(machine):
    machine(CUDA, VULKAN, cuda="crashed with status -11", vulkan=0.01, cpu=0.1)
    findings = {finding.subject: finding for finding in doctor.examine()}
    assert findings["Engine"].text.startswith("portable on Card through Vulkan")
    assert "10.0 ms" in findings["Why this engine"].text
    assert findings["GPU"].verdict == "problem"
    assert "status -11" in findings["GPU"].text


def test_the_models_take_any_gpu_that_torch_has(monkeypatch):
    monkeypatch.setattr(choice, "can_use_cuda", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [choice.model_device(wanted).type for wanted in ("auto", "cpu")] == ["mps", "cpu"]


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    """Sets code for a real trial's process to run first."""
    monkeypatch.syspath_prepend(tmp_path)
    return (tmp_path / "sitecustomize.py").write_text


def test_a_real_trial_that_crashes_gives_its_last_words(sabotage):
    sabotage("import os; os.write(2, b'device lost'); os._exit(139)")
    assert trial.try_out(Candidate("portable", VULKAN), None).fault == "crashed with status 139 (device lost)"


def test_a_real_trial_that_hangs_is_ended(sabotage, monkeypatch):
    monkeypatch.setitem(trial.PATIENCE, "portable", 1)
    sabotage("import time; time.sleep(60)")
    assert trial.try_out(Candidate("portable", VULKAN), None).fault == "gave no answer in 1 seconds"


@pytest.mark.skipif(not REAL or bool(choice.obstacle("portable")), reason="needs a GPU, or Mesa's software Vulkan")
def test_a_real_trial_finds_a_wrong_gradient(sabotage, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")  # compiled kernels are kept there too
    sabotage(
        "from dataclasses import replace; from dualsplat.engine.portable.steps import PortableEngine as Engine\n"
        "update = Engine.update\n"
        "Engine.update = lambda self, state, target, rates: update(self, state, replace(target, depth_weight=0), rates)"
    )
    fault = trial.try_out(Candidate("portable", REAL[0]), None).fault
    assert fault.startswith("computes pull, means")
    assert "colour" not in fault


def test_a_driver_that_crashes_when_asked_costs_a_warning(tmp_path, monkeypatch):
    (tmp_path / "driver.py").write_text("import os; os._exit(139)")
    monkeypatch.setattr(gpus, "__file__", str(tmp_path / "driver.py"))
    chosen = choice.choose_engine("auto")
    assert chosen.engine.name == "cpu"
    assert "driver failed when asked" in chosen.warning


def test_the_real_llvmpipe_is_known_as_software():
    mesa = [gpu for gpu in REAL if "llvmpipe" in gpu.name]
    if not mesa:
        pytest.skip("Mesa's software Vulkan is absent, or a GPU outranks it")
    assert mesa[0].software
    assert "software driver" in choice.choose_engine("auto").reason
