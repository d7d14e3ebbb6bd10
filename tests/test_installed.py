"""DualSplat as pip installs it, run outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from conftest import QUICK, fetched
from dualsplat.models import weights

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = "import socket; socket.socket.connect = None"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_builds_the_add_on_and_runs_the_demo_offline(source, tmp_path):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", ROOT], cwd=tmp_path, check=True)
    elif not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    wanted = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    subprocess.run([*PIP, "install", "--no-deps", "--target=site", wanted], cwd=tmp_path, check=True)

    def run(*arguments, before="pass"):
        script = f"{before}; import sys, dualsplat.cli as cli; print(cli.__file__); sys.exit(cli.main())"
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        said = subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=tmp_path, env=environment)
        assert said.decode().startswith(str(tmp_path / "site"))
        return said.decode()

    run("addon", "-o", "dist", "--platform", "linux-x64")
    assert "scene/proxy.py" in zipfile.ZipFile(next(tmp_path.glob("dist/*.zip"))).namelist()
    for model in (weights.sam2("tiny"), weights.DINOV2):
        fetched(model)
    few = ["--leave-out", *(f"{number:04}.jpg" for number in range(4, 40))]
    assert "PSNR" in run("demo", *QUICK, *few, before=OFFLINE)
