"""The CPU engine: Numba kernels with explicit SIMD, on all cores."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from dualsplat.engine.cpu import blend, splats
from dualsplat.engine.cpu.binning import bin_splats
from dualsplat.engine.cpu.jit import on_all_cores
from dualsplat.engine.cpu.lanes import LANES
from dualsplat.engine.cpu.layout import TILE_HEIGHT, TILE_WIDTH
from dualsplat.engine.cpu.loss import Loss
from dualsplat.engine.interface import Frame, Rates, Target, check_update
from dualsplat.engine.maths import srgb
from dualsplat.engine.maths.records import camera_record
from dualsplat.engine.state import State
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Camera

HEADROOM = 1.5  # how much larger than needed a buffer is made


class CpuEngine:
    name = "cpu"
    device = torch.device("cpu")

    def __init__(self) -> None:
        self._buffers: dict[str, Floats] = {}
        self._loss = lru_cache(maxsize=4)(Loss)

    def render(self, state: State, camera: Camera, backdrop: float = 0.0) -> Frame:
        inner, self._camera = camera.intrinsics, camera_record(camera, state.linear)
        self._screen, boxes = self._vectors("screen", len(state)), np.empty((len(state), 4), np.int16)
        on_all_cores(splats.to_screen, state.table.numpy(), state.degree, self._camera, self._screen, boxes)

        self._bins = bin_splats(self._screen, boxes, -(-inner.width // TILE_WIDTH), -(-inner.height // TILE_HEIGHT))
        self._image = np.empty((4, inner.height, inner.width), np.float32)
        starts, entries, _ = self._bins
        self._hits = np.empty(len(entries), np.uint32)
        on_all_cores(blend.forward, self._screen, starts, entries, np.float32(backdrop), self._image, self._hits)
        image = torch.from_numpy(self._image)  # torch shares the curve among the cores, and numpy would not
        self._shown = torch.cat([srgb.to_srgb(image[:3]), image[3:]]) if state.linear else image
        return Frame(self._shown[:3], self._shown[3])

    def update(self, state: State, target: Target, rates: Rates) -> Tensor:
        size = self._image.shape[1:]
        check_update(state, target, len(self._screen), size)
        loss = self._loss(*size)
        value = loss.measure(self._shown.numpy(), target)
        if state.linear:
            torch.from_numpy(loss.gradient)[:3, :, : size[1]] *= srgb.slope(torch.from_numpy(self._image[:3]))

        screen, (starts, entries, first_pairs) = self._screen, self._bins
        pairs, written = self._vectors("pairs", len(entries)), np.zeros(len(entries), np.bool_)
        on_all_cores(blend.backward, screen, starts, entries, self._image, self._hits, loss.gradient, pairs, written)

        state.steps += 1
        optimised = state.table.numpy(), state.momentum.numpy(), state.variance.numpy()
        statistics, row = (state.pull.numpy(), state.sightings.numpy()), rates.for_step(state.steps).numpy()
        on_all_cores(
            splats.descend, optimised, statistics, state.degree, row, self._camera, screen, first_pairs, pairs, written
        )
        return torch.tensor(value)

    def _vectors(self, name: str, count: int) -> Floats:
        """[count, 16], reused from step to step. torch allocates it, because numpy does not align to cache lines."""
        if name not in self._buffers or len(self._buffers[name]) < count:
            self._buffers[name] = torch.empty(int(count * HEADROOM), LANES).numpy()
        return self._buffers[name][:count]
