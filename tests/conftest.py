import re
import shutil
from dataclasses import replace
from pathlib import Path

import PIL.Image  # noqa: F401 - before pycolmap: the other order crashes at the first PNG write
import pytest
import torch
from hypothesis import settings

from dualsplat import DEMO, Settings
from dualsplat.cli import main
from dualsplat.models import weights
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.files import hash_file
from dualsplat_shared.generators import finish

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

CPU = torch.device("cpu")
QUICK = ["--preset=draft", "--side=64", "--steps=40", "--engine=cpu"]
PLAIN = Settings(preset="draft", plain=True, side=64, steps=40, engine="cpu")


def fetched(model):
    return finish(weights.fetch(model, None))


def write_capture(capture, folder):
    colmap.write_model(capture, folder / "sparse/0")
    (folder / "images").mkdir(exist_ok=True)
    for camera in capture.cameras:
        shutil.copy(capture.photos / camera.name, folder / "images" / camera.name)
    return folder


def copy_photos(capture, cameras, directory):
    directory.mkdir(parents=True)
    for camera in cameras:
        shutil.copy(capture.photos / camera.name, directory)
    return directory


def hash_files(directory):
    """Return the digests of the visible files below `directory`, without work/, by relative path."""
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    return {name: hash_file(path) for name, path in paths.items() if not re.search(r"(^|/)(\.|work/)", name)}


@pytest.fixture(scope="session")
def outside():
    """Real captures and the judge, which are not ours to ship."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "yardstick").is_dir():
        pytest.skip("needs the real captures in ../shared")
    return folder


@pytest.fixture(scope="session")
def demo():
    return read_capture(DEMO / "capture")


@pytest.fixture
def small(demo, tmp_path):
    """A folder with four of the demo's photos and a text model, free to be damaged."""
    few = replace(demo, cameras=demo.cameras[:4], points=demo.points[::4], colours=demo.colours[::4])
    return write_capture(few, tmp_path / "capture")


@pytest.fixture(scope="session")
def cleaned(tmp_path_factory):
    """A finished run on the demo. Copy it before changing it."""
    run = tmp_path_factory.mktemp("cleaned") / "run"
    assert main(["demo", "-o", str(run), "--preset=draft", "--side=288", "--engine=cpu", "--splats=20000"]) == 0
    return run
