"""Benchmark every GPU engine that is present: conformance, the time of a step and its kernels, and a whole clean.

It needs no network. Without a GPU it runs small, on a software Vulkan driver or else on the CPU engine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dualsplat import DEMO
from dualsplat.engine import choice, conformance, gpus
from dualsplat.engine.conformance import Scene
from dualsplat.engine.losses import photometric_error
from dualsplat.engine.trial import Candidate, try_out
from dualsplat.evaluation import evaluate
from dualsplat.models import weights
from dualsplat_shared.capture import read_capture
from dualsplat_shared.run import RunFolder

Result = dict[str, Any]

FULL_SCENE = Scene(count=1_000_000, width=1600, height=1066, size=0.004)
SMALL_SCENE = Scene(count=2000, width=96, height=64, size=0.03)
SMALL_CLEAN_IMAGES = 3
PROFILED_STEPS = 10
MODELS = (weights.DINOV2, weights.sam2("tiny"))


def write_random_models(directory: Path) -> None:
    import transformers

    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    config = transformers.Dinov2WithRegistersConfig(hidden_size=384, num_attention_heads=6, patch_size=14)
    networks = transformers.Dinov2WithRegistersModel(config), transformers.Sam2Model(transformers.Sam2Config())
    for model, network in zip(MODELS, networks, strict=True):
        network.save_pretrained(directory / model.name)


def run_clean(candidate: Candidate, capture: Path, heldout: Path | None, run: RunFolder, flags: list[str]) -> Result:
    """Time `dualsplat clean` as a process, and score its result on `heldout` at the size that it trained at."""
    command = [sys.executable, "-m", "dualsplat", "clean", capture, "-o", run.root, f"--engine={candidate.engine}"]
    start = time.perf_counter()
    process = subprocess.run([*command, *flags], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if process.returncode:
        return {"error": f"exited with status {process.returncode}: {process.stderr[-2000:]}"}
    record = run.read()
    result = {"engine": record.engine, "seconds": seconds, "stage_seconds": record.seconds, "splats": record.splats}
    if heldout:
        scores = evaluate(run.root, heldout, record.side)
        result |= {"psnr": scores.psnr, "ssim": scores.ssim}
    return result


def make_gsplat_step(scene: Scene, device: torch.device, use_ssim: bool = True) -> Callable[[], Tensor]:
    """Return a step of `gsplat.rasterization` with fused Adam. SSIM is in plain torch.

    Without `use_ssim` the loss is L1 alone, which is a lower bound on the time of a loop with a fused SSIM.
    """
    import gsplat

    camera = scene.camera()
    columns = scene.state(device).columns
    target = scene.target(device).photo / 255
    values = vars(columns) | {"colours": columns.colours[:, None], "bands": columns.bands.mT}
    params = {name: value.contiguous().requires_grad_() for name, value in values.items()}
    groups = [{"params": [param], "lr": getattr(conformance.RATES, name)} for name, param in params.items()]
    optimizer = torch.optim.Adam(groups, eps=1e-15, fused=True)
    view_matrices = target.new_tensor(camera.camera_from_world)[None]
    intrinsics = target.new_tensor(camera.intrinsics.matrix)[None]

    def take_step() -> Tensor:
        images, _, _ = gsplat.rasterization(
            params["means"],
            params["quaternions"],
            params["log_scales"].exp(),
            params["logit_opacities"].sigmoid(),
            torch.cat([params["colours"], params["bands"]], dim=1),
            view_matrices,
            intrinsics,
            scene.width,
            scene.height,
            sh_degree=scene.degree,
            packed=False,
        )
        image = images[0].permute(2, 0, 1)
        loss = (photometric_error(image, target) if use_ssim else (image - target).abs()).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return take_step


def profile_kernels(take_step: Callable[[], Tensor]) -> dict[str, float]:
    """Return the microseconds per step of each CUDA kernel, slowest first."""
    float(take_step())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        losses = [take_step() for _ in range(PROFILED_STEPS)]
        float(losses[-1])
    totals = Counter[str]()
    for event in profiler.key_averages():
        totals[re.sub(r"^.*_kernel_\d+_(range_for_)?", "", event.key)] += event.device_time_total
    return {name: round(total / PROFILED_STEPS, 1) for name, total in totals.most_common() if total}


def measure_steps(candidates: list[Candidate], scene: Scene) -> Iterator[Result]:
    """Check and time each candidate in its own process. The profile and the gsplat loops run in this one."""
    passed = []
    for candidate in candidates:
        verdict = try_out(candidate, scene)
        result: Result = {"error": verdict.fault}
        if verdict.seconds is not None:
            passed.append(candidate)
            result = {"tolerance_fraction": verdict.worst, "ms": 1000 * verdict.seconds}
        yield {"check": "step", "subject": str(candidate), **result}
    for candidate in passed:
        if candidate.engine == "gsplat":
            for subject, use_ssim in (("gsplat loop", True), ("gsplat loop without SSIM", False)):
                seconds = conformance.step_seconds(make_gsplat_step(scene, torch.device("cuda"), use_ssim))
                yield {"check": "step", "subject": subject, "ms": 1000 * seconds}
        elif candidate.gpu and candidate.gpu.api == "cuda" and choice.model_device("auto").type == "cuda":
            kernels = profile_kernels(conformance.stepper(candidate.start(), scene))
            yield {"check": "kernels", "subject": str(candidate), "microseconds": kernels}


def run_benchmark(options: argparse.Namespace, directory: Path) -> Iterator[Result]:
    survey = gpus.survey()
    hardware = tuple(gpu for gpu in survey.gpus if not gpu.software)
    is_small = options.small or not hardware
    scene = SMALL_SCENE if is_small else FULL_SCENE
    candidates = choice.candidates(hardware or survey.gpus) or [choice.CPU]
    candidates = [candidate for candidate in candidates if candidate.engine not in options.skip]
    has_weights = all(weights.locate(model, options.models) for model in MODELS)
    yield {
        "check": "machine",
        "subject": choice.describe(torch.device("cpu")),
        "gpus": list(map(str, hardware)),
        "torch": torch.__version__,
        "unavailable": {engine: reason for engine in ("gsplat", "portable") if (reason := choice.obstacle(engine))},
        "scene": str(scene),
        "weights": "pretrained" if has_weights else "random",
    } | ({"error": " ".join(survey.faults)} if survey.faults else {})
    yield from measure_steps(candidates, scene)

    flags = [f"--models={options.models}"] if options.models else []
    if not has_weights:
        write_random_models(directory / "models")
        flags = [f"--models={directory / 'models'}"]
    capture, heldout = options.capture or DEMO / "capture", options.heldout
    if options.capture is None:
        heldout = DEMO / "answers/heldout"
    if is_small:
        names = [camera.name for camera in read_capture(capture).cameras[SMALL_CLEAN_IMAGES:]]
        flags += ["--preset=draft", "--side=64", "--steps=10", "--leave-out", *names]
    # The candidate that `--engine auto` prefers: portable, on its first API.
    for candidate in sorted(candidates, key=lambda candidate: candidate.engine == "gsplat")[:1]:
        run = RunFolder(directory / "run")
        yield {"check": "clean", "subject": str(candidate), **run_clean(candidate, capture, heldout, run, flags)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, help="the JSON file to write all results to")
    parser.add_argument("--capture", type=Path, help="the capture to clean, with its poses (default: the demo)")
    parser.add_argument("--heldout", type=Path, help="clean held-out views of --capture, to score the result on")
    parser.add_argument("--models", help="as for `dualsplat clean`")
    parser.add_argument("--skip", nargs="+", default=(), choices=("gsplat", "portable"), help="engines not to run")
    parser.add_argument("--small", action="store_true", help="run small even on a GPU")
    options = parser.parse_args()
    os.environ.setdefault("MAX_JOBS", str(os.cpu_count() or 1))  # for gsplat's compilation
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for result in run_benchmark(options, Path(directory)):  # written at once, in case the run is interrupted
            results.append(result)
            print(json.dumps(result), flush=True)
            if options.output:
                options.output.write_text(json.dumps(results, indent=1))
    return int(any("error" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())
