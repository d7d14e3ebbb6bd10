"""A client's side of moving files: the capture and the run go up by content hash, and the results come back."""

import hashlib
from collections.abc import Generator
from pathlib import Path

import numpy as np

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event, Progress, Stage
from dualsplat_shared.files import copy_file, replacing
from dualsplat_shared.generators import T
from dualsplat_shared.link import sharing
from dualsplat_shared.link.connection import Connection, Waiting
from dualsplat_shared.link.messages import CHUNK_BYTES, Chunk, Done, File, Get, List, Listing, Offer, Put, Wanted
from dualsplat_shared.run import RunFolder

INDIVISIBLE_ENTRIES = ("poses", "cameras")  # a commit replaces each as a whole
DOWNLOADED_RECORD = "server"  # the directory in staging for the server's run.json, which has the server's paths

Steps = Generator[Event | None, None, T]  # None stands for a wait


def upload(connection: Connection, workspace: str, named_paths: dict[str, Path]) -> Steps[None]:
    files, paths = list[File](), {}
    for name, path in named_paths.items():
        files.append((yield from sharing.describe(name, path, Progress(len(files), len(named_paths)))))
        paths[files[-1].digest] = path, files[-1].size
    wanted = (yield from connection.ask(Offer(workspace, files), Wanted)).offsets
    if not wanted.keys() <= paths.keys():
        raise DualSplatError("The backend asked for a file that it was not offered.")
    chunks = [(digest, at) for digest, start in wanted.items() for at in range(start, paths[digest][1], CHUNK_BYTES)]
    for done, (digest, offset) in enumerate(chunks, 1):
        data = np.frombuffer(sharing.chunk_of(paths[digest][0], offset), np.uint8)
        yield from connection.ask(Put(digest, offset, data), Done)
        yield Progress(done, len(chunks))
    if wanted and (yield from connection.ask(Offer(workspace, files), Wanted)).offsets:
        raise DualSplatError("A file changed while it was being sent. Try again.")


def download(connection: Connection, workspace: str, run: RunFolder, entries: tuple[str, ...]) -> Steps[None]:
    """Put the server's results in `entries` into `run.staging`, except those that `run` has."""
    yield Stage("download", "Fetching the results")
    listed_files = (yield from connection.ask(List(workspace), Listing)).files
    staged_paths = {file.name: sharing.result(run.staging.root, file.name) for file in listed_files}
    files = [file for file in listed_files if _get_entry(file) in entries]
    local_files = {}
    for name, path in sharing.results(run.root, entries):
        local_files[name] = yield from sharing.describe(name, path, Progress(0, len(files)))
    local_paths = {file.digest: run.root / name for name, file in local_files.items()}
    changed_files = {file for file in files if local_files.get(file.name) != file}
    replaced_entries = set(map(_get_entry, changed_files)).intersection(INDIVISIBLE_ENTRIES)
    for done, file in enumerate(files):
        if file.name == run.record.name:
            yield from _fetch(connection, workspace, file, run.staging.root / DOWNLOADED_RECORD / file.name)
        elif file in changed_files or _get_entry(file) in replaced_entries:
            if file.digest in local_paths:
                copy_file(local_paths[file.digest], staged_paths[file.name])
            else:
                yield from _fetch(connection, workspace, file, staged_paths[file.name])
        yield Progress(done, len(files))


def _get_entry(file: File) -> str:
    return file.name.partition("/")[0]


def _fetch(connection: Connection, workspace: str, file: File, path: Path) -> Waiting[None]:
    digest = hashlib.sha256()
    with replacing(path) as target:
        for offset in range(0, file.size, CHUNK_BYTES):
            data = (yield from connection.ask(Get(workspace, file.name, offset), Chunk)).data.tobytes()
            digest.update(data)
            target.write(data)
        if digest.hexdigest() != file.digest:
            raise DualSplatError(f"{file.name} arrived damaged. Try again.")
