"""Scoring a splat against photos that it was not trained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from dualsplat.engine import State
from dualsplat.engine.cpu import CpuEngine
from dualsplat.engine.losses import ssim
from dualsplat.failures import translate_memory_errors
from dualsplat.training.views import View, Views
from dualsplat_shared.capture import read_capture
from dualsplat_shared.fitting import fitted
from dualsplat_shared.run import RunFolder
from dualsplat_shared.settings import Settings
from dualsplat_shared.splats import read_splats

DEFAULT_SIDE = 480  # pixels


@dataclass(frozen=True)
class Scores:
    psnr: float  # dB, the mean over the photos
    ssim: float
    photos: int
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        return f"PSNR {self.psnr:.2f} dB, SSIM {self.ssim:.3f}, over {self.photos} photos"


@translate_memory_errors()
def evaluate(run: Path | str, heldout: Path | str, side: int = DEFAULT_SIDE) -> Scores:
    """Compare renders on black with the photos, shrunk to `side`. `run` is a run folder or a splat file."""
    Settings(side=side)  # checks the range
    scores = []
    for view, render in pairs(Path(run), Path(heldout), side):
        photo = view.colour * view.allowed
        error = (render - photo)[:, view.allowed].square().mean().clamp_min(1e-10)
        scores.append((float(-10 * error.log10()), float(ssim(render, photo)[:, view.allowed].mean())))
    psnr, similarity = np.mean(scores, axis=0).tolist()
    return Scores(psnr, similarity, len(scores), read_capture(Path(heldout)).warnings)


def pairs(run: Path, heldout: Path, side: int) -> Iterator[tuple[View, Tensor]]:
    """Each photo, and its render [3, H, W], which is black where the photo has no pixel."""
    engine, origin = CpuEngine(), np.zeros(3) if run.is_file() else np.array(RunFolder(run).read().origin)
    capture = read_capture(heldout).with_origin(origin)
    views = Views(fitted(capture), engine.device)
    state = State.from_splats(read_splats(run if run.is_file() else RunFolder(run).splat), engine.device)
    for view in views.each(side):
        yield view, engine.render(state, view.camera).colour.clamp(0, 1) * view.allowed
