"""Gaussian splats: their files, and what is done to them on the way there."""

from dualsplat_shared.splats.axes import UP_AXES, Axes
from dualsplat_shared.splats.editing import merged, reduced, with_degree
from dualsplat_shared.splats.floaters import FloaterScores
from dualsplat_shared.splats.formats import (
    FORMATS,
    Format,
    format_of,
    get_sidecar_path,
    read_georeference,
    read_splats,
    write_splats,
)
from dualsplat_shared.splats.ply import read_ply, write_ply
from dualsplat_shared.splats.splats import Splats, to_logits
from dualsplat_shared.splats.transform import transformed

__all__ = [
    "FORMATS",
    "UP_AXES",
    "Axes",
    "FloaterScores",
    "Format",
    "Splats",
    "format_of",
    "get_sidecar_path",
    "merged",
    "read_georeference",
    "read_ply",
    "read_splats",
    "reduced",
    "to_logits",
    "transformed",
    "with_degree",
    "write_ply",
    "write_splats",
]
