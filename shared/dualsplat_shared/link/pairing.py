"""A pairing code: where a backend listens, its public key, and the secret key of one client."""

import base64
import json
import re
from dataclasses import astuple, dataclass, field
from typing import Self

from dualsplat_shared.errors import DualSplatError

PREFIX = "dualsplat1."
ADDRESS = re.compile(r"[\w.\-]+:\d{1,5}|\[[0-9a-fA-F:]+\]:\d{1,5}")
KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")  # Z85


@dataclass(frozen=True)
class Pairing:
    address: str  # host:port
    server_key: str
    secret_key: str = field(repr=False)

    def code(self) -> str:
        return PREFIX + base64.urlsafe_b64encode(json.dumps(astuple(self)).encode()).decode()

    @classmethod
    def parse(cls, code: str) -> Self:
        try:
            pairing = cls(*json.loads(base64.urlsafe_b64decode(code.strip().removeprefix(PREFIX))))
            if (
                ADDRESS.fullmatch(pairing.address)
                and KEY.fullmatch(pairing.server_key)
                and KEY.fullmatch(pairing.secret_key)
            ):
                return pairing
        except (ValueError, TypeError):
            pass
        raise DualSplatError(f"That is not a whole pairing code. One starts with {PREFIX}")
