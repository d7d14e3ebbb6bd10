"""Where a solved capture's files are."""

from dataclasses import dataclass
from pathlib import Path

from dualsplat_shared.capture.names import SOLVED_STAMP


@dataclass(frozen=True)
class SolvedFolder:
    root: Path

    @property
    def photos(self) -> Path:
        return self.root / "images"

    @property
    def model(self) -> Path:
        return self.root / "sparse/0"

    @property
    def masks(self) -> Path:
        return self.root / "masks"

    @property
    def stamp(self) -> Path:
        """Marks the folder as ours and, once it is complete, says what it was made from."""
        return self.root / SOLVED_STAMP

    @property
    def scratch(self) -> Path:
        return self.root / "work"

    @property
    def log(self) -> Path:
        return self.root / "solver.log"
