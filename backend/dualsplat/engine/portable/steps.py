"""The portable engine's training step: one kernel renders and one updates. Neither synchronizes with the host."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import quadrants as qd
from torch import Tensor

from dualsplat.engine.interface import Frame, Rates, Target, check_update
from dualsplat.engine.maths.records import CAMERA_COLUMNS, LINEAR, SCREEN_COLUMNS, camera_record
from dualsplat.engine.portable import blend, splats
from dualsplat.engine.portable.binning import Bins, bin_splats
from dualsplat.engine.portable.language import AnyArray, CameraRecord, FloatArray, IntArray, RateRecord, graph_kernel
from dualsplat.engine.portable.loss import LossBuffers, compute_loss
from dualsplat.engine.portable.memory import WORD_BYTES, Memory
from dualsplat.engine.portable.sorting import SortList, sort_items
from dualsplat.engine.state import COLUMNS, State
from dualsplat_shared.capture import Camera
from dualsplat_shared.errors import DualSplatError

MAX_SPLATS = (1 << 31) // (COLUMNS * WORD_BYTES) - 1  # kernels address an array with 32 bits


@dataclass(frozen=True)
class Workspace:
    """The device arrays of a step, for one splat count N and one image size."""

    camera: FloatArray  # [CAMERA_COLUMNS]: of the last render. Passing it again would cost host time
    screen: FloatArray  # [N, SCREEN_COLUMNS]
    boxes: IntArray  # [N, 4]
    visible: SortList
    bins: Bins
    image: FloatArray  # [CHANNELS, H, W]
    loss: LossBuffers
    grad_screen: FloatArray  # [N, SCREEN_COLUMNS]
    gradients: FloatArray  # [N, GRADIENT_COLUMNS]

    @classmethod
    def allocate(cls, memory: Memory, splat_count: int, height: int, width: int) -> Self:
        return cls(
            memory.scratch("camera", (CAMERA_COLUMNS,)),
            memory.scratch("screen", (splat_count, SCREEN_COLUMNS)),
            memory.scratch("boxes", (splat_count, 4), qd.i32),
            SortList.allocate(memory, "visible", splat_count),
            Bins.allocate(memory, splat_count, height, width),
            memory.scratch("image", (blend.CHANNELS, height, width)),
            LossBuffers.allocate(memory, height, width),
            memory.scratch("grad screen", (splat_count, SCREEN_COLUMNS)),
            memory.scratch("gradients", (splat_count, splats.GRADIENT_COLUMNS)),
        )


@graph_kernel
def _render(
    work: Workspace,
    table: FloatArray,
    splat_count: int,
    band_count: int,
    camera: CameraRecord,
    background: float,
    color: FloatArray,
    inverse_depth: FloatArray,
) -> None:
    for column in qd.static(range(CAMERA_COLUMNS)):
        work.camera[column] = camera[column]
    splats.project_splats(table, splat_count, band_count, work.camera, work.screen, work.boxes, work.visible)
    sort_items(work.visible, splats.DEPTH_BITS)
    bin_splats(work.screen, work.boxes, work.visible, work.bins)
    blend.blend_forward(work.screen, work.bins, camera[LINEAR] > 0, background, work.image, color, inverse_depth)


@graph_kernel
def _update(
    work: Workspace,
    table: FloatArray,
    exp_avg: FloatArray,
    exp_avg_sq: FloatArray,
    grad2d: FloatArray,
    visible_count: FloatArray,
    band_count: int,
    rates: RateRecord,
    target: AnyArray,
    mask: AnyArray,
    exposure: FloatArray,
    target_depth: FloatArray,
    depth_weight: float,
    loss: FloatArray,
) -> None:
    linear = work.camera[LINEAR] > 0
    compute_loss(work.image, linear, target, mask, exposure, target_depth, depth_weight, work.loss, loss)
    splats.clear_gradients(work.grad_screen)
    blend.blend_backward(work.screen, work.bins, work.image, work.loss.grad_image, work.grad_screen)
    splats.project_backward(
        table, work.camera, work.screen, work.grad_screen, work.visible, grad2d, visible_count, work.gradients
    )
    splats.step_adam(table, exp_avg, exp_avg_sq, band_count, rates, work.visible, work.gradients)


class PortableEngine:
    name = "portable"

    def __init__(self, memory: Memory) -> None:
        self.device = memory.device
        self._memory = memory
        self._workspaces: dict[tuple[int, int, int], Workspace] = {}  # only the current one

    def render(self, state: State, camera: Camera, backdrop: float = 0.0) -> Frame:
        memory = self._memory
        splat_count = len(state)
        size = camera.intrinsics.height, camera.intrinsics.width
        if splat_count > MAX_SPLATS:
            raise DualSplatError(f"The portable engine holds at most {MAX_SPLATS:,} splats. Set --splats lower.")
        self._shape = splat_count, *size
        if self._shape not in self._workspaces:
            self._workspaces.clear()  # first, so that its arrays can be freed to make room
            self._workspaces[self._shape] = Workspace.allocate(memory, *self._shape)
        state.table = memory.adopt(state.table)
        frame = Frame(memory.empty(3, *size), memory.empty(*size))
        _render(
            self._workspaces[self._shape],
            memory.array(state.table, written=False),
            splat_count,
            _count_bands(state),
            camera_record(camera, state.linear),
            backdrop,
            memory.array(frame.colour),
            memory.array(frame.inverse_depth),
        )
        return frame

    def update(self, state: State, target: Target, rates: Rates) -> Tensor:
        memory = self._memory
        splat_count, height, width = self._shape
        check_update(state, target, splat_count, (height, width))
        tensors = [*map(memory.adopt, (state.table, state.momentum, state.variance, state.pull, state.sightings))]
        state.table, state.momentum, state.variance, state.pull, state.sightings = tensors
        # Without a depth target, its weight is 0 and any 2D array of the same kind avoids a second compilation.
        target_depth = target.exposure if target.inverse_depth is None else target.inverse_depth
        depth_weight = 0.0 if target.inverse_depth is None else target.depth_weight / (height * width)
        loss = memory.empty()
        table, exp_avg, exp_avg_sq, grad2d, visible_count = map(memory.array, tensors)
        _update(
            self._workspaces[self._shape],
            table,
            exp_avg,
            exp_avg_sq,
            grad2d,
            visible_count,
            _count_bands(state),
            np.array(rates.correct_bias(state.steps + 1)),
            memory.constant(target.photo),
            memory.constant(target.keep),
            memory.constant(target.exposure),
            memory.constant(target_depth),
            depth_weight,
            memory.array(loss),
        )
        state.steps += 1
        return loss


def _count_bands(state: State) -> int:
    return (state.degree + 1) ** 2 - 1
