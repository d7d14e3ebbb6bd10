"""What the subcommands' modules share."""

import argparse
from collections.abc import Callable
from typing import Protocol

Command = Callable[[argparse.Namespace], int | None]  # returns the exit status, unless that is 0


class AddCommand(Protocol):
    def __call__(self, name: str, command: Command) -> argparse.ArgumentParser:
        """Add a subcommand, whose docstring is its help. Returns the parser for its arguments."""
