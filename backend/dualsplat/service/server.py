"""The socket: who is let in, and the answer to each request."""

import traceback
from dataclasses import replace
from pathlib import Path
from threading import Event

import zmq
from zmq.utils import z85

from dualsplat.service.jobs import Job, Jobs
from dualsplat.service.keys import Keyring
from dualsplat.service.pipe import Assignment
from dualsplat.service.store import Store
from dualsplat_shared import __version__
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.inputs import SINGLE_MASK_NAME
from dualsplat_shared.link import codec
from dualsplat_shared.link import messages as m
from dualsplat_shared.link.connection import HEARTBEAT_MS, MAX_FRAME_BYTES
from dualsplat_shared.link.pairing import Pairing

OWNER = "(owner)"  # the holder of the connection file. No artist can have this name
TICK_MS = 20
MAX_FRAMES = 4  # in a request: the sender, its ticket, the header and a buffer


class Server:
    def __init__(self, address: str, keyring: Keyring | None, gpus: list[str], models: str | None) -> None:
        """Without a keyring it serves its owner alone."""
        self._keyring, self._models, self.jobs = keyring, models, Jobs(gpus)
        self._owner_key, self._owner_secret = zmq.curve_keypair()
        self._secret = keyring.server_secret() if keyring else zmq.curve_keypair()[1]
        self._context = zmq.Context()
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        socket = self._socket = self._context.socket(zmq.ROUTER)
        socket.curve_server, socket.curve_secretkey, socket.ipv6 = True, self._secret, address.startswith("[")
        socket.maxmsgsize, socket.rcvhwm, socket.sndhwm = MAX_FRAME_BYTES, 16, 64
        socket.heartbeat_ivl, socket.heartbeat_timeout = HEARTBEAT_MS, 3 * HEARTBEAT_MS
        try:
            socket.bind(f"tcp://{address}")
        except zmq.ZMQError as error:
            self.close()
            raise DualSplatError(f"Cannot listen on {address}: {error.strerror}. Give it as IP:PORT.") from None
        self.address = socket.getsockopt_string(zmq.LAST_ENDPOINT).removeprefix("tcp://")

    def owner(self) -> Pairing:
        return Pairing(self.address, zmq.curve_public(self._secret).decode(), self._owner_secret.decode())

    def serve(self, orphaned: Event) -> None:
        """Until `orphaned` is set and the jobs that may outlive their client are done."""
        poller = zmq.Poller()
        for socket in (self._gate, self._socket):
            poller.register(socket, zmq.POLLIN)
        while not orphaned.is_set() or any(job.outlive for job in self.jobs.unfinished):
            ready = dict(poller.poll(TICK_MS))
            if self._gate in ready:
                self._admit()
            if self._socket in ready:
                self._reply()
            self.jobs.advance()

    def close(self) -> None:
        self.jobs.close()
        self._context.destroy(linger=0)

    def _artist(self, key: str) -> str | None:
        return ((self._keyring.artists() if self._keyring else {}) | {self._owner_key.decode(): OWNER}).get(key)

    def _admit(self) -> None:
        """ZeroMQ's authentication protocol, ZAP. The client's key becomes the user id on each of its messages."""
        version, request, *_, key = self._gate.recv_multipart()
        user = z85.encode(key)
        self._gate.send_multipart([version, request, b"200" if self._artist(user.decode()) else b"400", b"", user, b""])

    def _reply(self) -> None:
        frames = self._socket.recv_multipart(copy=False)
        if len(frames) < 2:
            return
        reply: m.Reply
        try:
            if not (artist := self._artist(str(frames[1].get("User-Id")))):
                raise DualSplatError("This pairing code was revoked. Ask for a new one.")
            if len(frames) > MAX_FRAMES:
                raise DualSplatError("A message has too many parts.")
            reply = self._answer(artist, codec.decode([frame.bytes for frame in frames[2:]], m.Request))
        except DualSplatError as error:
            reply = m.Refused(str(error))
        except OSError as error:
            reply = m.Refused(f"The server cannot do that: {error.strerror}.")
        except Exception:  # one request must not take the other artists' jobs down with it
            traceback.print_exc()
            reply = m.Refused("The server cannot do that. Its log has the reason.")
        self._socket.send_multipart([frames[0].bytes, frames[1].bytes[:16], *codec.encode(reply)])

    def _answer(self, artist: str, request: m.Request) -> m.Reply:
        match request:
            case m.Hello():
                return m.Welcome(__version__, artist == OWNER)
            case m.Start():
                self.jobs.add(request.job, Job(artist, self._assignment(artist, request), request.outlive))
                self.jobs.advance()
            case m.Poll(name, after):
                job = self.jobs.find(artist, name)
                return job.news(after, self.jobs.ahead_of(job))
            case m.Cancel(name):
                self.jobs.cancel(self.jobs.find(artist, name))
            case m.Offer():
                return self._store(artist).offer(request)
            case m.Put():
                self._store(artist).put(request)
            case m.List(workspace):
                return self._store(artist).listing(workspace)
            case m.Get():
                return self._store(artist).get(request)
        return m.Done()

    def _assignment(self, artist: str, start: m.Start) -> Assignment:
        task, place, settings = start.task, start.place, start.task.settings
        if isinstance(place, m.Paths):
            if artist != OWNER:
                raise DualSplatError("Only the server's owner may name a path on it.")
            return Assignment(
                replace(task, settings=replace(settings, models=settings.models or self._models)),
                place.source,
                place.run,
                None,
            )
        root = self._store(artist).workspace(place.workspace)
        masks = root / "masks" / (SINGLE_MASK_NAME if settings.masks == SINGLE_MASK_NAME else "")
        settings = replace(settings, masks=str(masks) if settings.masks else None, models=self._models)
        return Assignment(replace(task, settings=settings), str(root / "capture"), str(root / "run"), str(root))

    def _store(self, artist: str) -> Store:
        if self._keyring is None or artist == OWNER:
            raise DualSplatError("Uploads are for paired artists.")
        return Store(Path(self._keyring.home, "files", artist))
