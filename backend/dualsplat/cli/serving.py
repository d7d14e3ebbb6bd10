"""`serve`, `pair`, `revoke` and `addon`."""

import argparse
import os
import signal
import sys
from pathlib import Path
from threading import Event, Thread

from platformdirs import user_data_path

from dualsplat.cli.command import AddCommand
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import write_secret
from dualsplat_shared.link.pairing import PREFIX

HOME = user_data_path("dualsplat", appauthor=False)


def register(add: AddCommand) -> None:
    serve = add("serve", _serve)
    serve.add_argument("--listen", metavar="ADDRESS", help="IP:PORT on which to serve paired artists (default: nobody)")
    serve.add_argument("--gpus", metavar="N", nargs="+", default=[], help="CUDA devices, each to run one job at a time")
    serve.add_argument("--models", metavar="DIR", help="folder that holds the pretrained models")
    serve.add_argument("--connection-file", metavar="FILE", type=Path, help="where to write the owner's private code")
    serve.add_argument("--attached", action="store_true", help="end when standard input closes")

    pair, revoke = add("pair", _pair), add("revoke", _revoke)
    for parser in (pair, revoke):
        parser.add_argument("artist", metavar="NAME")
    pair.add_argument("address", metavar="ADDRESS", help="HOST:PORT at which the artist reaches this server")
    for parser in (serve, pair, revoke):
        parser.add_argument("--home", metavar="DIR", type=Path, default=HOME, help="folder for keys and uploads")

    addon = add("addon", _addon)
    addon.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="folder for the zips")
    addon.add_argument("--platform", nargs="+", help="windows-x64, macos-arm64, macos-x64 or linux-x64 (default: all)")


def _serve(options: argparse.Namespace) -> None:
    """Run the backend for Blender: on this machine, or with --listen for artists on others."""
    from dualsplat.service.keys import Keyring
    from dualsplat.service.server import Server

    connection_file = options.connection_file or options.home / f"connection-{os.getpid()}"
    _check_connection_file(connection_file)
    keyring, orphaned = Keyring(options.home) if options.listen else None, Event()
    server = Server(options.listen or "127.0.0.1:*", keyring, options.gpus, options.models)

    def watch() -> None:
        while os.read(0, 1024):
            pass
        orphaned.set()

    try:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        write_secret(connection_file, server.owner().code())
        print(f"Listening on {server.address}. The owner's code is in {connection_file}.", flush=True)
        if keyring:
            print(
                f"Paired: {', '.join(keyring.artists().values()) or 'nobody'}. Add one with `dualsplat pair`.",
                flush=True,
            )
        if options.attached:
            Thread(target=watch, daemon=True).start()
        server.serve(orphaned)
    finally:
        connection_file.unlink(missing_ok=True)
        server.close()


def _check_connection_file(path: Path) -> None:
    """The server replaces and later deletes `path`, so it may only be empty or hold an earlier server's code."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(PREFIX)) not in (b"", PREFIX.encode()):
                raise DualSplatError(f"{path} exists and is not a connection file. Choose another --connection-file.")


def _pair(options: argparse.Namespace) -> None:
    """Print a pairing code for one artist to paste into the add-on. It replaces their old one."""
    from dualsplat.service.keys import Keyring

    print(Keyring(options.home).pair(options.artist, options.address).code())


def _revoke(options: argparse.Namespace) -> None:
    """Make an artist's pairing code stop working, at once."""
    from dualsplat.service.keys import Keyring

    Keyring(options.home).revoke(options.artist)


def _addon(options: argparse.Namespace) -> None:
    """Build the Blender extension: one zip for each platform."""
    from dualsplat.extension import PLATFORMS, build

    for platform in options.platform or PLATFORMS:
        print(build(options.output, platform))
