"""The table of file formats, and reading and writing by a file's name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from plyfile import PlyParseError

from dualsplat_shared.arrays import Floats
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.georeference import SIDECAR_NAME, from_comments, read_sidecar, write_sidecar
from dualsplat_shared.splats.checks import bounded, reading, usable
from dualsplat_shared.splats.compressed_ply import write_compressed_ply
from dualsplat_shared.splats.dot_splat import read_dot_splat, write_dot_splat
from dualsplat_shared.splats.harmonics import MAX_DEGREE, band_count
from dualsplat_shared.splats.ply import read_header, read_ply, write_ply
from dualsplat_shared.splats.sog import META, palette_size, read_sog, write_sog
from dualsplat_shared.splats.splats import Splats
from dualsplat_shared.splats.spz import read_spz, write_spz


@dataclass(frozen=True)
class Format:
    extension: str
    label: str
    max_degree: int
    read: Callable[[Path], Splats]
    write: Callable[..., None]  # takes the splats, the path and, for a PLY, the georeference
    splat_bytes: float  # without bands
    band_bytes: Callable[[int, int], float]  # for that many splats with that many coefficients each

    def estimated_bytes(self, count: int, degree: int) -> int:
        """Less the header. For SPZ and SOG it is what trained scenes typically come to."""
        coefficients = 3 * band_count(min(degree, self.max_degree))
        return round(count * self.splat_bytes + (self.band_bytes(count, coefficients) if coefficients else 0))


PLY = Format(".ply", "PLY", MAX_DEGREE, read_ply, write_ply, 56, lambda n, c: 4 * n * c)
COMPRESSED_PLY = Format(
    ".compressed.ply", "Compressed PLY", MAX_DEGREE, read_ply, write_compressed_ply, 16 + 72 / 256, lambda n, c: n * c
)
SPZ = Format(".spz", "SPZ", MAX_DEGREE, read_spz, write_spz, 17, lambda n, c: 0.3 * n * c)
SPLAT = Format(".splat", "Splat", 0, read_dot_splat, write_dot_splat, 32, lambda n, c: 0)
SOG = Format(".sog", "SOG", MAX_DEGREE, read_sog, write_sog, 13, lambda n, c: 2 * n + 0.9 * palette_size(n) * c)
FORMATS = {kind.extension: kind for kind in (PLY, COMPRESSED_PLY, SPZ, SPLAT, SOG)}


def format_of(path: Path) -> Format:
    matches = [extension for extension in FORMATS if path.name.lower().endswith(extension)]
    if not matches:
        raise DualSplatError(f"{path} is not named as a splat file. Its name must end in one of {', '.join(FORMATS)}.")
    return FORMATS[max(matches, key=len)]


def read_splats(path: Path, warn: Callable[[str], object] = lambda text: None) -> Splats:
    """Any of the formats, or a loose SOG by its folder or its meta.json.

    The result is finite, in contiguous float32 arrays, and never empty. `warn` is told of broken splats left out.
    """
    if (path / META).is_file():
        path = path / META
    found = read_sog(path) if path.name == META else format_of(path).read(path)
    splats = usable(found, f"{path} holds no usable splat.")
    if len(splats) < len(found):
        warn(f"{len(found) - len(splats):,} of the {len(found):,} splats in {path} are broken, and were left out.")
    return splats


def get_sidecar_path(path: Path) -> Path | None:
    """Return the JSON file that holds the georeference of the splat file `path`. A PLY holds it in its header."""
    return None if path.name.lower().endswith(PLY.extension) else path.with_name(f"{path.name}.{SIDECAR_NAME}")


def read_georeference(path: Path) -> Floats | None:
    """Return the matrix [4, 4] from the coordinates of the splat file `path` to the map's, if it has one."""
    sidecar = get_sidecar_path(path.absolute())
    with reading(sidecar or path, "a georeferenced file", PlyParseError, KeyError, TypeError):
        return read_sidecar(sidecar) if sidecar else from_comments(read_header(path).comments)


def write_splats(splats: Splats, path: Path, georeference: Floats | None = None) -> None:
    """In the format that the name ends in. If it fails, a file that was there stays whole.

    Infinite opacity logits and flat axes are kept. Splats with any other infinity, or a NaN, are left out.
    `georeference` is what `read_georeference` then returns.
    """
    write = format_of(path).write
    try:
        if sidecar := get_sidecar_path(path):
            write(bounded(splats), path)
            write_sidecar(sidecar, georeference)
        else:
            write(bounded(splats), path, georeference)
    except OSError as error:
        raise DualSplatError(f"{path} cannot be written: {error.strerror or error}.") from None
