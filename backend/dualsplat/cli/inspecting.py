"""`inspect`."""

import argparse
import json
from pathlib import Path

from dualsplat.cli.command import AddCommand
from dualsplat_shared.generators import finish


def register(add: AddCommand) -> None:
    parser = add("inspect", _inspect)
    parser.add_argument("capture", metavar="CAPTURE", type=Path, help="a folder, a pose file or a video")
    parser.add_argument("--masks", metavar="DIR", type=Path, help="your own masks, to count how many match")
    parser.add_argument("--solve", metavar="DIR", type=Path, help="make missing poses or points, as a capture in DIR")
    parser.add_argument("--overwrite", action="store_true", help="replace a solve of other files in DIR")
    parser.add_argument("--json", action="store_true", help="print JSON, with every camera")


def _inspect(options: argparse.Namespace) -> None:
    """Say what was found in a capture, and what is wrong with it."""
    from dualsplat.poses import open_capture
    from dualsplat.poses.inspection import inspect, inspect_capture

    if options.solve:
        from dualsplat.cli.terminal import Terminal

        with Terminal() as terminal:
            work = open_capture(options.capture, options.solve, options.masks, options.overwrite)
            capture = finish(work, terminal.show)
        found = inspect_capture(capture, options.masks)
    else:
        found = inspect(options.capture, options.masks)
    print(json.dumps(found.to_json()) if options.json else found)
