"""`demo`, `clean`, `batch`, `click` and `update`."""

import argparse
import sys
from dataclasses import fields, replace
from pathlib import Path

from dualsplat import DEMO, Settings, clean, click, update
from dualsplat.cli.command import AddCommand
from dualsplat_shared.run import RunFolder


def register(add: AddCommand) -> None:
    demo = add("demo", _demo)
    demo.add_argument("-o", "--output", metavar="RUN", type=Path, help="the run folder (default: demo-run, replaced)")
    _add_settings(demo)

    cleaning = add("clean", _clean)
    cleaning.add_argument("capture", metavar="CAPTURE", type=Path, help="a folder, a pose file or a video")
    cleaning.add_argument("-o", "--output", metavar="RUN", type=Path, required=True, help="the run folder")
    _add_settings(cleaning)

    batch = add("batch", _batch)
    batch.add_argument("captures", metavar="CAPTURE", type=Path, nargs="+", help="folders, pose files or videos")
    batch.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="gets a run folder for each")
    batch.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster to run on; `local` starts one here")
    _add_settings(batch)

    clicking, updating = add("click", _click), add("update", _update)
    for parser in (clicking, updating):
        parser.add_argument("run", metavar="RUN", type=Path, help="a finished run folder")
    clicking.add_argument("photo", metavar="PHOTO", help="its name, as in masks/ without the .png")
    for axis, whole in (("x", "width, from the left"), ("y", "height, from the top")):
        clicking.add_argument(axis, type=float, help=f"as a share of the photo's {whole}")
    clicking.add_argument("--keep", action="store_true", help="keep the thing, and not remove it")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    for setting in fields(Settings):
        flag, (kind, text, choices) = (
            setting.name.replace("_", "-"),
            map(setting.metadata.get, ("kind", "help", "choices")),
        )
        if kind is bool:
            action = argparse.BooleanOptionalAction if setting.default is None else "store_true"
            parser.add_argument(f"--{flag}", action=action, help=text)
        elif kind is tuple:
            parser.add_argument(f"--{flag}", nargs="+", default=(), metavar="NAME", help=text)
        elif choices:
            default = f" (default: {setting.default})" if setting.default else ""
            parser.add_argument(f"--{flag}", choices=choices, default=setting.default, help=f"{text}{default}")
        else:
            parser.add_argument(f"--{flag}", type=kind or str, metavar="N" if kind is int else "DIR", help=text)


def _watch_clean(capture: Path, run: Path, settings: Settings) -> None:
    from dualsplat.cli.terminal import Terminal

    with Terminal() as terminal:
        clean(capture, run, settings, terminal.show)


def _clean(options: argparse.Namespace) -> None:
    """Find the passers-by in a capture and train a splat without them. Resumes an unfinished run."""
    _watch_clean(options.capture, options.output, Settings.from_values(vars(options)))


def _demo(options: argparse.Namespace) -> None:
    """Clean the capture that ships with DualSplat, and score the result."""
    from dualsplat.evaluation import evaluate

    run, settings = options.output or Path("demo-run"), Settings.from_values(vars(options))
    if not options.output and _is_demo_run(RunFolder(run)):
        settings = replace(settings, overwrite=True)
    _watch_clean(DEMO / "capture", run, settings)
    print(f"Against clean held-out views: {evaluate(run, DEMO / 'answers/heldout')}")


def _is_demo_run(run: RunFolder) -> bool:
    record = run.read_if_valid()
    return bool(record and any(Path(location).match("dualsplat/demo/capture") for location in record.capture))


def _batch(options: argparse.Namespace) -> int:
    """Clean many captures. One that fails does not stop the rest, and the same command resumes them all."""
    from dualsplat import batch
    from dualsplat.cli.terminal import summarise

    runs, settings, rows = batch.run_folders(options.captures, options.output), Settings.from_values(vars(options)), []
    for row in batch.on_ray(runs, settings, options.ray) if options.ray else batch.one_by_one(runs, settings):
        rows.append(row)
        print(f"{len(rows)} of {len(runs)}: {row.run.name} {'failed' if row.error else 'is done'}", file=sys.stderr)
    summarise(sorted(rows, key=lambda row: list(runs).index(row.capture)))
    return 1 if any(row.error for row in rows) else 0


def _click(options: argparse.Namespace) -> None:
    """Mark the thing at a point of a photo to be removed, in every photo. Then run `update`."""
    print(f"Marked it in {len(click(options.run, options.photo, options.x, options.y, options.keep))} photos.")


def _update(options: argparse.Namespace) -> None:
    """Retrain a finished run under its edits, and under whatever you have painted on the files in its masks/."""
    from dualsplat.cli.terminal import Terminal

    with Terminal() as terminal:
        update(options.run, terminal.show)
