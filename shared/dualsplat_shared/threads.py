"""Pictures and blocks of splats, on several threads. Pillow and numpy release the GIL for them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from dualsplat_shared.generators import T

AHEAD = 8  # jobs. Each may hold a whole photo in memory


def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(AHEAD, os.cpu_count() or 1), "dualsplat-files")


def on_threads(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Their results in order. `jobs` is drawn from on this thread, and no faster than they are done."""
    begun: deque[Future[T]] = deque()
    with pool() as workers:
        for job in jobs:
            begun.append(workers.submit(job))
            if len(begun) > AHEAD:
                yield begun.popleft().result()
        yield from (future.result() for future in begun)
