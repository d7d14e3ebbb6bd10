"""Where an exported file lies in the map coordinates of a georeferenced capture.

A georeference is a float64 matrix [4, 4] from a file's coordinates to the map's. None means that there is none.
It is stored as `origin` and, unless they are the identity, `axes`: map position = axes @ position + origin.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.files import write_text

SIDECAR_NAME = "origin.json"
COMMENT_PREFIX = "georeference"
IDENTITY_TOLERANCE = 1e-6  # Blender's matrices are float32


def from_origin(origin: Floats | Sequence[float]) -> Floats | None:
    """Return the georeference of coordinates that are relative to `origin` [3], or None if `origin` is zero."""
    return _from_fields({"origin": list(origin)}) if any(origin) else None


def to_comments(georeference: Floats | None) -> list[str]:
    """Return the comments of a PLY header that hold `georeference`."""
    fields = {} if georeference is None else _to_fields(georeference)
    return [" ".join([COMMENT_PREFIX, key, *map(repr, values)]) for key, values in fields.items()]


def from_comments(comments: Iterable[str]) -> Floats | None:
    """Invert `to_comments`, ignoring other comments. Raise ValueError if the numbers are malformed."""
    rows = [comment.split()[1:] for comment in comments if comment.startswith(f"{COMMENT_PREFIX} ")]
    fields = {row[0]: list(map(float, row[1:])) for row in rows if row and row[0] in ("origin", "axes")}
    return _from_fields(fields) if "origin" in fields else None


def write_sidecar(path: Path, georeference: Floats | None) -> None:
    """Write `georeference` as JSON. For None, delete the sidecar of the file that was replaced."""
    if georeference is None:
        path.unlink(missing_ok=True)
    else:
        write_text(path, json.dumps(_to_fields(georeference)) + "\n")


def read_sidecar(path: Path) -> Floats | None:
    """Invert `write_sidecar`. Raise ValueError, KeyError or TypeError if the file is malformed."""
    return _from_fields(json.loads(path.read_bytes())) if path.is_file() else None


def _to_fields(georeference: Floats) -> dict[str, list[float]]:
    fields = {"origin": georeference[:3, 3].tolist()}
    if np.abs(georeference[:3, :3] - np.eye(3)).max() > IDENTITY_TOLERANCE:
        fields["axes"] = georeference[:3, :3].ravel().tolist()
    return fields


def _from_fields(fields: Mapping[str, Sequence[float]]) -> Floats:
    matrix = np.eye(4)
    matrix[:3, 3] = np.reshape(fields["origin"], 3)
    if "axes" in fields:
        matrix[:3, :3] = np.reshape(fields["axes"], (3, 3))
    if not np.isfinite(matrix).all():
        raise ValueError("its georeference has a value that is not a finite number")
    return matrix
