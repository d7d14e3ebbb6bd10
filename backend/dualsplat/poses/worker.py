"""The solver's process: python -m dualsplat.poses.worker SOURCE FOLDER [MASKS]."""

import json
import os
import sys
from pathlib import Path
from threading import Thread
from typing import BinaryIO

from dualsplat.poses.folder import SolvedFolder
from dualsplat.stdio import detach_pipes
from dualsplat_shared.errors import DualSplatError


def _exit_when_closed(input_pipe: BinaryIO) -> None:
    os.read(input_pipe.fileno(), 1)
    os._exit(1)


def main(source: Path, folder: Path, masks: Path | None = None) -> None:
    input_pipe, output_pipe = detach_pipes()

    def send_message(**message: object) -> None:
        output_pipe.write(f"{json.dumps(message)}\n".encode())
        output_pipe.flush()

    import PIL.Image  # noqa: F401 - before pycolmap: the other order crashes at the first PNG write

    from dualsplat.poses.solving import complete

    # After the imports, so that no read is pending while their DLLs load.
    Thread(target=_exit_when_closed, args=(input_pipe,), daemon=True).start()
    try:
        send_message(warnings=complete(source, SolvedFolder(folder), masks, lambda share: send_message(share=share)))
    except (DualSplatError, OSError) as error:
        send_message(error=str(error))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
