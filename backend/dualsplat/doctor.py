"""Checking an installation."""

import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import torch

from dualsplat.engine import choice, conformance
from dualsplat.engine.reference import reference_engine
from dualsplat.models import weights
from dualsplat_shared import __version__, platforms

MODELS = {
    weights.sam2("tiny"): "draft and standard",
    weights.DINOV2: "every preset",
    weights.sam2("large"): "paper",
    weights.FIT3D: "paper",
    weights.DEPTH_ANYTHING: "paper",
}


@dataclass(frozen=True)
class Finding:
    """`subject` and `text` are for people. Programs read `check`, `verdict` and `details`."""

    check: Literal["software", "progress", "gpu", "engine", "engine_reason", "model_device", "torch_build", "model"]
    verdict: Literal["ok", "note", "problem"]
    subject: str
    text: str
    details: dict[str, str] = field(default_factory=dict)


def examine(models: str | None = None) -> Iterator[Finding]:
    versions = {"dualsplat": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    text = "DualSplat {dualsplat}, Python {python}, torch {torch}".format_map(versions)
    yield Finding("software", "ok", "Software", text, versions)
    yield from _check_engine()
    yield from _check_model_device()
    for model, presets in MODELS.items():
        yield _check_model(model, presets, models)


def _check_engine() -> Iterator[Finding]:
    yield Finding(
        "progress", "note", "Engine", "trying each one that is present. The first time, this compiles kernels."
    )
    selected = choice.choose_engine("auto", afresh=True)
    if selected.warning:
        yield Finding("gpu", "problem", "GPU", selected.warning)
    name = f"{selected.engine.name} on {selected.description}"
    details = {"engine": selected.engine.name, "device": selected.description, "reason": selected.reason}
    errors = conformance.differences(selected.engine, reference_engine(torch.device("cpu")), conformance.Scene())
    if failures := conformance.failures(errors):
        fix = "Update the driver, or use --engine cpu." if selected.engine.name != "cpu" else "Reinstall numba."
        yield Finding("engine", "problem", "Engine", f"{name} computes {', '.join(failures)} wrongly. {fix}", details)
    else:
        yield Finding("engine", "ok", "Engine", f"{name}. Its image and gradients match the reference.", details)
    yield Finding("engine_reason", "ok", "Why this engine", selected.reason)


def _check_model_device() -> Iterator[Finding]:
    device = choice.model_device("auto")
    yield Finding("model_device", "ok", "Device for the models", choice.describe(device), {"device": device.type})
    if device.type == "cpu" and (gpu := platforms.query_nvidia_gpu()):
        build = platforms.select_torch_build(sys.platform, gpu)
        fix = build.warning or f"Install torch from {build.index_url or 'the default index'}."
        text = f"torch {torch.__version__} cannot use the NVIDIA GPU, so the models run on the CPU. {fix}"
        yield Finding("torch_build", "note", "Build of torch", text)


def _check_model(model: weights.Weights, presets: str, models_directory: str | None) -> Finding:
    details = {"repository": model.repository}
    if directory := weights.locate(model, models_directory):
        return Finding("model", "ok", model.name, f"in {directory}", details | {"directory": str(directory)})
    if models_directory is None:
        text = "not downloaded yet. The first run that needs it fetches it"
    else:
        files = " and ".join(model.files)
        text = f"missing. Put {files} from huggingface.co/{model.repository} in {models_directory}/{model.name}"
    return Finding("model", "note", model.name, f"{text} ({presets}).", details)
