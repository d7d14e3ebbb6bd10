"""HDR video's pixels in sRGB. The curves are ITU-R BT.2100's, and white is BT.2408's.

FFmpeg's own tone mapping makes room for the brightest highlight that the format allows, and leaves the rest dark.
"""

import numpy as np

from dualsplat_shared import color
from dualsplat_shared.arrays import Bytes, Floats

PQ, HLG = 16, 18  # transfer curves, as ITU-T H.273 numbers them
WHITE_NITS, HLG_PEAK_NITS, PQ_PEAK_NITS = 203, 1000, 10_000
HLG_GAMMA = 1.2
LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
KNEE = 0.5  # of white: darker colours keep their light, and brighter ones are squeezed into what is left


def to_srgb(signal: Floats, curve: int, primaries: int) -> Bytes:
    """[H, W, 3] from 0 to 1. The mapping is the same for every frame, so that a surface keeps its colour."""
    nits = _pq_nits(signal) if curve == PQ else _hlg_nits(signal)
    matrix = color.get_srgb_matrix(primaries if primaries in color.PRIMARIES else color.BT2020).astype(np.float32)
    light = np.maximum(nits @ matrix.T / WHITE_NITS, 0)
    brightest = np.maximum(light.max(-1, keepdims=True), KNEE)
    light *= (1 - (1 - KNEE) ** 2 / (brightest + 1 - 2 * KNEE)) / brightest
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (encoded * 255).round().astype(np.uint8)


def _pq_nits(signal: Floats) -> Floats:
    root = signal ** (32 / 2523)
    nits: Floats = PQ_PEAK_NITS * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return nits


def _hlg_nits(signal: Floats) -> Floats:
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    nits: Floats = HLG_PEAK_NITS * scene * (scene @ LUMINANCE)[..., None] ** (HLG_GAMMA - 1)
    return nits
