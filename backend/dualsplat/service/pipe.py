"""The messages between the server and a worker, over the worker's standard input and output."""

import struct
from dataclasses import dataclass
from typing import IO, Any

from dualsplat_shared.events import Event
from dualsplat_shared.link import codec
from dualsplat_shared.tasks import Task

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Assignment:
    task: Task
    source: str
    run: str
    fence: str | None  # a folder that the capture may not reach out of


@dataclass(frozen=True)
class Ended:
    error: str | None


Report = Event | Ended


def send(pipe: IO[bytes], message: object) -> None:
    frames = codec.encode(message)
    pipe.write(b"".join([LENGTH.pack(len(frames)), *(LENGTH.pack(len(frame)) + frame for frame in frames)]))
    pipe.flush()


def receive(pipe: IO[bytes], kind: Any) -> Any:
    """Raises EOFError once the other side is gone."""

    def read(size: int) -> bytes:
        if len(data := pipe.read(size)) < size:
            raise EOFError
        return data

    def number() -> int:
        return int(LENGTH.unpack(read(LENGTH.size))[0])

    return codec.decode([read(number()) for _ in range(number())], kind)
