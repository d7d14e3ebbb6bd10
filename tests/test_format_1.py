"""Run directories that commit 5877bd1 wrote still open, update and export. tests/fixtures/README.md describes them."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import dualsplat
from dualsplat.cli import main
from dualsplat_shared import marks, pictures
from dualsplat_shared.edits import Edits
from dualsplat_shared.run import RunFolder
from dualsplat_shared.splats import read_splats

FIXTURES = Path(__file__).with_name("fixtures") / "format-1"
IMAGE_SIZE = (384, 576)
CLICKED_PIXEL, KEPT_PIXEL, PAINTED_PIXEL = (238, 288), (380, 10), (40, 40)


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "project")


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_mark(run, image_name, pixel):
    return pictures.read_marks(run.marks(image_name), IMAGE_SIZE)[pixel]


@pytest.mark.parametrize(("name", "capture_path"), [("run", "courtyard"), ("solved-run", "solved-run/poses")])
def test_reading_returns_every_stored_value_and_changes_no_file(project, name, capture_path):
    run = RunFolder(project / name)
    record = run.read()
    expected = json.loads((FIXTURES / name / "run.json").read_bytes())
    for key in expected.keys() - {"format"}:
        assert asdict(record)[key] == expected[key], key
    assert run.source(record) == project / capture_path
    assert read_files(project) == read_files(FIXTURES)


def test_update_keeps_the_edits_and_adopts_the_painted_mask(project):
    run, original = RunFolder(project / "run"), RunFolder(FIXTURES / "run")
    dualsplat.update(run.root)

    record = run.read()
    assert record.finished
    assert list(record.masked) == list(original.read().masked)
    assert (record.settings, record.models) == (original.read().settings, original.read().models)
    assert read_files(run.root / "found") == read_files(original.root / "found")
    assert read_files(project / "courtyard") == read_files(FIXTURES / "courtyard")
    assert read_mark(run, "0000.jpg", CLICKED_PIXEL) == marks.REMOVE
    assert read_mark(run, "0001.jpg", KEPT_PIXEL) == marks.KEEP
    assert read_mark(run, "0002.jpg", PAINTED_PIXEL) == marks.REMOVE
    for name in record.masked:
        assert (pictures.read_mask(run.mask(name)) == pictures.read_mask(original.mask(name))).mean() > 0.995
        assert run.render(name).is_file()
    assert run.splat.read_bytes() != original.splat.read_bytes()
    assert record.splats == pytest.approx(original.read().splats, rel=0.2)

    assert main(["convert", str(run.splat), str(project / "export.spz")]) == 0
    assert len(read_splats(project / "export.spz")) == len(read_splats(run.blender_look)) == record.splats


def test_the_undo_history_still_applies(project):
    run = RunFolder(project / "run")
    assert Edits(run).undo() == 1
    assert read_mark(run, "0001.jpg", KEPT_PIXEL) == marks.NO_OPINION
    assert read_mark(run, "0000.jpg", CLICKED_PIXEL) == marks.REMOVE
    assert Edits(run).undo() == 4
    assert not list(run.edits.glob("*.png"))


def test_a_run_with_solved_poses_updates_without_its_source_images(project):
    run, original = RunFolder(project / "solved-run"), RunFolder(FIXTURES / "solved-run")
    with Edits(run).step() as step:
        step.mark("0000.jpg", np.eye(8, dtype=bool), marks.REMOVE)
    dualsplat.update(run.root)
    assert run.finished()
    assert run.read().masked["0000.jpg"] == pytest.approx(1 / 8, abs=0.03)
    for directory in ("images", "sparse"):
        assert read_files(run.poses / directory) == read_files(original.poses / directory)
    assert len(read_splats(run.splat)) == run.read().splats > 0.8 * original.read().splats
