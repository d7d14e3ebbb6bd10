"""Requests and replies without threads: each wait is a generator that yields None until the reply is there."""

import secrets
import time
from collections.abc import Generator

import zmq
from zmq.utils.monitor import recv_monitor_message

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.generators import T
from dualsplat_shared.link import codec
from dualsplat_shared.link.messages import Refused, Reply, Request
from dualsplat_shared.link.pairing import Pairing

Waiting = Generator[None, None, T]

RESEND_SECONDS = 3.0
HEARTBEAT_MS = 5000  # a TCP link that stays silent for three of these is dropped and made anew
MAX_FRAME_BYTES = 64 << 20
REJECTED = zmq.EVENT_HANDSHAKE_FAILED_AUTH


class Connection:
    def __init__(self, pairing: Pairing, patience: float) -> None:
        """`patience` is how many seconds of silence it takes to give the backend up."""
        self.address, self._patience = pairing.address, patience
        self._replies: dict[bytes, list[bytes] | None] = {}  # by the ticket of each open request
        self._context = zmq.Context()
        socket = self._socket = self._context.socket(zmq.DEALER)
        socket.curve_serverkey, socket.curve_secretkey = pairing.server_key.encode(), pairing.secret_key.encode()
        socket.curve_publickey = zmq.curve_public(pairing.secret_key.encode())
        socket.maxmsgsize, socket.immediate, socket.ipv6 = MAX_FRAME_BYTES, True, pairing.address.startswith("[")
        socket.heartbeat_ivl, socket.heartbeat_timeout = HEARTBEAT_MS, 3 * HEARTBEAT_MS
        self._rejections = socket.get_monitor_socket(REJECTED)
        socket.connect(f"tcp://{pairing.address}")

    def ask(self, request: Request, expected: type[T]) -> Waiting[T]:
        ticket, frames, silence = secrets.token_bytes(8), codec.encode(request), 0.0
        self._replies[ticket], resend_at, checked = None, 0.0, time.monotonic()
        try:
            while (answer := self._receive(ticket)) is None:
                # Time in which we were not running, such as a long render in Blender, is not the backend's silence.
                silence, checked = silence + min(time.monotonic() - checked, 1.0), time.monotonic()
                if silence > self._patience:
                    raise DualSplatError(f"The backend at {self.address} does not answer.")
                if silence >= resend_at and self._socket.poll(0, zmq.POLLOUT):
                    self._socket.send_multipart([ticket, *frames])
                    resend_at = 2 * silence + RESEND_SECONDS
                    continue
                yield None
        finally:
            del self._replies[ticket]
        reply = codec.decode(answer, Reply)
        if isinstance(reply, Refused):
            raise DualSplatError(reply.reason)
        if not isinstance(reply, expected):
            raise DualSplatError(f"The backend answered {type(request).__name__} with {type(reply).__name__}.")
        return reply

    def wait(self, seconds: float) -> None:
        """Sleep until a reply arrives, for callers that have nothing else to do."""
        self._socket.poll(round(seconds * 1000))

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _receive(self, ticket: bytes) -> list[bytes] | None:
        if self._rejections.poll(0) and recv_monitor_message(self._rejections):
            raise DualSplatError(f"The backend at {self.address} refuses this pairing code. Ask for a new one.")
        while self._socket.poll(0):
            answered, *frames = self._socket.recv_multipart()
            if answered in self._replies:
                self._replies[answered] = frames
        return self._replies[ticket]
