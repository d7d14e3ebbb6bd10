"""Times each command that works on a capture or a run, as whole processes, on the demo made larger.

python benchmarks/commands.py RUN [--photos N] [--side PIXELS] [--splats N] [--steps N] [--no-click]

RUN is kept, with its capture beside it, so that `blender.py --open RUN` can time the operators on it.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from dualsplat import DEMO
from dualsplat.engine import State, Target, cpu
from dualsplat.method.guided.recipe import RATES
from dualsplat.training.exposure import neutral
from dualsplat.training.views import Views
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.run import RunFolder
from dualsplat_shared.splats import read_ply
from memory import enlarge
from speed import timed

CLICK = "0000.jpg", "0.5", "0.5"
STEPS = 10  # that are timed one by one


def crowd(folder, count):
    """Strew untracked points around the capture's own, so that a short training can reach a large budget."""
    capture, random = read_capture(folder), np.random.default_rng(0)
    parents = random.integers(len(capture.points), size=max(0, count - len(capture.points)))
    points = np.concatenate([capture.points, capture.points[parents] + random.normal(0, 0.1, (len(parents), 3))])
    colours = np.concatenate([capture.colours, capture.colours[parents]])
    colmap.write_model(replace(capture, points=points, colours=colours), folder / "sparse/0", tracks=True)


def serial_share(capture, run, side):
    """A step's seconds on one thread, and the share of those that more threads could not take."""
    engine, shared = cpu.CpuEngine(), []
    state, views = State.from_splats(read_ply(RunFolder(run).splat), engine.device), Views(capture, engine.device)
    looks = [views.get(index, side) for index in range(STEPS + 1)]

    def on_one_core(work, *arguments):
        start = time.perf_counter()
        work(np.zeros(1, np.int64), *arguments)
        shared.append(time.perf_counter() - start)

    def step(view):
        engine.render(state, view.camera)
        engine.update(state, Target(view.photo, view.allowed, neutral(torch.device("cpu"))), RATES)

    step(looks.pop())
    with (
        patch.object(cpu, "on_all_cores", on_one_core),
        patch.object(cpu.binning, "on_all_cores", on_one_core),
        patch.object(cpu.loss, "on_all_cores", on_one_core),
    ):
        start = time.perf_counter()
        list(map(step, looks))
        seconds = time.perf_counter() - start
    return seconds / STEPS, 1 - sum(shared) / seconds


def main(options):
    run, capture = options.run, options.run.with_name(f"{options.run.name}-capture")
    enlarge(options.photos, capture, (options.side, options.side * 2 // 3))
    crowd(capture, options.splats // 2)
    flags = (f"--{name}={getattr(options, name)}" for name in ("side", "splats", "steps"))
    commands = [
        ("inspect", capture),
        ("clean", capture, "-o", run, "--plain", *flags),
        ("eval", run, DEMO / "answers/heldout"),
        *([("click", run, *CLICK)] if options.click else []),
        ("update", run),
        ("convert", run / "splat.ply", run.with_name(f"{run.name}.sog")),
    ]
    for command in commands:
        print("{:<8}{:7.1f} s {:4.1f} GB".format(command[0], *timed("-m", "dualsplat", *command)), flush=True)
        if command[0] in ("clean", "update"):
            print(f"        {(record := RunFolder(run).read()).splats:,} splats; seconds: {record.seconds}")
    seconds, share = serial_share(read_capture(capture), run, options.side)
    print(f"A step takes {1000 * seconds:.0f} ms on one thread, of which {share:.1%} is serial")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    for name, default in (("photos", 40), ("side", 480), ("splats", 50_000), ("steps", 400)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--no-click", dest="click", action="store_false")
    main(parser.parse_args())
