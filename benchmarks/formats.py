"""Time every splat format both ways, beside PlayCanvas's splat-transform when that is on the PATH.

python benchmarks/formats.py [--count N] [--degree D] [--scene FILE]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dualsplat_shared.splats import FORMATS, Splats, read_splats, write_splats

OURS = [sys.executable, "-m", "dualsplat", "convert", "--overwrite"]
THEIR_OPTIONS = ["--quiet", "--overwrite"]
THEY_ONLY_READ = {".splat"}
COLUMNS = "Format", "MB", "Write", "Read", "From PLY", "From PLY, theirs", "To PLY", "To PLY, theirs"


def random_scene(count: int, degree: int) -> Splats:
    """Noise with a trained scene's ranges. It packs worse than a real scene, and takes no less time."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal((count, *shape), np.float32)

    sh = normal(3, (degree + 1) ** 2) * 0.05
    sh[:, :, 0] *= 20
    return Splats(normal(3) * 3, normal(3) - 5, normal(4), normal() * 3, sh)


def seconds(work: Callable[[], object], repeats: int) -> str:
    """The quickest run's wall time, and in brackets the CPU time of all its threads and processes."""
    runs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        try:
            work()
        except subprocess.TimeoutExpired as late:
            return f"over {late.timeout:.0f}"
        runs.append((time.perf_counter() - wall, sum(os.times()[:4]) - cpu))
    return "{:.2f} ({:.2f})".format(*min(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1_000_000, help="random splats (default: a million)")
    parser.add_argument("--degree", type=int, choices=range(4), default=3, help="their SH degree (default: 3)")
    parser.add_argument("--scene", type=Path, help="a splat file to use instead")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each job (default: 3)")
    parser.add_argument("--limit", type=float, default=120, help="seconds until a command is stopped (default: 120)")
    parser.add_argument("--gpu", default="cpu", help="splat-transform's GPU index, for SOG (default: cpu)")
    options = parser.parse_args()
    splats = read_splats(options.scene) if options.scene else random_scene(options.count, options.degree)
    tool = shutil.which("splat-transform")
    theirs = [tool, *THEIR_OPTIONS, "--gpu", options.gpu] if tool else None

    def command(program: list[str] | None, source: Path, target: Path) -> str:
        if program is None:
            return "-"
        quietly = partial(subprocess.run, capture_output=True, check=True, timeout=options.limit)
        return seconds(partial(quietly, [*program, str(source), str(target)]), options.repeats)

    print(f"{len(splats):,} splats of SH degree {splats.degree}, on {os.cpu_count()} cores. Seconds: wall (CPU).")
    print("Write and Read are calls in Python. The others are whole commands; theirs is splat-transform.\n")
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    with tempfile.TemporaryDirectory() as folder:
        write_splats(splats, source := Path(folder, "source.ply"))
        for extension, kind in FORMATS.items():
            path, other, back = (Path(folder, name) for name in (f"a{extension}", f"b{extension}", "back.ply"))
            times = [
                seconds(partial(write_splats, splats, path), options.repeats),
                seconds(partial(read_splats, path), options.repeats),
                command(OURS, source, other),
                command(None if extension in THEY_ONLY_READ else theirs, source, other),
                command(OURS, path, back),
                command(theirs, path, back),
            ]
            print("|", " | ".join([kind.label, f"{path.stat().st_size / 1e6:.1f}", *times]), "|", flush=True)


if __name__ == "__main__":
    main()
