"""Trying an engine in a process of its own, where a driver that crashes or hangs harms nothing."""

import importlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from dualsplat.engine import conformance
from dualsplat.engine.conformance import Scene
from dualsplat.engine.cpu import CpuEngine
from dualsplat.engine.gpus import Gpu
from dualsplat.engine.interface import Engine
from dualsplat.engine.portable import portable_engine

# A tiny scene would time only the cost of a launch, which is lowest on the CPU.
TIMED = Scene(count=200_000, width=960, height=640, size=0.006)
TIMED_LENIENCE = 10  # times the tolerance: some of so many splats graze the near plane, where rounding shows
PATIENCE = {"cpu": 300, "portable": 300, "gsplat": 1800}  # seconds, compiling included
ERROR_TAIL = 600  # characters of a driver's or compiler's output, which ends with the cause


@dataclass(frozen=True)
class Candidate:
    engine: str
    gpu: Gpu | None = None

    def __str__(self) -> str:
        return f"{self.engine} on {self.gpu}" if self.gpu else self.engine

    def start(self) -> Engine:
        if self.gpu is None:
            return CpuEngine()
        if self.engine == "portable":
            return portable_engine(self.gpu)
        # torch's JIT looks for ninja on PATH, which lacks the environment's scripts unless it was activated.
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        if importlib.import_module("gsplat.cuda._backend")._C is None:  # the first import compiles it
            raise RuntimeError("gsplat finds no CUDA toolkit.")
        from dualsplat.engine.cuda import gsplat_engine

        return gsplat_engine(torch.device("cuda"))


@dataclass(frozen=True)
class Verdict:
    fault: str | None = None  # what follows the candidate's name in a sentence
    seconds: float | None = None  # for one step
    worst: float | None = None  # the largest difference from the CPU engine, as a share of its tolerance


def try_out(candidate: Candidate, timed: Scene | None) -> Verdict:
    """Check the candidate against the CPU engine and, if it is right, time its steps on that scene."""
    patience = PATIENCE[candidate.engine]
    with tempfile.TemporaryDirectory() as folder:
        answer, question = Path(folder, "verdict.json"), json.dumps([asdict(candidate), timed and asdict(timed)])
        command = [sys.executable, "-P", "-m", "dualsplat.engine.trial", question, str(answer)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            ended = subprocess.run(
                command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=patience
            )
        except subprocess.TimeoutExpired:
            return Verdict(f"gave no answer in {patience} seconds")
        if answer.is_file():
            return Verdict(**json.loads(answer.read_text()))
    said = _tail(ended.stderr.decode(errors="replace"))
    return Verdict(f"crashed with status {ended.returncode}" + (f" ({said})" if said else ""))


def failure(error: Exception) -> str:
    return f"failed ({_tail(str(error)) or type(error).__name__})"


def _tail(text: str) -> str:
    return " ".join(text.split())[-ERROR_TAIL:]


def _examine(candidate: Candidate, timed: Scene | None) -> Verdict:
    engine, worst = candidate.start(), 0.0
    checks = [(scene, 1) for scene in (conformance.SCENES | conformance.LARGE_SCENES).values()]
    checks += [(timed, TIMED_LENIENCE)] if timed else []
    for scene, lenience in checks if candidate.gpu else ():
        shares = {name: share / lenience for name, share in conformance.differences(engine, CpuEngine(), scene).items()}
        if wrong := conformance.failures(shares):
            return Verdict(f"computes {', '.join(wrong)} wrongly")
        worst = max(worst, *shares.values())
    seconds = conformance.step_seconds(conformance.stepper(engine, timed)) if timed else None
    return Verdict(None, seconds, worst)


def _main(question: str, answer: str) -> None:
    asked, timed = json.loads(question)
    try:
        verdict = _examine(Candidate(asked["engine"], asked["gpu"] and Gpu(**asked["gpu"])), timed and Scene(**timed))
    except Exception as error:  # drivers and compilers raise whatever their wrappers do
        verdict = Verdict(failure(error))
    Path(answer).write_text(json.dumps(asdict(verdict)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
