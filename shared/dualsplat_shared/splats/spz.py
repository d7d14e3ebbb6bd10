"""Niantic's SPZ: an array of bytes for each attribute, under gzip in versions 2 and 3, and under Zstandard in 4.

Coordinates are taken and stored as they are, as splat-transform does. A file whose coordinate system extension names
other axes than the format's own, right-up-back, is converted to those.
"""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from dualsplat_shared.arrays import Bytes
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import replacing
from dualsplat_shared.splats import packing
from dualsplat_shared.splats.checks import checked_degree, reading, writable
from dualsplat_shared.splats.harmonics import band_count, joined
from dualsplat_shared.splats.splats import Splats, assembled, by_block, to_logits
from dualsplat_shared.splats.transform import transformed

MAGIC, GZIP_MAGIC, VERSION = b"NGSP", b"\x1f\x8b", 4
HEADER = struct.Struct("<4sIIBBBB")
CONTENTS_AT = struct.Struct("<I12x")  # follows the header in version 4
ENTRY = struct.Struct("<QQ")  # of the table of contents: a stream's packed and unpacked sizes
EXTENSION = struct.Struct("<II")  # its type, and the size of its payload
HAS_EXTENSIONS, COORDINATE_SYSTEM = 0x2, 0xADBE0003  # a header flag, and an extension type

USUAL_FRACTION_BITS, POSITION_BITS = 12, 23  # a position has a sign bit too
STEPS_PER_SPLAT = 32  # how finely positions are kept, against a typical splat's longest axis
MIN_LOG_SCALE, SCALE_STEPS = -10, 16  # steps to a unit
COLOUR_GAIN = 0.15
BAND_STEP = 8  # of 256: coarser bytes pack better
ROTATION_BITS = 2, 1, 9, 1, 9, 1, 9  # the largest of x, y, z, w; then each other one's sign and size
PIECE = 2**24  # bytes unpacked at a time, so that memory follows what a file holds and not what it claims


class Header(NamedTuple):
    magic: bytes
    version: int
    splats: int
    degree: int
    fraction_bits: int
    flags: int = 0
    streams: int = 0

    @property
    def widths(self) -> list[int]:
        """A splat's bytes of position, opacity, colour, scale, rotation and bands."""
        return [9, 1, 3, 3, 3 if self.version == 2 else 4, 3 * band_count(self.degree)]


def write_spz(splats: Splats, path: Path) -> None:
    import zstandard  # late: the Blenders of Linux distributions lack it, and only this format needs it

    splats = writable(splats, path)
    header = Header(MAGIC, VERSION, len(splats), splats.degree, _fraction_bits(splats, path))
    arrays = [np.empty((len(splats), width), np.uint8) for width in header.widths]

    def fill(rows: slice) -> None:
        for array, values in zip(arrays, _pack(splats[rows], header.fraction_bits), strict=True):
            array[rows] = values.reshape(array[rows].shape)

    list(by_block(len(splats), fill))
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)  # higher levels find little in such noise
    streams = [(compressor.compress(array.data), array.size) for array in arrays if array.size]
    with replacing(path) as file:
        file.write(HEADER.pack(*header._replace(streams=len(streams))))
        file.write(CONTENTS_AT.pack(HEADER.size + CONTENTS_AT.size))
        file.writelines(ENTRY.pack(len(stream), size) for stream, size in streams)
        file.writelines(stream for stream, _ in streams)


def _fraction_bits(splats: Splats, path: Path) -> int:
    """The usual number, or more for small splats, or as many as leave room for the farthest."""
    typical = float(np.median(splats.log_scales[:: len(splats) // 10_000 + 1].max(axis=1)))
    if not MIN_LOG_SCALE < typical < MIN_LOG_SCALE + 255 / SCALE_STEPS:
        raise DualSplatError(
            f"{path} was not written, because SPZ holds splats of sizes from 0.00005 to 379, and most of these are "
            f"{'larger' if typical > 0 else 'smaller'}. Scale the scene, or choose another format."
        )
    reach = max(float(np.abs(splats.means).max()), 1.0)
    room, needed = POSITION_BITS - math.frexp(reach)[1], -typical / math.log(2)
    if room < max(needed + 1, 0):
        raise DualSplatError(
            f"{path} was not written, because splats lie {reach:,.0f} units from the origin, and SPZ cannot place "
            "them finely enough over that distance. Crop the scene, move it to the origin, or choose another format."
        )
    return min(room, max(USUAL_FRACTION_BITS, math.ceil(needed + math.log2(STEPS_PER_SPLAT))))


def _pack(splats: Splats, fraction_bits: int) -> tuple[Bytes, ...]:
    fixed = np.minimum(np.rint(splats.means * 2.0**fraction_bits), 2**POSITION_BITS - 1).astype("<i4", order="C")
    largest, others = packing.to_smallest_three(np.roll(splats.quaternions, -1, axis=1))
    signed = np.stack([others < 0, np.rint(np.abs(others) * 511)], axis=2).reshape(-1, 6)
    steps = np.rint(np.clip(splats.sh, -1, 1) * (128 // BAND_STEP))
    return (
        fixed.view(np.uint8).reshape(-1, 4)[:, :3],
        packing.to_bytes(splats.opacities * 255),
        packing.to_bytes((splats.sh[:, :, 0] * COLOUR_GAIN + 0.5) * 255),
        packing.to_bytes((splats.log_scales - MIN_LOG_SCALE) * SCALE_STEPS),
        packing.to_words(np.column_stack([largest, signed]), ROTATION_BITS).astype("<u4").view(np.uint8),
        np.stack(list(packing.to_bytes(steps * BAND_STEP + 128)[:, :, 1:].swapaxes(0, 1)), axis=2),
    )


def read_spz(path: Path) -> Splats:
    import zstandard

    with reading(path, "an SPZ file", struct.error, EOFError, zlib.error, zstandard.ZstdError):
        data = path.read_bytes()
        read_streams = _gzip_streams if data.startswith(GZIP_MAGIC) else _zstandard_streams
        header, streams, extensions = read_streams(data, path)
        axis_signs = _get_axis_signs(extensions if header.flags & HAS_EXTENSIONS else b"", path)
    arrays = [stream.reshape(header.splats, width) for stream, width in zip(streams, header.widths, strict=True)]
    splats = assembled(header.splats, header.degree, lambda rows: _unpack(header, *(array[rows] for array in arrays)))
    return transformed(splats, np.diag([*axis_signs, 1.0])) if -1 in axis_signs else splats


def _get_axis_signs(extensions: bytes, path: Path) -> list[int]:
    """Return the factors of x, y and z that convert the stored coordinates to right-up-back."""
    offset = 0
    while offset < len(extensions):
        extension_type, size = EXTENSION.unpack_from(extensions, offset)
        offset += EXTENSION.size
        if extension_type == COORDINATE_SYSTEM and (code := struct.unpack_from("<I", extensions, offset)[0]):
            if code > 8:
                raise DualSplatError(f"{path} has the rotated coordinate system {code}. Export it again as RUB.")
            is_right, is_up, is_forward = ((code - 1) >> bit & 1 for bit in range(3))
            return [1 if is_right else -1, 1 if is_up else -1, -1 if is_forward else 1]
        offset += size
    return [1, 1, 1]


def _header(data: bytes, versions: tuple[int, ...], path: Path) -> Header:
    if len(data) < HEADER.size or not data.startswith(MAGIC):
        raise ValueError("it does not begin with an SPZ header")
    header = Header(*HEADER.unpack_from(data))
    if header.version not in versions:
        raise DualSplatError(f"{path} says it is SPZ version {header.version}. Export it again as version 2, 3 or 4.")
    checked_degree(header.degree, path)
    if header.fraction_bits > POSITION_BITS:
        raise ValueError(f"it claims positions with {header.fraction_bits} fractional bits")
    return header


def _gzip_streams(data: bytes, path: Path) -> tuple[Header, list[Bytes], bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        header = _header(file.read(HEADER.size), (2, 3), path)
        streams = [_take(file, header, width) for width in header.widths]
        extensions = file.read(PIECE)  # which also verifies the checksum
    return header, streams, extensions


def _zstandard_streams(data: bytes, path: Path) -> tuple[Header, list[Bytes], bytes]:
    import zstandard

    header = _header(data, (VERSION,), path)
    (contents,) = CONTENTS_AT.unpack_from(data, HEADER.size)
    start, streams = contents + header.streams * ENTRY.size, []
    for n, width in enumerate(header.widths):
        packed, unpacked = ENTRY.unpack_from(data, contents + n * ENTRY.size) if width * header.splats else (0, 0)
        if unpacked != width * header.splats or start + packed > len(data):
            raise _too_few(header)
        with zstandard.ZstdDecompressor().stream_reader(data[start : start + packed]) as file:
            streams.append(_take(file, header, width))
            file.read(1)  # to the checksum
        start += packed
    return header, streams, data[HEADER.size + CONTENTS_AT.size : contents]


def _take(file: IO[bytes] | gzip.GzipFile, header: Header, width: int) -> Bytes:
    """The next `width` bytes for each splat."""
    data, size = bytearray(), header.splats * width
    while len(data) < size:
        if not (piece := file.read(min(PIECE, size - len(data)))):
            raise _too_few(header)
        data += piece
    return np.frombuffer(data, np.uint8)


def _too_few(header: Header) -> ValueError:
    return ValueError(f"its header claims {header.splats:,} splats, which it does not hold")


def _unpack(header: Header, *arrays: Bytes) -> Splats:
    positions, opacities, colours, scales, rotations, bands = arrays
    low, middle, high = positions.reshape(-1, 3, 3).transpose(2, 0, 1)
    fixed = high.view(np.int8).astype(np.int32) << 16 | middle.astype(np.int32) << 8 | low
    if header.version == 2:
        quaternions = np.column_stack([packing.remainder(vector := rotations / 127.5 - 1), vector])
    else:
        fields = packing.from_words(rotations.view("<u4")[:, 0], ROTATION_BITS)
        others = (1 - 2.0 * fields[:, 1::2]) * fields[:, 2::2] / 511
        quaternions = np.roll(packing.from_smallest_three(fields[:, 0], others), 1, axis=1)
    higher = (bands.astype(np.float32) / 128 - 1).reshape(len(bands), band_count(header.degree), 3).swapaxes(1, 2)
    sh = joined((colours.astype(np.float32) / 255 - 0.5) / COLOUR_GAIN, higher)
    means, log_scales = fixed / 2**header.fraction_bits, scales / SCALE_STEPS + MIN_LOG_SCALE
    return Splats(means, log_scales, quaternions, to_logits(opacities[:, 0] / 255), sh)
