"""The lock file installs on every supported system."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from dualsplat.extension import LOCK_FILE
from dualsplat_shared import platforms

ROOT = Path(__file__).parents[1]
WINDOWS, MACOS, LINUX = "x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-manylinux_2_28"
# With the longest account name that Windows allows, 20 characters.
WINDOWS_SITE_PACKAGES = rf"C:\Users\{'u' * 20}\AppData\Local\dualsplat\4.5\env-000000\Lib\site-packages"


def run_uv_install(platform, target, *arguments):
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--target", target]
    command += ["--python-platform", platform, "--only-binary=:all:", *arguments]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": f"{platforms.MIN_MACOS_VERSION}.0"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_lock_names_no_host():
    assert "://" not in LOCK_FILE.read_text()


def test_the_python_version_is_the_same_everywhere():
    assert (ROOT / ".python-version").read_text().strip() == platforms.BACKEND_PYTHON
    assert platforms.BACKEND_PYTHON in SpecifierSet(metadata.metadata("dualsplat")["Requires-Python"])


@pytest.mark.parametrize("platform", [WINDOWS, MACOS, LINUX])
def test_the_lock_covers_the_project_with_hashed_wheels(platform, tmp_path):
    requirements = ["-r", "pyproject.toml", "--extra=ray", "-c", LOCK_FILE.relative_to(ROOT)]
    result = run_uv_install(platform, tmp_path, "--dry-run", "--require-hashes", *requirements)
    assert result.returncode == 0, result.stderr
    assert "+ quadrants==" in result.stderr


def test_the_longest_installed_path_on_windows_is_under_240_characters(tmp_path):
    result = run_uv_install(WINDOWS, tmp_path, "-r", "pyproject.toml", "-c", LOCK_FILE.relative_to(ROOT))
    assert result.returncode == 0, result.stderr
    paths = [path.relative_to(tmp_path) for path in tmp_path.rglob("*")]
    paths += [path.parent / f"__pycache__/{path.stem}.cpython-314.pyc" for path in paths if path.suffix == ".py"]
    assert Path("torch/lib/torch_cpu.dll") in paths
    longest = max((f"{WINDOWS_SITE_PACKAGES}\\{path}" for path in paths), key=len)
    print(len(longest), longest)
    assert len(longest) < 240
