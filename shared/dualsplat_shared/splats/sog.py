"""PlayCanvas's SOG: lossless WebP images with a pixel for each splat, and a meta.json, in a zip or in a folder.

Versions 2 and 3 are read. Version 2 is written, because more viewers read it.
"""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dualsplat_shared.arrays import Bytes, Floats
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import replacing
from dualsplat_shared.splats import packing
from dualsplat_shared.splats.checks import checked_degree, reading, writable
from dualsplat_shared.splats.editing import visibility
from dualsplat_shared.splats.harmonics import band_count, joined
from dualsplat_shared.splats.morton import morton_order
from dualsplat_shared.splats.palettes import CODES, codebook, palette
from dualsplat_shared.splats.splats import MAX_LOG_SCALE, Splats, assembled, to_logits
from dualsplat_shared.threads import on_threads

META = "meta.json"
MIN_PALETTE, MAX_PALETTE, SPLATS_PER_ENTRY = 4096, 65536, 4
ENTRIES_PER_ROW = 64
MAX_BAND = 64.0  # far beyond any trained coefficient, and small enough to square
FIRST_TAG = 252  # version 2: a rotation's alpha is this plus the index of its largest component
FULL_OPACITY = 204  # version 3: the byte whose square stands for 1
MAX_MEMBER = 2**30  # bytes: the largest image that WebP allows
WEBP = {"lossless": True, "exact": True, "method": 1, "quality": 0}  # `exact` keeps the colour under zero alpha
FAULTS = (  # of zips, of images, and of JSON that has another shape
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, Image.DecompressionBombError),
    *(LookupError, TypeError, AttributeError, OverflowError),
)


def palette_size(count: int) -> int:
    return min(count, max(count // SPLATS_PER_ENTRY, MIN_PALETTE), MAX_PALETTE)


def write_sog(splats: Splats, path: Path) -> None:
    splats = writable(splats, path)
    order, width = morton_order(splats.means), 4 * math.ceil(math.sqrt(len(splats)) / 4)
    files: dict[str, bytes] = {}

    def image(name: str, pixels: Bytes, width: int = width) -> str:
        files[f"{name}.webp"] = _to_webp(pixels, width)
        return f"{name}.webp"

    def per_splat(name: str, *channels: Bytes) -> str:
        return image(name, np.take(np.column_stack(channels), order, axis=0))

    logs = np.sign(splats.means.T) * np.log1p(np.abs(splats.means.T), dtype=np.float64, order="C")
    low, high = np.array([(axis.min(), axis.max()) for axis in logs]).T
    upper, lower = np.divmod(np.rint(packing.to_shares(logs.T, low, high) * 65535).astype(np.uint16), 256)
    means = [per_splat("means_l", lower.astype(np.uint8)), per_splat("means_u", upper.astype(np.uint8))]
    largest, others = packing.to_smallest_three(splats.quaternions)
    quats = per_splat("quats", packing.to_bytes((others + 1) * 127.5), (FIRST_TAG + largest).astype(np.uint8))
    scale_codes, scales = codebook(np.clip(splats.log_scales, -MAX_LOG_SCALE, MAX_LOG_SCALE))
    colour_codes, colours = codebook(splats.sh[:, :, 0])
    sh0 = per_splat("sh0", colours, packing.to_bytes(splats.opacities * 255))
    meta = {
        "version": 2,
        "asset": {"generator": "DualSplat"},
        "count": len(splats),
        "means": {"mins": low.tolist(), "maxs": high.tolist(), "files": means},
        "scales": {"codebook": scale_codes.tolist(), "files": [per_splat("scales", scales)]},
        "quats": {"files": [quats]},
        "sh0": {"codebook": colour_codes.tolist(), "files": [sh0]},
    }
    if splats.degree:
        vectors = np.clip(splats.sh[:, :, 1:], -MAX_BAND, MAX_BAND).reshape(len(splats), -1)
        entries, labels = palette(vectors, _weights(splats), palette_size(len(splats)))
        bands = band_count(splats.degree)
        codes, indices = codebook(entries.reshape(-1, 3, bands).swapaxes(1, 2).reshape(-1, 3))
        label_bytes = labels.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3]
        names = [image("shN_centroids", indices, ENTRIES_PER_ROW * bands), per_splat("shN_labels", label_bytes)]
        meta["shN"] = {"count": len(entries), "bands": splats.degree, "codebook": codes.tolist(), "files": names}

    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in {**files, META: json.dumps(meta).encode()}.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # undated, so the same splats make the same file


def _weights(splats: Splats) -> Floats:
    """[N]: how much each splat's bands count in the palette. Damped, or a few large splats would take it all."""
    seen = visibility(splats)
    weights: Floats = np.clip(np.sqrt(seen / np.median(seen)), 0.01, 100).astype(np.float32)
    return weights


def _to_webp(pixels: Bytes, width: int) -> bytes:
    """[N, 3 or 4], row by row."""
    rows = np.pad(pixels, ((0, -len(pixels) % width), (0, 0))).reshape(-1, width, pixels.shape[1])
    Image.fromarray(rows).save(data := io.BytesIO(), "WEBP", **WEBP)
    return data.getvalue()


def read_sog(path: Path) -> Splats:
    """From a .sog, or from the meta.json of a loose one."""
    with reading(path, "a SOG file", *FAULTS):
        if path.suffix.lower() == ".json":
            return _unpack(json.loads(path.read_bytes()), lambda name: path.with_name(name).read_bytes(), path)
        with zipfile.ZipFile(path) as archive:

            def member(name: str) -> bytes:
                if name not in archive.namelist():
                    raise KeyError(name)
                if archive.getinfo(name).file_size > MAX_MEMBER:
                    raise ValueError(f"its {name} claims more bytes than any image has")
                return archive.read(name)

            return _unpack(json.loads(member(META)), member, path)


def _unpack(meta: dict[str, Any], load: Callable[[str], bytes], path: Path) -> Splats:
    if "means" not in meta:
        raise ValueError("it describes no splat positions")
    if (version := meta.get("version", 1)) not in (2, 3):
        raise DualSplatError(f"{path} is SOG version {version}. Export it again as version 2 or 3.")
    count, degree = meta["count"], checked_degree(meta["shN"]["bands"] if "shN" in meta else 0, path)

    def pixels(part: str, index: int = 0, needed: int = count) -> Bytes:
        name = meta[part]["files"][index]
        return _from_webp(load(name), name, needed)

    def codes(part: str) -> Floats:
        with np.errstate(over="ignore"):
            numbers = np.array(meta[part]["codebook"], np.float32)
        return np.pad(np.nan_to_num(numbers, nan=0), (0, CODES - len(numbers)), "edge")  # unused codes may be null

    images = ("means", 0), ("means", 1), ("quats", 0), ("scales", 0), ("sh0", 0)
    lower, upper, quats, scales, sh0 = on_threads(partial(pixels, *image) for image in images)
    low, high = np.array([meta["means"]["mins"], meta["means"]["maxs"]], np.float64).reshape(2, 3)
    scale_codes, colour_codes, levels = codes("scales"), codes("sh0"), np.arange(256)
    logits = to_logits(levels / 255 if version == 2 else (levels / FULL_OPACITY) ** 2)
    entries, labels = np.zeros((1, 3, 1), np.float32), np.zeros(count, np.uint32)
    if degree:
        bands, size = band_count(degree), meta["shN"]["count"]
        indices = pixels("shN", 0, size * bands)[:, :3].reshape(size, bands, 3).swapaxes(1, 2)
        entries = joined(np.zeros((size, 3), np.float32), codes("shN")[indices])
        labels = pixels("shN", 1).view("<u4")[:, 0] & (0xFFFF if version == 2 else 0xFFFFFF)
        if (labels >= size).any():
            raise ValueError(f"its splats refer to more than the {size:,} entries of its SH palette")

    def part(rows: slice) -> Splats:
        levels = (upper[rows].astype(np.uint16) << 8 | lower[rows]).T[:3].astype(float, order="C")
        logs = (low[:, None] + levels * ((high - low)[:, None] / 65535)).T
        means, quaternions = np.sign(logs) * np.expm1(np.abs(logs)), _quaternions(quats[rows], version)
        sh = entries.take(labels[rows], axis=0)
        sh[:, :, 0] = colour_codes.take(sh0[rows])[:, :3]
        return Splats(means, scale_codes.take(scales[rows])[:, :3], quaternions, logits.take(sh0[rows, 3]), sh)

    return assembled(count, degree, part)


def _from_webp(data: bytes, name: str, count: int) -> Bytes:
    """The first pixels, [count, 4]."""
    try:
        with Image.open(io.BytesIO(data), formats=["WEBP"]) as image:
            if not 0 <= count <= image.width * image.height:
                raise ValueError(f"it claims {count:,} pixels in {name}, which is {image.width}x{image.height}")
            return np.asarray(image.convert("RGBA")).reshape(-1, 4)[:count]
    except OSError:
        raise ValueError(f"{name} is not a whole WebP image") from None


def _quaternions(pixels: Bytes, version: int) -> Floats:
    if version == 2:
        return packing.from_smallest_three(pixels[:, 3] % 4, pixels[:, :3] / 127.5 - 1)
    vectors = (pixels[:, :3] - 128.0) / 127  # along the axis, and 1 long for a half turn
    quarters = np.linalg.norm(vectors, axis=1, keepdims=True) / 2
    return np.hstack([np.cos(np.pi * quarters), vectors * (np.pi / 2 * np.sinc(quarters))])
