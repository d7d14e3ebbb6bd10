"""Picking the engine, and saying why whenever a GPU goes unused."""

import importlib
import math
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch

from dualsplat.engine import gpus, trial, verdicts
from dualsplat.engine.devices import can_use_cuda
from dualsplat.engine.gpus import Gpu
from dualsplat.engine.interface import Engine
from dualsplat.engine.trial import Candidate, Verdict
from dualsplat_shared.errors import DualSplatError

CPU = Candidate("cpu")
ASKED_FOR, ON_THE_CPU = "It was asked for.", "Training runs on the CPU."
FIXES = {"gsplat": "Check that the CUDA toolkit matches torch's", "portable": "Update the graphics driver"}


@dataclass(frozen=True)
class Choice:
    engine: Engine
    warning: str | None = None
    description: str = ""  # of the device that the engine really runs on
    reason: str = ""


def may_compile_gsplat(wanted: str) -> bool:
    """Whether `choose_engine` can take minutes: gsplat compiles its CUDA code on first use."""
    return wanted == "gsplat" and obstacle("gsplat") is None


def choose_engine(wanted: str, afresh: bool = False) -> Choice:
    """`afresh` holds every trial again, whatever is remembered of it."""
    if wanted == "cpu":
        return _choice(CPU, ASKED_FOR, [])
    found = gpus.survey()
    return _fastest(found, afresh) if wanted == "auto" else _named(wanted, found, afresh)


def candidates(found: tuple[Gpu, ...]) -> list[Candidate]:
    """Each engine that is installed, on each of those GPUs that it can drive."""
    drivable = {"gsplat": [gpu for gpu in found if gpu.api == "cuda"], "portable": list(found)}
    return [Candidate(engine, gpu) for engine, its in drivable.items() for gpu in its if obstacle(engine) is None]


def _fastest(found: gpus.Survey, afresh: bool) -> Choice:
    """gsplat is not a candidate, because it compiles for minutes on first use."""
    real = tuple(gpu for gpu in found.gpus if not gpu.software)
    tried = _probe_engine("portable", real, afresh)
    problems = [*found.faults, *_faults(tried)]
    if any(verdict.fault is None for verdict in tried.values()):
        best, reason = _race(tried | {CPU: _verdict(CPU, afresh)})
        try:
            return _choice(best, reason, problems)
        except DualSplatError as error:
            return _choice(CPU, f"{best} did not start.", [ON_THE_CPU, *problems, str(error)])

    if real and not tried:
        problems.append(f"The portable engine cannot run: {obstacle('portable')}")
    elif not real and shutil.which("nvidia-smi"):
        problems.append("NVIDIA's driver is installed, but offers no GPU. If there is one, update the driver.")
    reason = f"No engine works on {real[0].name}." if real else "No GPU was found."
    if found.gpus and not real:
        reason += f" {found.gpus[0].name} is a software driver, which is slower than the CPU engine."
    return _choice(CPU, reason, problems and [ON_THE_CPU, *problems])


def _named(engine: str, found: gpus.Survey, afresh: bool) -> Choice:
    """A failure is not taken from memory here: whoever names an engine may just have mended it."""
    usable = tuple(gpu for gpu in found.gpus if not gpu.software) or found.gpus
    tried = _probe_engine(engine, usable, afresh, retry=True)
    problems = [*found.faults, *_faults(tried)]
    if all(verdict.fault for verdict in tried.values()):
        nothing = "no GPU was found. If there is one, update its driver."
        raise DualSplatError(f"The {engine} engine cannot run: {obstacle(engine) or ' '.join(problems) or nothing}")
    best, _ = _race(tried)
    if best.gpu and best.gpu.software:
        problems.append(f"{best.gpu.name} is a software driver, not a GPU. --engine cpu is much faster.")
    return _choice(best, ASKED_FOR, problems)


def _probe_engine(engine: str, devices: tuple[Gpu, ...], force: bool, retry: bool = False) -> dict[Candidate, Verdict]:
    """Probe `engine` on `devices` in order, skipping a GPU that passed through an earlier API.

    CUDA comes first. It shares memory with torch, which saves more time in a run than the timed step shows.
    """
    results: dict[Candidate, Verdict] = {}
    passed_names = set()
    for candidate in candidates(devices):
        if candidate.engine == engine and candidate.gpu and candidate.gpu.name not in passed_names:
            results[candidate] = _verdict(candidate, force, retry)
            if results[candidate].fault is None:
                passed_names.add(candidate.gpu.name)
    return results


def _verdict(candidate: Candidate, afresh: bool, retry: bool = False) -> Verdict:
    verdict = None if afresh else verdicts.recall(candidate)
    if verdict is None or (verdict.fault and retry):
        verdict = trial.try_out(candidate, None if candidate.gpu and candidate.gpu.software else trial.TIMED)
        verdicts.remember(candidate, verdict)
    return verdict


def _faults(tried: dict[Candidate, Verdict]) -> list[str]:
    return [
        f"{candidate} {verdict.fault}. {FIXES[candidate.engine]}, then run `dualsplat doctor` to try it again."
        for candidate, verdict in tried.items()
        if verdict.fault
    ]


def _race(tried: dict[Candidate, Verdict]) -> tuple[Candidate, str]:
    seconds = {candidate: verdict.seconds or math.inf for candidate, verdict in tried.items() if not verdict.fault}
    ranked = sorted(seconds, key=seconds.__getitem__)
    times = "; ".join(f"{candidate}, {1000 * seconds[candidate]:.1f} ms" for candidate in ranked)
    return ranked[0], f"It took a trial step the fastest of the engines that compute rightly: {times}."


def _choice(candidate: Candidate, reason: str, problems: list[str]) -> Choice:
    description = str(candidate.gpu or describe(torch.device("cpu")))
    try:
        engine = candidate.start()
    except (RuntimeError, ImportError, OSError) as error:  # it passed its trial, but that may be long ago
        raise DualSplatError(_faults({candidate: Verdict(trial.failure(error))})[0]) from None
    return Choice(engine, " ".join(problems) or None, description, reason)


def obstacle(engine: str) -> str | None:
    """What keeps an engine from being tried at all."""
    if engine == "portable":
        return None if find_spec("quadrants") else "quadrants is not installed. Install DualSplat again."
    if not torch.backends.cuda.is_built():
        return "this build of torch has no CUDA. Install a CUDA build, as pytorch.org describes."
    if not torch.cuda.is_available():
        return "torch finds no NVIDIA GPU. If there is one, update its driver."
    if not can_use_cuda():
        return f"torch {torch.__version__} has no kernels for this GPU. Install the CUDA build that supports it."
    if not find_spec("gsplat"):
        return "it is not installed. Run `pip install gsplat==1.5.3`."
    if find_spec("gsplat.csrc"):  # a precompiled wheel
        return None
    if sys.platform == "win32":
        return "gsplat 1.5.3 passes a compiler flag that MSVC rejects. Use --engine portable."
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "compiling it needs Python.h. Install Python's development headers, or use --engine portable."
    if not importlib.import_module("torch.utils.cpp_extension").CUDA_HOME:
        return f"it finds no CUDA toolkit. Install version {torch.version.cuda}, or use --engine portable."
    return None


def model_device(wanted: str) -> torch.device:
    """Where the pretrained models run: on any GPU that torch has, whichever engine trains."""
    if wanted != "cpu" and can_use_cuda():
        return torch.device("cuda")
    return torch.device("mps" if wanted != "cpu" and torch.backends.mps.is_available() else "cpu")


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU through MPS"
    return f"CPU, {torch.get_num_threads()} cores, {torch.backends.cpu.get_cpu_capability()}"
