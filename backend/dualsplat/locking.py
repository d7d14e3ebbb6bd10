"""The lock that keeps a second process from writing a run."""

from collections.abc import Generator
from contextlib import closing

from filelock import FileLock, Timeout

from dualsplat_shared.commit import commit_results
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event
from dualsplat_shared.run import RunFolder


def run_locked(run: RunFolder, work: Generator[Event, None, object]) -> Generator[Event, None, None]:
    """Finish an interrupted commit, and then run `work`, under the lock. The system releases a dead process's lock."""
    run.root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.lock, blocking=False, thread_local=False).acquire()
    except Timeout:
        raise DualSplatError(f"Another DualSplat is writing {run.root}. Stop it, or choose another folder.") from None
    with lock, closing(work):
        inode = run.lock.stat().st_ino
        run.identity()
        commit_results(run)
        try:
            for event in work:
                yield event
                _check_lock_file(run, inode)
        except (OSError, DualSplatError):
            _check_lock_file(run, inode)  # losing the directory is the cause of any error about a file in it
            raise


def _check_lock_file(run: RunFolder, inode: int) -> None:
    if not (run.lock.exists() and run.lock.stat().st_ino == inode):
        raise DualSplatError(
            f"The lock on {run.root} was lost: the directory or its .lock file was moved or deleted during the run. "
            "Run the command again to resume."
        ) from None
