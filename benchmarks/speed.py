"""Times DualSplat beside a plain 3DGS trainer, as whole processes at 480 px. Run each once first, to compile.

python benchmarks/speed.py DATA [NAME ...]

DATA is as for quality.py, and also holds the other trainer as yardstick/train.py, which takes CAPTURE OUT.ply.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORK = {
    "fox": ["--plain --preset draft"],
    "train": ["--plain --preset draft"],
    "fox-crowd": ["--preset draft", "--preset standard"],
}


def timed(*command):
    """Seconds, and peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def psnr(result, heldout):
    return subprocess.check_output([sys.executable, "-m", "dualsplat", "eval", result, heldout], text=True).split()[1]


def main(data, names, scratch):
    print("| Capture | Run | PSNR | Seconds | Of the yardstick's | GB |")
    for name in names or WORK:
        capture, heldout, theirs = (
            data / "captures" / name,
            data / "answers" / name / "heldout",
            scratch / f"{name}.ply",
        )
        yardstick, memory = timed(data / "yardstick/train.py", capture, theirs)
        print(f"| {name} | yardstick | {psnr(theirs, heldout)} | {yardstick:.0f} | 1 | {memory:.1f} |", flush=True)
        for number, flags in enumerate(WORK.get(name, WORK["fox-crowd"])):
            run = scratch / f"{name}-{number}"
            seconds, memory = timed("-m", "dualsplat", "clean", capture, "-o", run, "--side=480", *flags.split())
            cells = (
                name,
                f"`{flags}`",
                psnr(run, heldout),
                f"{seconds:.0f}",
                f"{seconds / yardstick:.2f}",
                f"{memory:.1f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(options.data, options.names, Path(temporary))
