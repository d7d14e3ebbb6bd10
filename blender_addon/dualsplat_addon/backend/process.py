"""The backend on this computer: where its Python is, and the server that Clean starts."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy

from dualsplat_shared import platforms
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.link.connection import Connection, Waiting
from dualsplat_shared.link.pairing import Pairing

from .. import preferences
from . import environments

LOCAL_PATIENCE, REMOTE_PATIENCE = 20.0, 300.0  # seconds of silence
REMOTE = "remote"  # the name of that backend
LOG_LIMIT = 5 << 20  # bytes
LOG_TAIL_BYTES = 4000


def log_path() -> Path:
    return preferences.user_folder() / "backend.log"


def python_in(place: Path) -> Path | None:
    """Takes an environment's folder, or any program in it."""
    folders = (place / "bin", place / "Scripts", place) if place.is_dir() else (place.parent,)
    candidates = [place] if place.name.lower().startswith("python") else []
    candidates += [folder / name for folder in folders for name in ("python", "python.exe", "python3")]
    return next((path for path in candidates if path.is_file()), None)


def find_installed_python() -> Path | None:
    """Return the interpreter of the last install that passed its check."""
    environment = environments.get_active()
    return python_in(environment) if environment and environment.is_dir() else None


def check_system_supported() -> None:
    if reason := platforms.get_unsupported_reason():
        raise DualSplatError(f"{reason} Choose Another Computer in the set-up.")


def python() -> Path:
    chosen = preferences.current()
    if chosen.where == "EXISTING":
        if found := chosen.existing and python_in(Path(bpy.path.abspath(chosen.existing))):
            return found
        raise DualSplatError(f"There is no Python in {chosen.existing!r}. Choose the environment in the set-up.")
    if found := find_installed_python():
        return found
    check_system_supported()
    raise DualSplatError("The backend is not installed yet. Press Install Backend.")


def spawn(command: list[str | Path], **options: Any) -> subprocess.Popen[bytes]:
    """A process that writes to the log, with no console window, and none of Blender's Python settings."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    environment |= {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"} | (
        {} if bpy.app.online_access else {"HF_HUB_OFFLINE": "1"}
    )
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    large = log_path().is_file() and log_path().stat().st_size > LOG_LIMIT
    with log_path().open("wb" if large else "ab") as log:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options
        return subprocess.Popen(
            command, env=environment, cwd=preferences.user_folder(), start_new_session=True, **streams
        )


def kill_process_tree(child: subprocess.Popen[bytes]) -> None:
    """Kill a process that `spawn` started, with its descendants. On Windows an environment's launcher ends them."""
    if sys.platform != "win32" and child.poll() is None:
        with suppress(ProcessLookupError, PermissionError):  # it has exited since the poll
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()


def read_log_tail() -> str:
    with log_path().open("rb") as log:
        log.seek(max(0, log_path().stat().st_size - LOG_TAIL_BYTES))
        return log.read().decode(errors="replace").strip()


def read_last_log_line() -> str:
    return read_log_tail().rpartition("\n")[2].strip()[:300]


@dataclass
class Backend:
    name: str  # by which a reopened file finds it again
    connection: Connection
    server: subprocess.Popen[bytes] | None = None

    def check(self) -> None:
        if self.server and self.server.poll() is not None:
            raise DualSplatError(f"The backend stopped with status {self.server.returncode}. Press Clean to resume.")

    def close(self) -> None:
        """A server of ours ends when its input closes, once the jobs that may outlive Blender are done."""
        self.connection.close()
        if self.server and self.server.stdin:
            self.server.stdin.close()


_open: dict[object, Backend] = {}  # by its Python, its pairing code or its name


def current() -> Waiting[Backend]:
    """The backend that the preferences name, started if need be."""
    if preferences.current().where == "REMOTE":
        return rejoined(REMOTE)
    backend = _open.get(program := python())
    if not backend or not backend.server or backend.server.poll() is not None:
        if backend:
            backend.close()
        name = secrets.token_hex(8)
        command: list[str | Path] = [
            program,
            "-P",
            "-m",
            "dualsplat",
            "serve",
            "--attached",
            "--connection-file",
            _file(name),
        ]
        server = spawn(command, stdin=subprocess.PIPE)
        while not _file(name).is_file():
            if server.poll() is not None:
                raise DualSplatError(f"The backend did not start: {read_last_log_line()}")
            yield None
        backend = _open[program] = Backend(
            name, Connection(Pairing.parse(_file(name).read_text()), LOCAL_PATIENCE), server
        )
    return backend


def rejoined(name: str) -> Backend:
    if name == REMOTE:
        if not bpy.app.online_access:
            raise DualSplatError("Blender is offline. Allow online access in Preferences > System.")
        code, patience = preferences.current().code, REMOTE_PATIENCE
    elif name.isalnum() and _file(name).is_file():
        code, patience = _file(name).read_text(), LOCAL_PATIENCE
    else:
        raise DualSplatError("The run's backend has ended. Press Clean to resume.")
    if code not in _open:
        _open[code] = Backend(name, Connection(Pairing.parse(code), patience))
    return _open[code]


def has_running_server() -> bool:
    return any(backend.server and backend.server.poll() is None for backend in _open.values())


def close_all() -> None:
    while _open:
        _open.popitem()[1].close()


def _file(name: str) -> Path:
    return preferences.user_folder() / "connections" / name
