"""Installing the backend with uv, on its own Python and with the build of torch that fits this computer."""

import json
import re
import sys
import tempfile
import zipfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from dualsplat_shared import platforms
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Device, Event, Progress, Stage

from .. import preferences
from . import environments, process

PAYLOAD = Path(__file__).parents[1] / "payload"  # the backend's wheel, its lock file and uv's wheel
UV_OPTIONS = ("--system-certs", "--no-progress", "--color=never")
# The lock's entries that belong to the default index's build of torch, each with its continuation lines.
TORCH_PINS = re.compile(r"^(?:torch|triton|nvidia-[\w-]+|cuda-[\w-]+)==(?:.*\\\n)*.*\n", re.MULTILINE)
REMOVE_DIRECTORIES = "import shutil, sys; [shutil.rmtree(path, ignore_errors=True) for path in sys.argv[1:]]"
PYTHON_PERCENT, TORCH_PERCENT, PACKAGES_PERCENT, CHECK_PERCENT = 0, 10, 40, 80  # progress when each step starts


def select_torch_build() -> platforms.TorchBuild:
    return platforms.select_torch_build(sys.platform, platforms.query_nvidia_gpu())


@cache
def get_download_gigabytes() -> float:
    """Cached, because a panel calls it on every redraw."""
    return select_torch_build().download_gigabytes


def install_backend() -> Iterator[Event | None]:
    yield from _remove_inactive_environments(PYTHON_PERCENT)
    environment = environments.generate_path()
    uv = _extract_uv(environment)
    python = yield from _create_environment(uv, environment)
    warnings = yield from _install_packages(uv, python, select_torch_build())
    device = yield from _run_doctor(python)
    environments.activate(environment)
    yield replace(device, reason=" ".join([device.reason, *warnings]))
    yield from _remove_inactive_environments(100)


def check_backend() -> Iterator[Event | None]:
    device = yield from _run_doctor(process.python())
    yield device


def _extract_uv(directory: Path) -> Path:
    with zipfile.ZipFile(next(PAYLOAD.glob("uv-*.whl"))) as wheel:
        member = next(name for name in wheel.namelist() if PurePosixPath(name).name in ("uv", "uv.exe"))
        uv = Path(wheel.extract(member, directory))
    uv.chmod(0o755)
    return uv


def _create_environment(uv: Path, environment: Path) -> Generator[Event | None, None, Path]:
    """Prefer a Python that uv downloads, which no system update can remove. Return the environment's interpreter."""
    title = f"Installing Python {platforms.BACKEND_PYTHON}"
    command: list[str | Path] = [uv, "venv", *UV_OPTIONS, "--no-project", "--allow-existing", environment]
    command.append(f"--python={platforms.BACKEND_PYTHON}+gil")
    try:
        yield from _run_step(title, PYTHON_PERCENT, [*command, "--managed-python"])
    except DualSplatError as download_error:
        try:
            yield from _run_step(title, PYTHON_PERCENT, [*command, "--no-managed-python"])
        except DualSplatError:
            raise download_error from None
    python = process.python_in(environment)
    assert python
    return python


def _install_packages(uv: Path, python: Path, build: platforms.TorchBuild) -> Generator[Event | None, None, list[str]]:
    """Install torch and the backend at their locked versions, and return any warnings."""
    pip: list[str | Path] = [uv, "pip", "install", *UV_OPTIONS, "--python", python, "--only-binary=:all:"]
    constraints, warnings = (PAYLOAD / "requirements.lock").read_text(), []
    if url := build.index_url:
        locked_version = re.findall(r"^torch==(\S+)", constraints, re.MULTILINE)[0]
        options = [f"--index={url}", f"--default-index={url}", "--no-deps", f"torch<={locked_version}"]
        try:
            yield from _run_step("Installing torch", TORCH_PERCENT, [*pip, *options])
            constraints = TORCH_PINS.sub("", constraints)
        except DualSplatError:
            warnings.append(
                f"torch's {build.variant} build could not be downloaded from {url}, so the default build was installed."
            )
    # A relative path, from the working directory: uv splits the value of --constraints at spaces.
    (preferences.user_folder() / "constraints.txt").write_text(constraints)
    options = ["--constraints=constraints.txt", next(PAYLOAD.glob("dualsplat-*.whl")).as_uri()]
    yield from _run_step("Installing the packages", PACKAGES_PERCENT, [*pip, *options])
    return warnings


def _run_doctor(python: Path) -> Generator[Event | None, None, Device]:
    """Return the engine that passed a training step, with the problems of other engines in its `reason`."""
    command: list[str | Path] = [python, "-P", "-m", "dualsplat", "doctor", "--json"]
    with tempfile.TemporaryFile() as output:
        yield from _run_step("Trying a training step", CHECK_PERCENT, command, allowed_statuses=(0, 1), stdout=output)
        output.seek(0)
        lines = output.read().splitlines()
    try:
        findings = {finding["check"]: finding for finding in json.loads(lines[-1])}  # drivers may print first
    except (IndexError, ValueError):
        raise DualSplatError(f"The backend does not run: {process.read_last_log_line()}") from None
    except KeyError:
        raise DualSplatError(f"The DualSplat in {python} is older than this add-on. Upgrade it.") from None
    engine = findings["engine"]
    if engine["verdict"] != "ok":
        raise DualSplatError(engine["text"])
    warnings = [findings[check]["text"] for check in ("gpu", "torch_build") if check in findings]
    details = engine["details"]
    return Device(details["engine"], details["device"], " ".join([details["reason"], *warnings]))


def _remove_inactive_environments(percent: int) -> Iterator[Event | None]:
    """In a child process, because deleting tens of thousands of files would freeze Blender."""
    if (paths := environments.list_inactive()) and not process.has_running_server():
        yield from _run_step("Removing old files", percent, [sys.executable, "-I", "-c", REMOVE_DIRECTORIES, *paths])


def _run_step(
    title: str, percent: int, command: list[str | Path], allowed_statuses: Sequence[int] = (0,), **options: Any
) -> Iterator[Event | None]:
    """Run `command`, and raise DualSplatError unless it exits with one of `allowed_statuses`."""
    child, previous_line = process.spawn(command, **options), ""
    try:
        yield from (Stage("setup", title), Progress(percent, 100))
        while child.poll() is None:
            line = process.read_last_log_line()
            if line != previous_line and line.startswith(("Download", "Prepared", "Installed")):
                yield from (Stage("setup", f"{title}: {line}"), Progress(percent, 100))
            previous_line = line
            yield None
    finally:
        process.kill_process_tree(child)
    if child.returncode not in allowed_statuses:
        raise DualSplatError(f"{title} failed: {_read_error_message()}")


def _read_error_message() -> str:
    """Return uv's last error with its causes, or the log's last line if it does not end with one."""
    error = re.search(r"^error: (.*(?:\n +.*)*)\s*(?:\nhint: .*\s*)*\Z", process.read_log_tail(), re.MULTILINE)
    return " ".join(error[1].split())[:600] if error else process.read_last_log_line()
