"""Eq. 2 and its gradient. SSIM's window is separable: down the columns into a line, then along that line."""

import numpy as np

from dualsplat.engine.cpu.jit import claim, inline, kernel, on_all_cores
from dualsplat.engine.cpu.lanes import LANES, Lanes, full, lane_numbers, load, magnitude, store, total, where
from dualsplat.engine.interface import SSIM_RADIUS, SSIM_SHARE, SSIM_WINDOW, UNKNOWN_DEPTH, Target
from dualsplat.engine.maths.descent import ssim_terms
from dualsplat_shared.arrays import Bools, Bytes, Floats, Integers

STRIP = 32  # rows in a job
TAPS = len(SSIM_WINDOW)
_WINDOW = np.array(SSIM_WINDOW, np.float32)

# The planes kept for each colour: the two masked images, what scales the gradient, and SSIM's derivatives
# by the three local averages that the render enters.
RENDER, PHOTO, GAIN, BY_MEAN, BY_SQUARES, BY_CROSS = range(6)


class Loss:
    """The buffers for one image size. Planes have a border of zeros, and are whole vectors wide."""

    def __init__(self, height: int, width: int) -> None:
        self.size, stride = (height, width), -(-width // LANES) * LANES
        self._planes = np.zeros((3, height + 2 * SSIM_RADIUS, BY_CROSS + 1, stride), np.float32)
        self._sums = np.zeros(3 * height)
        self.gradient = np.zeros((4, height, stride), np.float32)

    def measure(self, image: Floats, target: Target) -> float:
        """The photometric loss of `image` [4, H, W]. The gradient of the whole loss is left in `gradient`."""
        height, width = self.size
        photo, keep, exposure = (part.contiguous().numpy() for part in (target.photo, target.keep, target.exposure))
        on_all_cores(_mask, image, photo, keep, exposure, self._planes)
        on_all_cores(_compare, self._planes, width, self._sums)
        on_all_cores(_spread, self._planes, self.gradient)
        if target.inverse_depth is None:
            self.gradient[3] = 0
        else:
            wanted = target.inverse_depth.contiguous().numpy()
            _depth(image[3], wanted, keep, target.depth_weight / keep.size, self.gradient[3])
        return float(self._sums.sum()) / (3 * height * width)


@inline
def _job_count(planes: Floats) -> int:
    height: int = planes.shape[1] - 2 * SSIM_RADIUS
    return 3 * -(-height // STRIP)


@inline
def _strip(job: int, planes: Floats) -> tuple[int, int, int]:
    """A job's colour and its range of image rows."""
    first = job // 3 * STRIP
    return job % 3, first, min(first + STRIP, planes.shape[1] - 2 * SSIM_RADIUS)


@inline
def _offset(planes: Floats, channel: int, row: int, plane: int) -> int:
    _, rows, count, stride = planes.shape
    offset: int = ((channel * rows + row + SSIM_RADIUS) * count + plane) * stride
    return offset


@inline
def _along(lines: Floats, line: int, x: int) -> Lanes:
    at, blurred = line * lines.shape[1] + LANES + x - SSIM_RADIUS, full(0)
    for tap in range(TAPS):
        blurred += _WINDOW[tap] * load(lines, at + tap)
    return blurred


@kernel
def _depth(found: Floats, wanted: Floats, keep: Bools, weight: float, gradient: Floats) -> None:
    for y in range(keep.shape[0]):
        for x in range(keep.shape[1]):
            known = keep[y, x] & (wanted[y, x] != UNKNOWN_DEPTH)
            gradient[y, x] = np.float32(weight) * np.sign(found[y, x] - wanted[y, x]) if known else np.float32(0)


@kernel
def _mask(jobs: Integers, image: Floats, photo: Bytes, keep: Bools, exposure: Floats, planes: Floats) -> None:
    for job in claim(jobs, _job_count(planes)):
        channel, first, end = _strip(job, planes)
        gain, offset, share = exposure[0, channel], exposure[1, channel], np.float32(1 / (3 * keep.size))
        for row in range(first, end):
            out, colours, levels, kept = (
                planes[channel, row + SSIM_RADIUS],
                image[channel, row],
                photo[channel, row],
                keep[row],
            )
            for x in range(len(kept)):
                out[RENDER, x] = np.float32(kept[x]) * (gain * colours[x] + offset)
            for x in range(len(kept)):
                out[PHOTO, x] = np.float32(kept[x]) * np.float32(levels[x]) / np.float32(255)
            for x in range(len(kept)):
                out[GAIN, x] = np.float32(kept[x]) * gain * share


@kernel
def _compare(jobs: Integers, planes: Floats, width: int, sums: Floats) -> None:
    stride = planes.shape[3]
    lines = np.zeros((4, stride + 2 * LANES), np.float32)
    for job in claim(jobs, _job_count(planes)):
        (channel, first, end), loss = _strip(job, planes), full(0)
        for row in range(first, end):
            for x in range(0, stride, LANES):
                mean_a = mean_b = squares = cross = full(0)
                for tap in range(TAPS):
                    at = _offset(planes, channel, row + tap - SSIM_RADIUS, RENDER) + x
                    a, b = load(planes, at), load(planes, at + PHOTO * stride)
                    weighted_a, weighted_b = _WINDOW[tap] * a, _WINDOW[tap] * b
                    mean_a, mean_b = mean_a + weighted_a, mean_b + weighted_b
                    squares, cross = squares + weighted_a * a + weighted_b * b, cross + weighted_a * b
                for line, blurred in enumerate((mean_a, mean_b, squares, cross)):
                    store(lines, line * lines.shape[1] + LANES + x, blurred)
            for x in range(0, stride, LANES):
                at, inside = _offset(planes, channel, row, RENDER) + x, lane_numbers() < width - x
                averages = _along(lines, 0, x), _along(lines, 1, x), _along(lines, 2, x), _along(lines, 3, x)
                ssim, by_mean, by_squares, by_cross = ssim_terms(*averages)
                store(planes, at + BY_MEAN * stride, where(inside, by_mean, 0))
                store(planes, at + BY_SQUARES * stride, where(inside, by_squares, 0))
                store(planes, at + BY_CROSS * stride, where(inside, by_cross, 0))
                l1 = magnitude(load(planes, at) - load(planes, at + PHOTO * stride))
                loss += where(inside, (1 - SSIM_SHARE) * l1 + SSIM_SHARE * (1 - ssim), 0)
        sums[job] = total(loss)


@kernel
def _spread(jobs: Integers, planes: Floats, gradient: Floats) -> None:
    _, height, stride = gradient.shape
    lines = np.zeros((3, stride + 2 * LANES), np.float32)
    for job in claim(jobs, _job_count(planes)):
        channel, first, end = _strip(job, planes)
        for row in range(first, end):
            for line in range(3):
                for x in range(0, stride, LANES):
                    blurred = full(0)
                    for tap in range(TAPS):
                        at = _offset(planes, channel, row + tap - SSIM_RADIUS, BY_MEAN + line) + x
                        blurred += _WINDOW[tap] * load(planes, at)
                    store(lines, line * lines.shape[1] + LANES + x, blurred)
            for x in range(0, stride, LANES):
                at = _offset(planes, channel, row, RENDER) + x
                a, b = load(planes, at), load(planes, at + PHOTO * stride)
                by_ssim = _along(lines, 0, x) + 2 * a * _along(lines, 1, x) + b * _along(lines, 2, x)
                by_l1 = where(a > b, 1, where(a < b, -1, 0))
                by_render = ((1 - SSIM_SHARE) * by_l1 - SSIM_SHARE * by_ssim) * load(planes, at + GAIN * stride)
                store(gradient, (channel * height + row) * stride + x, by_render)
