"""Who may talk to a server: each client has a CURVE key of its own, and the server keeps only the public half."""

import re
from dataclasses import dataclass
from pathlib import Path

import zmq

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import write_secret
from dualsplat_shared.link.pairing import ADDRESS, Pairing

ARTIST = re.compile(r"[a-z0-9][a-z0-9_\-]{0,39}")


@dataclass(frozen=True)
class Keyring:
    home: Path

    def server_secret(self) -> bytes:
        if not (path := self.home / "server.key").is_file():
            write_secret(path, zmq.curve_keypair()[1].decode())
        return path.read_bytes()

    def pair(self, artist: str, address: str) -> Pairing:
        """A new code, which replaces any that the artist had."""
        if not ADDRESS.fullmatch(address) or address.startswith(("0.0.0.0:", "[::]:")):
            raise DualSplatError(f"{address} is not an address that an artist can reach. Give it as HOST:PORT.")
        public, secret = zmq.curve_keypair()
        write_secret(self._path(artist), public.decode())
        return Pairing(address, zmq.curve_public(self.server_secret()).decode(), secret.decode())

    def revoke(self, artist: str) -> None:
        if not self._path(artist).is_file():
            raise DualSplatError(
                f"{artist} is not paired. These are: {', '.join(self.artists().values()) or 'nobody'}."
            )
        self._path(artist).unlink()

    def artists(self) -> dict[str, str]:
        """By public key. It is read anew each time, so that a revoked code stops working at once."""
        return {path.read_text(): path.stem for path in sorted((self.home / "artists").glob("*.key"))}

    def _path(self, artist: str) -> Path:
        if not ARTIST.fullmatch(artist):
            raise DualSplatError(f"An artist's name is made of small letters, digits, - and _, unlike {artist!r}.")
        return self.home / "artists" / f"{artist}.key"
