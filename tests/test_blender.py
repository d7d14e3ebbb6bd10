"""Builds the extension, and runs tests/blender inside each real Blender with it."""

import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dualsplat import DEMO
from dualsplat.extension import build

ROOT = Path(__file__).parents[1]
PLATFORM = {"linux": "linux-x64", "win32": "windows-x64"}.get(sys.platform) or (
    "macos-arm64" if platform.machine() == "arm64" else "macos-x64"
)


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    return build(tmp_path_factory.mktemp("extension"), PLATFORM)


@pytest.mark.parametrize("version", ["4.5", "5.3"])
def test_in_blender(version, extension, cleaned, tmp_path):
    python = ROOT / f".venv-blender-{version}" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.is_file():
        pytest.skip(f"needs Blender {version}, which `python dev.py test` installs")
    told = {"ZIP": extension, "BACKEND": sys.executable, "DEMO": DEMO, "RUN": cleaned}
    environment = {f"DUALSPLAT_{name}": str(value) for name, value in told.items()}
    environment["BLENDER_USER_RESOURCES"] = str(tmp_path)
    command = [python, "-m", "pytest", "-q", "-c", "pytest.ini", "--confcutdir=."]
    done = subprocess.run(command, cwd=ROOT / "tests/blender", env=os.environ | environment, timeout=3600)
    assert done.returncode == 0


@pytest.mark.parametrize(("platform_name", "uv_tag"), [("windows-x64", "win_amd64"), ("macos-x64", None)])
def test_only_a_platform_that_can_run_the_backend_gets_a_payload(platform_name, uv_tag, tmp_path):
    with zipfile.ZipFile(build(tmp_path, platform_name)) as archive:
        payload = [name for name in archive.namelist() if name.startswith("payload/")]
    assert payload[-1].endswith(f"{uv_tag}.whl") if uv_tag else payload == []


def test_the_backends_own_wheel_runs_outside_the_checkout(extension, tmp_path):
    with zipfile.ZipFile(extension) as archive:
        wheel = archive.extract(next(name for name in archive.namelist() if "payload/dualsplat-" in name), tmp_path)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target=site", wheel], cwd=tmp_path, check=True
    )
    script = "import dualsplat.cli as c; print(c.__file__); c.main(['inspect', str(c.cleaning.DEMO / 'capture')])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert said.startswith(str(tmp_path / "site"))
    assert "40" in said
    assert (tmp_path / "site/dualsplat_addon/__init__.py").is_file()
