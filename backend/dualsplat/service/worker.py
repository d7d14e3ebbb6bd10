"""The process that does a server's work. It keeps the last run open, so that a click is answered at once."""

import os
import sys
import traceback
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from dualsplat.service import pipe
from dualsplat.stdio import detach_pipes
from dualsplat_shared.errors import DualSplatError


def main() -> None:
    orders, reports = detach_pipes()
    from dualsplat.pipeline import Pipeline  # before the thread: on Windows, a blocked read can stall a DLL's loading

    assignments: SimpleQueue[pipe.Assignment] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                assignments.put(pipe.receive(orders, pipe.Assignment))
        finally:
            os._exit(0)  # the server is gone. Every file is written atomically, so nothing is lost

    Thread(target=listen, daemon=True).start()
    pipeline = None
    while True:
        job, error = assignments.get(), None
        place = Path(job.source), Path(job.run), Path(job.fence) if job.fence else None
        if pipeline is None or pipeline.place != place:
            pipeline = Pipeline(*place)
        try:
            for event in pipeline.do(job.task):
                pipe.send(reports, event)
        except (DualSplatError, OSError) as refusal:
            error = str(refusal)
        except Exception as failure:
            traceback.print_exc(file=sys.stderr)
            error, pipeline = (
                f"The backend failed ({type(failure).__name__}: {failure}). Its log has the details.",
                None,
            )
        pipe.send(reports, pipe.Ended(error))


if __name__ == "__main__":
    main()
