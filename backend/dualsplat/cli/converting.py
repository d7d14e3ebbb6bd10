"""`convert`."""

import argparse
import sys
from pathlib import Path

from dualsplat import DualSplatError
from dualsplat.cli.command import AddCommand


def register(add: AddCommand) -> None:
    converting = add("convert", _convert)
    converting.add_argument("source", metavar="IN", type=Path, help="a splat file, or the folder of a loose SOG")
    converting.add_argument("target", metavar="OUT", type=Path, help="a .ply, .compressed.ply, .spz, .splat or .sog")
    converting.add_argument("--degree", type=int, choices=range(4), help="keep SH bands up to this degree")
    converting.add_argument("--count", metavar="N", type=int, help="keep the N most visible splats")
    converting.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")


def _convert(options: argparse.Namespace) -> None:
    """Convert between splat formats, by extension."""
    from dualsplat_shared.splats import (
        format_of,
        get_sidecar_path,
        read_georeference,
        read_splats,
        reduced,
        with_degree,
        write_splats,
    )

    target, kind = options.target, format_of(options.target)
    for path in filter(None, (target, get_sidecar_path(target))):
        if path.exists() and not options.overwrite:
            raise DualSplatError(f"{path} exists already. Choose another name, or add --overwrite.")
    splats = read_splats(options.source, _warn)
    wanted = splats.degree if options.degree is None else min(options.degree, splats.degree)
    if wanted > kind.max_degree:
        _warn(f"A {kind.extension} file holds no SH bands, so its colours will not change with the view.")
    splats = with_degree(splats, min(wanted, kind.max_degree))
    if options.count is not None:
        splats = reduced(splats, options.count)
    write_splats(splats, target, read_georeference(options.source))
    print(f"{target}: {len(splats):,} splats, SH degree {splats.degree}, {target.stat().st_size / 1e6:,.2f} MB")


def _warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)
