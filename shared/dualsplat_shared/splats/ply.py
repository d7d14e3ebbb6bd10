"""The standard 3DGS PLY."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray
from plyfile import PlyData, PlyElement, PlyParseError

from dualsplat_shared.arrays import Floats
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import replacing
from dualsplat_shared.georeference import to_comments
from dualsplat_shared.splats.checks import bounded, reading, rest_degree, writable
from dualsplat_shared.splats.compressed_ply import unpack_ply
from dualsplat_shared.splats.harmonics import band_count, joined
from dualsplat_shared.splats.splats import Splats, assembled, by_block, to_logits

LINEAR_OPACITY = "opacity_linear"  # what splat-transform writes in place of the logit, after merging splats


def _names(rest: int, opacity: str = "opacity") -> list[str]:
    def numbered(prefix: str, count: int) -> list[str]:
        return [f"{prefix}_{n}" for n in range(count)]

    colour = [*numbered("f_dc", 3), *numbered("f_rest", rest)]
    return ["x", "y", "z", *colour, opacity, *numbered("scale", 3), *numbered("rot", 4)]


def write_ply(splats: Splats, path: Path, georeference: Floats | None = None) -> None:
    """Splats with a NaN or an infinity are left out, because one is enough to break a viewer."""
    splats = writable(splats, path)
    names = _names(3 * band_count(splats.degree))
    blank = np.broadcast_to(np.zeros((), [(name, "<f4") for name in names]), len(splats))
    header = PlyData([PlyElement.describe(blank, "vertex")], byte_order="<", comments=to_comments(georeference)).header

    def table(rows: slice) -> memoryview:  # plyfile would need a second copy of all the splats
        part = splats[rows]
        colour = part.sh[:, :, 0], *part.sh[:, :, 1:].swapaxes(0, 1)
        columns = part.means, *colour, part.logit_opacities[:, None], part.log_scales, part.quaternions
        return np.concatenate(columns, axis=1, out=np.empty((len(part), len(names)), "<f4")).data

    with replacing(path) as file:
        file.write(f"{header}\n".encode())
        file.writelines(by_block(len(splats), table))


def read_ply(path: Path) -> Splats:
    """Reads a compressed PLY too, because a file's name does not always say which it is."""
    with reading(path, "a Gaussian splat PLY", PlyParseError, KeyError, OverflowError):
        _check(read_header(path), path)
        ply = PlyData.read(str(path))
        return bounded(unpack_ply(ply, path) if "chunk" in ply else _unpack(np.asarray(ply["vertex"].data), path))


def read_header(path: Path) -> PlyData:
    with path.open("rb") as file:
        return PlyData._parse_header(file)  # plyfile has no public way to read the header alone


def _check(header: PlyData, path: Path) -> None:
    """Refuses what is no splat before plyfile spends time or memory on it."""
    names = {column.name for column in header["vertex"].properties}
    if not names & {"f_dc_0", "scale_0", "rot_0", "packed_position"}:
        if "face" in header and header["face"].count:
            raise DualSplatError(f"{path} is a mesh, not a Gaussian splat. Import it as an ordinary PLY.")
        raise DualSplatError(
            f"{path} is a plain point cloud, not a Gaussian splat: its points have no scale or rotation. "
            "Choose the file that the trainer wrote."
        )
    for element in header:
        if not 0 <= element.count * max(len(element.properties), 1) <= path.stat().st_size:
            raise ValueError(f"its header claims {element.count:,} rows of '{element.name}', which it cannot hold")


def _unpack(vertices: NDArray[Any], path: Path) -> Splats:
    present = vertices.dtype.names or ()
    degree, linear = rest_degree(present, path), LINEAR_OPACITY in present
    rest = 3 * band_count(degree)
    names = _names(rest, LINEAR_OPACITY if linear else "opacity")
    if missing := [name for name in names if name not in present]:
        raise DualSplatError(f"{path} is not a 3D Gaussian splat PLY: it lacks {', '.join(missing)}.")
    wanted = vertices[names]

    def part(rows: slice) -> Splats:
        table = structured_to_unstructured(wanted[rows], np.float32)
        means, constant, bands, opacities, scales, quaternions = np.hsplit(table, np.cumsum([3, 3, rest, 1, 3]))
        logits = to_logits(opacities[:, 0]) if linear else opacities[:, 0]
        return Splats(means, scales, quaternions, logits, joined(constant, bands.reshape(len(table), 3, rest // 3)))

    return assembled(len(vertices), degree, part)
