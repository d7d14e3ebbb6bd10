"""Running the solver in a process of its own. pycolmap cannot share one with torch and Pillow safely, nor be cancelled.

The child prints one JSON object a line: {"share": 0.4} as it goes, and then {"warnings": [...]} or {"error": "..."}.
"""

import json
import subprocess
import sys
from collections.abc import Generator, Iterable
from pathlib import Path
from threading import Thread
from typing import Any

from dualsplat.poses.folder import SolvedFolder
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event, Progress

STEPS = 1000
REPORT_SECONDS = 0.25


def run(source: Path, solved: SolvedFolder, masks: Path | None) -> Generator[Event, None, list[str]]:
    """Yields progress, and returns the warnings. Closing the generator ends the child."""
    paths = (source, solved.root, masks) if masks else (source, solved.root)
    command = [sys.executable, "-P", "-m", "dualsplat.poses.worker", *map(str, paths)]
    said: dict[str, Any] = {"share": 0.0}

    def listen(lines: Iterable[bytes]) -> None:
        for line in lines:
            said.update(json.loads(line))

    # Nothing is sent to the child. It watches its input only to learn that this process has died.
    with (
        solved.log.open("wb") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        listener = Thread(target=listen, args=(process.stdout,), daemon=True)
        listener.start()
        try:
            while listener.is_alive():
                yield Progress(int(said["share"] * STEPS), STEPS)
                listener.join(REPORT_SECONDS)
            process.wait()
        finally:
            process.kill()
            listener.join()
    if "error" in said:
        raise DualSplatError(said["error"])
    if "warnings" not in said:
        raise DualSplatError(
            f"The camera solver stopped on {source} (status {process.returncode}). "
            f"It may have run out of memory; {solved.log} has its last words."
        )
    yield Progress(STEPS, STEPS)
    return list(said["warnings"])
