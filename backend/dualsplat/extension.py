"""Building the Blender extension from the installed packages, so that it works outside a checkout too."""

import importlib.metadata
import importlib.util
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from wheel.wheelfile import WheelFile

from dualsplat_shared import __version__
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import replacing
from dualsplat_shared.platforms import BACKEND_PYTHON

PLATFORMS = {  # Blender's name, and the wheels' tags
    "windows-x64": ("win_amd64",),
    "macos-arm64": ("macosx_11_0_arm64",),
    "macos-x64": ("macosx_11_0_x86_64",),
    "linux-x64": ("manylinux_2_28_x86_64", "manylinux2014_x86_64"),
}
PLATFORMS_WITHOUT_BACKEND = ("macos-x64",)
PYTHONS = ("3.11", "3.13")  # of Blender 4.5 and 5.0, and of the later ones
LOCK_FILE = Path(__file__).with_name("requirements.lock")
BUNDLED = ("pillow", "platformdirs", "pyzmq")  # at their locked versions. Blender provides numpy and zstandard
BUNDLED_PLYFILE = "plyfile==1.1.3"  # the last release that supports Blender 4.5's numpy 1.26

MANIFEST = """\
schema_version = "1.0.0"
id = "dualsplat"
version = "{version}"
name = "DualSplat"
tagline = "Clean the passers-by out of a Gaussian splat"
maintainer = "The DualSplat project"
type = "add-on"
tags = ["Import-Export", "3D View"]
blender_version_min = "4.5.0"
license = ["SPDX:GPL-3.0-or-later"]
platforms = ["{platform}"]
wheels = {wheels}

[permissions]
files = "Read captures, and write runs and splats"
network = "Install the backend, and talk to it"
"""


def build(output: Path, platform: str) -> Path:
    if platform not in PLATFORMS:
        raise DualSplatError(f"There is no platform {platform}. There are {', '.join(PLATFORMS)}.")
    path = output / f"dualsplat-{__version__}-{platform}.zip"
    with (
        tempfile.TemporaryDirectory() as scratch,
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        bundled, payload = Path(scratch, "wheels"), Path(scratch, "payload")
        for python in PYTHONS:
            _download_wheels([*map(_get_locked_requirement, BUNDLED), BUNDLED_PLYFILE], bundled, platform, python)
        _wheel(bundled, "dualsplat_shared", ["dualsplat_shared"], [], f">={PYTHONS[0]}")
        if platform not in PLATFORMS_WITHOUT_BACKEND:
            packages = ["dualsplat", "dualsplat_shared", "dualsplat_addon"]
            requirements = importlib.metadata.requires("dualsplat") or []
            _wheel(payload, "dualsplat", packages, requirements, f"=={BACKEND_PYTHON}.*")
            _download_wheels([_get_locked_requirement("uv")], payload, platform, PYTHONS[0])
            archive.write(LOCK_FILE, f"payload/{LOCK_FILE.name}")
        for wheel in sorted(Path(scratch).glob("*/*.whl")):
            archive.write(wheel, wheel.relative_to(scratch))
        for name, source in _files("dualsplat_addon"):
            archive.write(source, name)
        wheels = json.dumps([f"./wheels/{wheel.name}" for wheel in sorted(bundled.iterdir())])
        archive.writestr(
            "blender_manifest.toml", MANIFEST.format(version=__version__, platform=platform, wheels=wheels)
        )
    return path


def _get_locked_requirement(package: str) -> str:
    return str(re.findall(rf"^{package}==\S+", LOCK_FILE.read_text(), re.MULTILINE)[0])


def _download_wheels(requirements: list[str], directory: Path, platform: str, python_version: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", f"--dest={directory}"]
    command += [f"--python-version={python_version}", *(f"--platform={tag}" for tag in PLATFORMS[platform])]
    result = subprocess.run([*command, *requirements], capture_output=True, text=True)
    if result.returncode:
        raise DualSplatError(f"The extension's wheels could not be downloaded: {result.stderr.strip()[-300:]}")


def _wheel(folder: Path, name: str, packages: list[str], requirements: list[str], python: str) -> None:
    folder.mkdir(exist_ok=True)
    headers = {"Metadata-Version": "2.1", "Name": name, "Version": __version__, "Requires-Python": python}.items()
    needs = [("Requires-Dist", requirement) for requirement in requirements if "extra ==" not in requirement]
    with WheelFile(folder / f"{name}-{__version__}-py3-none-any.whl", "w") as wheel:
        for package in packages:
            for inside, source in _files(package):
                wheel.write(str(source), f"{package}/{inside}")
        info = wheel.dist_info_path
        wheel.writestr(f"{info}/METADATA", "".join(f"{key}: {value}\n" for key, value in (*headers, *needs)))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        if "dualsplat" in packages:
            wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\ndualsplat = dualsplat.cli:main\n")


def _files(package: str) -> Iterator[tuple[str, Path]]:
    spec = importlib.util.find_spec(package)  # which does not import it: the add-on needs Blender
    assert spec and spec.origin
    root = Path(spec.origin).parent
    for path in sorted(root.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            yield path.relative_to(root).as_posix(), path
