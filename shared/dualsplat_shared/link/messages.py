"""Every request, and the reply to it. A request can be sent twice without harm."""

from dataclasses import dataclass

from dualsplat_shared.arrays import Bytes
from dualsplat_shared.events import Event
from dualsplat_shared.tasks import Task

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Hello:
    """-> Welcome"""


@dataclass(frozen=True)
class Welcome:
    version: str
    owner: bool  # whether this client may name paths


@dataclass(frozen=True)
class Paths:
    """A capture and a run folder on the server's own disk."""

    source: str
    run: str


@dataclass(frozen=True)
class Uploaded:
    """A workspace that was filled with `Offer`. It holds `capture`, `run` and `masks`."""

    workspace: str


@dataclass(frozen=True)
class Start:
    """-> Done"""

    job: str  # chosen by the client
    task: Task
    place: Paths | Uploaded
    outlive: bool  # whether it goes on when the program that started the server has ended


@dataclass(frozen=True)
class Poll:
    """-> News. It is also the heartbeat."""

    job: str
    after: int  # the number of the last event that the client has


@dataclass(frozen=True)
class News:
    events: list[Event]  # without those that a later one has outdated
    last: int
    ahead: int  # jobs in the queue before this one
    ended: bool  # and there are no more events
    error: str | None


@dataclass(frozen=True)
class Cancel:
    """-> Done"""

    job: str


@dataclass(frozen=True)
class File:
    name: str  # relative, with forward slashes
    digest: str  # SHA-256
    size: int


@dataclass(frozen=True)
class Offer:
    """-> Wanted. Once nothing is wanted, the workspace holds these files."""

    workspace: str
    files: list[File]


@dataclass(frozen=True)
class Wanted:
    offsets: dict[str, int]  # by digest: how much the server has


@dataclass(frozen=True, eq=False)
class Put:
    """-> Done"""

    digest: str
    offset: int
    data: Bytes


@dataclass(frozen=True)
class List:
    """-> Listing, of the workspace's run folder."""

    workspace: str


@dataclass(frozen=True)
class Listing:
    files: list[File]


@dataclass(frozen=True)
class Get:
    """-> Chunk"""

    workspace: str
    name: str
    offset: int


@dataclass(frozen=True, eq=False)
class Chunk:
    data: Bytes


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Refused:
    reason: str


Request = Hello | Start | Poll | Cancel | Offer | Put | List | Get
Reply = Welcome | News | Wanted | Listing | Chunk | Done | Refused
