"""PlayCanvas's compressed PLY: 16 bytes a splat, measured within the bounds of its chunk, and a byte for each band."""

from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from plyfile import PlyData, PlyElement

from dualsplat_shared.arrays import Floats, Integers
from dualsplat_shared.files import replacing
from dualsplat_shared.georeference import to_comments
from dualsplat_shared.splats import packing
from dualsplat_shared.splats.checks import rest_degree, writable
from dualsplat_shared.splats.harmonics import band_count, from_colours, to_colours
from dualsplat_shared.splats.morton import morton_order
from dualsplat_shared.splats.splats import MAX_LOG_SCALE, Splats, assembled, by_block, to_logits

CHUNK = 256  # splats
GROUPS = ("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b")
BOUNDS = [f"{end}_{name}" for group in GROUPS for end in ("min", "max") for name in group]
WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
VECTOR_BITS, ROTATION_BITS, COLOUR_BITS = (11, 10, 11), (2, 10, 10, 10), (8, 8, 8, 8)
LEVELS = 2 ** np.array([VECTOR_BITS, VECTOR_BITS, COLOUR_BITS[:3]], np.float32) - 1  # [group, 3]
BAND_STEPS = 32  # to a unit, so a byte spans ±4


def write_compressed_ply(splats: Splats, path: Path, georeference: Floats | None = None) -> None:
    splats = writable(splats, path)
    count, order = len(splats), morton_order(splats.means)
    order = np.pad(order, (0, -count % CHUNK), "edge")
    bounds = np.empty((len(order) // CHUNK, len(BOUNDS)), "<f4")
    words = np.empty((len(order), len(WORDS)), "<u4")
    bands = np.empty((len(order), 3, band_count(splats.degree)), np.uint8)

    def fill(rows: slice) -> None:
        part = splats[order[rows]]
        bounds[rows.start // CHUNK : rows.stop // CHUNK], words[rows] = _pack(part)
        bands[rows] = packing.to_bytes(part.sh * BAND_STEPS + 127.5)[:, :, 1:]

    list(by_block(len(order), fill))
    tables = {"chunk": (bounds, BOUNDS), "vertex": (words[:count], WORDS)}
    if splats.degree:
        tables["sh"] = bands[:count].reshape(count, -1), _band_names(splats.degree)
    elements = [
        PlyElement.describe(unstructured_to_structured(table, names=names), element)
        for element, (table, names) in tables.items()
    ]
    with replacing(path) as file:
        PlyData(elements, byte_order="<", comments=to_comments(georeference)).write(file)


def _pack(splats: Splats) -> tuple[Floats, Integers]:
    """Whole chunks of splats -> their bounds [N / CHUNK, 18] and words [N, 4]."""
    groups = splats.means, np.clip(splats.log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE), to_colours(splats.sh[:, :, 0])
    values = np.array([group.T for group in groups], np.float64).reshape(3, 3, -1, CHUNK)
    low, high = values.min(axis=3, keepdims=True), values.max(axis=3, keepdims=True)
    means, scales, colours = np.rint(packing.to_shares(values, low, high).reshape(3, 3, -1) * LEVELS[:, :, None])
    largest, others = packing.to_smallest_three(splats.quaternions)
    words = (
        packing.to_words(means.T, VECTOR_BITS),
        packing.to_words(np.column_stack([largest, np.rint((others + 1) * 511.5)]), ROTATION_BITS),
        packing.to_words(scales.T, VECTOR_BITS),
        packing.to_words(np.column_stack([colours.T, np.rint(splats.opacities * 255)]), COLOUR_BITS),
    )
    return np.stack([low, high], axis=1).reshape(len(BOUNDS), -1).T, np.column_stack(words)


def unpack_ply(ply: PlyData, path: Path) -> Splats:
    """The splats of a PLY that has chunks."""
    words = structured_to_unstructured(np.asarray(ply["vertex"].data)[WORDS], np.uint32, casting="safe")
    chunks, count = ply["chunk"].data, len(words)
    degree = rest_degree(ply["sh"].data.dtype.names, path) if "sh" in ply else 0
    if len(chunks) * CHUNK < count or (degree and ply["sh"].count != count):
        raise ValueError(f"its chunks and bands do not cover its {count:,} splats")
    bands = np.empty((count, 0), np.uint8)
    if degree:
        bands = structured_to_unstructured(np.asarray(ply["sh"].data)[_band_names(degree)], np.uint8, casting="safe")

    bounds = np.empty((len(chunks), 3, 2, 3), np.float32)  # chunk, group, min or max, component
    bounds[:, 2] = [[0], [1]]  # colours span this in a file that gives them no bounds
    given = BOUNDS if "min_r" in chunks.dtype.names else BOUNDS[:12]
    bounds[:, : len(given) // 6] = structured_to_unstructured(chunks[given]).reshape(len(chunks), len(given) // 6, 2, 3)

    grids = np.array([bounds[:, :, 0], np.diff(bounds, axis=2)[:, :, 0] / LEVELS]).transpose(0, 2, 3, 1).copy()

    def part(rows: slice) -> Splats:
        widths = VECTOR_BITS, ROTATION_BITS, VECTOR_BITS, COLOUR_BITS
        position, rotation, scale, colour = map(packing.from_words, words[rows].T, widths)
        low, step = np.take(grids, np.arange(rows.start, rows.stop) // CHUNK, axis=3)
        levels = np.array([position.T, scale.T, colour.T[:3]], np.float32)
        means, scales, colours = (low + levels * step).swapaxes(1, 2)
        quaternions = packing.from_smallest_three(rotation[:, 0], rotation[:, 1:] / 511.5 - 1)
        sh = np.pad(bands[rows].reshape(len(means), 3, -1), ((0, 0), (0, 0), (1, 0))).astype(np.float32)
        sh -= 127.5
        sh /= BAND_STEPS
        sh[:, :, 0] = from_colours(colours)
        return Splats(means, scales, quaternions, to_logits(colour[:, 3] / 255), sh)

    return assembled(count, degree, part)


def _band_names(degree: int) -> list[str]:
    return [f"f_rest_{n}" for n in range(3 * band_count(degree))]
