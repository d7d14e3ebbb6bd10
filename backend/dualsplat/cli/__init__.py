"""The `dualsplat` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import argparse
import io
import sys
from collections.abc import Sequence

from dualsplat import DualSplatError, __version__
from dualsplat.cli import checking, cleaning, converting, inspecting, serving
from dualsplat.cli.command import Command
from dualsplat.failures import translate_memory_errors

BAD_INPUT, INTERRUPTED = 2, 130  # exit statuses


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for a path that the stream cannot encode
    options = _parser().parse_args(arguments)
    try:
        with translate_memory_errors():
            return int(options.command(options) or 0)
    except (DualSplatError, OSError) as error:
        print(f"dualsplat: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("dualsplat: stopped. The same command resumes the run.", file=sys.stderr)
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dualsplat", description="Turn a capture full of passers-by into a clean splat.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Command) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command)
        return subparser

    for module in (cleaning, inspecting, checking, converting, serving):
        module.register(add)
    return parser
