"""The .splat file of antimatter15's viewer: 32 bytes a splat, with no header and no SH bands."""

from pathlib import Path

import numpy as np

from dualsplat_shared.files import replacing
from dualsplat_shared.rotations import normalised
from dualsplat_shared.splats.checks import bounded, reading, writable
from dualsplat_shared.splats.harmonics import from_colours, to_colours
from dualsplat_shared.splats.packing import to_bytes
from dualsplat_shared.splats.splats import MAX_LOG_SCALE, Splats, assembled, by_block, to_logits

RECORD = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 3), ("opacity", "u1"), ("turn", "u1", 4)])
MIN_SOUND = 0.5  # the share of records with no negative scale. Of random bytes, an eighth pass


def write_dot_splat(splats: Splats, path: Path) -> None:
    splats = writable(splats, path)
    with replacing(path) as file:
        file.writelines(by_block(len(splats), lambda rows: _pack(splats[rows])))


def _pack(splats: Splats) -> memoryview:
    records = np.empty(len(splats), RECORD)
    records["mean"], records["scale"] = splats.means, np.exp(np.minimum(splats.log_scales, MAX_LOG_SCALE))
    records["colour"] = to_bytes(to_colours(splats.sh[:, :, 0]) * 255)
    records["opacity"] = to_bytes(splats.opacities * 255)
    records["turn"] = to_bytes(normalised(splats.quaternions) * 128 + 128)
    return records.data


def read_dot_splat(path: Path) -> Splats:
    with reading(path, "a .splat file"):
        data = path.read_bytes()
        if len(data) % RECORD.itemsize:
            raise ValueError(f"its {len(data):,} bytes make no whole number of {RECORD.itemsize}-byte splats")
        records = np.frombuffer(data, RECORD)
        sample = records["scale"][:: len(records) // 1000 + 1]
        if (sample >= 0).all(axis=1).sum() < MIN_SOUND * len(sample):
            raise ValueError("most of its splats have a negative size")

    def part(rows: slice) -> Splats:
        means, scales, colours, opacities, turns = (records[name][rows] for name in RECORD.names or ())
        sh = from_colours(colours / 255)[:, :, None]
        return Splats(means, np.log(scales), turns / 128 - 1, to_logits(opacities / 255), sh)

    return bounded(assembled(len(records), 0, part))
