"""Damaged files, exhausted resources and files in the way: one clear message, and nothing lost."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

import dualsplat
from conftest import CPU, PLAIN, QUICK, hash_files
from dualsplat import DualSplatError, batch
from dualsplat.cli import main
from dualsplat.method import refit
from dualsplat.training.checkpoint import load_checkpoint
from dualsplat.training.copies import Copies
from dualsplat_shared import files, pictures
from dualsplat_shared.events import Stage
from dualsplat_shared.paths import strip_directories
from dualsplat_shared.run import RunFolder


@pytest.fixture
def run(small, tmp_path):
    dualsplat.clean(small, tmp_path / "run", PLAIN)
    return RunFolder(tmp_path / "run")


def run_clean(capture, run_directory, *options):
    return main(["clean", str(capture), "-o", str(run_directory), "--plain", *QUICK, *options])


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "[]",
        lambda text: json.dumps(json.loads(text) | {"masked": 5}),
        lambda text: json.dumps(json.loads(text) | {"settings": {"leave_out": 5}}),
        lambda text: json.dumps(json.loads(text) | {"masked": {"../../capture/images/0000.jpg": 0}}),
    ],
    ids=["truncated", "list", "type", "settings", "name"],
)
def test_damaged_record_is_named_and_does_not_block_overwrite(run, small, damage, capsys):
    painted_mask = np.indices((384, 576))[0] < 100
    pictures.write_mask(run.mask("0001.jpg"), painted_mask)
    run.record.write_text(damage(run.record.read_text()))
    assert (main(["update", str(run.root)]), run_clean(small, run.root)) == (2, 2)
    assert capsys.readouterr().err.count("run.json is damaged") == 2
    assert run_clean(small, run.root, "--overwrite") == 0
    assert np.array_equal(pictures.read_mask(run.mask("0001.jpg")), painted_mask)


def test_overwrite_refuses_a_directory_with_a_foreign_run_json(small, tmp_path):
    files.write_text(tmp_path / "other/run.json", '{"experiment": 3}')
    assert run_clean(small, tmp_path / "other", "--overwrite") == 2
    assert (tmp_path / "other/run.json").read_text() == '{"experiment": 3}'


def test_run_does_not_write_over_its_own_inputs(run, small, capsys):
    expected_digests = hash_files(run.root)
    assert run_clean(small, run.root, "--overwrite", f"--masks={run.masks}") == 2
    assert "cannot be an input" in capsys.readouterr().err
    assert hash_files(run.root) == expected_digests


def test_results_without_a_record_are_not_replaced_unasked(run, small):
    run.record.unlink()
    expected_digests = hash_files(run.root)
    assert run_clean(small, run.root) == 2
    assert hash_files(run.root) == expected_digests


def test_demo_does_not_replace_a_run_of_another_capture(run, tmp_path, monkeypatch):
    expected_digests = hash_files(run.root.rename(tmp_path / "demo-run"))
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--plain", *QUICK]) == 2
    assert hash_files(tmp_path / "demo-run") == expected_digests


def test_failure_while_saving_leaves_the_earlier_results(run, small, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    expected_digests = hash_files(run.root)
    monkeypatch.setattr("dualsplat.report.write_report", fail)
    assert run_clean(small, run.root, "--overwrite", "--steps=20", "--leave-out=0000.jpg") == 2
    assert hash_files(run.root) == expected_digests


def test_damaged_caches_are_recomputed(small, tmp_path):
    def interrupt_saving(event):
        if event == Stage("saving", "Saving"):
            raise KeyboardInterrupt

    run = RunFolder(tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        dualsplat.clean(small, run.root, PLAIN, interrupt_saving)
    checkpoint_path = max(run.checkpoints.iterdir(), key=lambda path: path.stat().st_size)
    content = checkpoint_path.read_bytes()
    random = np.random.default_rng(0)
    for offset in (*random.integers(200, size=40), *-random.integers(1, 400, size=40)):
        damaged_content = bytearray(content)
        damaged_content[offset] ^= 1 << random.integers(8)
        checkpoint_path.write_bytes(damaged_content)
        state = load_checkpoint(checkpoint_path, CPU, None)
        assert state is None or state.steps == PLAIN.steps
    for path in (*filter(Path.is_file, run.work.rglob("*")), run.root / ".dualsplat"):
        path.write_bytes(b"\xff" * 100)
    assert dualsplat.clean(small, run.root, PLAIN).splats
    assert "training" in run.read().losses


def test_truncated_photo_copy_is_recomputed(demo, tmp_path):
    arguments = (demo.photos / "0000.jpg", demo.cameras[0].intrinsics)
    for method in (Copies(tmp_path, 100).photo, Copies(tmp_path, 100).mask):
        path = method(*arguments)
        expected_content = path.read_bytes()
        signature = files.stamp(path)
        assert files.stamp(method(*arguments)) == signature
        os.truncate(path, len(expected_content) // 2)
        assert method(*arguments).read_bytes() == expected_content


@pytest.mark.parametrize(
    "allocate",
    [lambda *_: torch.empty(1 << 60, dtype=torch.uint8), lambda *_: np.empty(1 << 60, np.uint8)],
    ids=["torch", "numpy"],
)
def test_running_out_of_memory_gives_one_message(small, tmp_path, allocate, monkeypatch):
    monkeypatch.setattr(refit, "refit", allocate)
    with pytest.raises(DualSplatError, match=r"Out of memory.*--side"):
        dualsplat.clean(small, tmp_path / "run", PLAIN)


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such names")
def test_undecodable_path_is_refused_by_name(small, tmp_path, capsys):
    name = os.fsdecode(b"caf\xe9")
    assert run_clean(small, tmp_path / name) == 2
    assert run_clean(shutil.copytree(small, tmp_path / "copy" / name), tmp_path / "run") == 2
    shutil.copy(small / "images/0000.jpg", small / f"images/{name}.jpg")
    assert run_clean(shutil.copytree(small / "images", tmp_path / "unposed"), tmp_path / "run") == 2
    messages = capsys.readouterr().err.splitlines()
    assert [r"caf\xe9" in message and "not valid UTF-8" in message for message in messages] == [True] * 3
    assert run_clean(small, tmp_path / "run") == 0  # a photo with no pose is only named in a warning


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be deleted or moved")
@pytest.mark.parametrize(
    "disturb", [lambda run: run.lock.unlink(), lambda run: run.root.rename(run.root.with_name("moved"))]
)
def test_losing_the_lock_stops_the_run(small, tmp_path, disturb):
    run = RunFolder(tmp_path / "run")
    with pytest.raises(DualSplatError, match=r"The lock on .* was lost"):
        dualsplat.clean(small, run.root, PLAIN, lambda event: event == Stage("training", "Training") and disturb(run))
    assert not run.splat.exists()


@pytest.mark.parametrize(("denied_count", "expected_text"), [(3, "new"), (100, "old")])
def test_replacing_an_open_file_is_retried(tmp_path, monkeypatch, denied_count, expected_text):
    """Windows raises PermissionError while another program has the target open."""
    rename = Path.replace
    denials = iter(range(denied_count))

    def rename_or_deny(source, target):
        if next(denials, None) is not None:
            raise PermissionError
        return rename(source, target)

    for name in ("a.txt", "a.txt.partial"):
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(Path, "replace", rename_or_deny)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    if expected_text == "new":
        files.write_text(tmp_path / "a.txt", "new")
    else:
        with pytest.raises(PermissionError, match=r"open in another program.*a\.txt"):
            files.write_text(tmp_path / "a.txt", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a.txt": expected_text,
        "a.txt.partial": "old",
    }


def test_shared_files_hold_no_absolute_path(small, tmp_path):
    Image.new("RGB", (8, 8)).save(small / "images/unposed.jpg")
    pictures.write_mask(tmp_path / "own/0000.png", np.zeros((384, 576), bool))
    (tmp_path / "no models").mkdir()
    settings = replace(PLAIN, masks=str(tmp_path / "own"), depth=True, models=str(tmp_path / "no models"))
    run = RunFolder(tmp_path / "run")
    dualsplat.clean(small, run.root, settings)
    assert all(text in run.report.read_text() for text in ("unposed.jpg", "no models"))
    leaking_names = [name for name in hash_files(run.root) if bytes(tmp_path) in (run.root / name).read_bytes()]
    assert leaking_names == ["run.json"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No photo in /data/My Shoot/scan/images.", "No photo in scan/images."),
        ("Cannot load '/usr/lib/libcuda.so': 1/2 done", "Cannot load 'libcuda.so': 1/2 done"),
        (f"See {PureWindowsPath('C:/Users/ann/log.txt')}", "See log.txt"),
        ("See https://example.org/a/b and sparse/0/images.txt", "See https://example.org/a/b and sparse/0/images.txt"),
    ],
)
def test_strip_directories(text, expected):
    assert strip_directories(text, [Path("/data/My Shoot/scan")]) == expected


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([{"CPU": 2}, {"CPU": 32, "GPU": 4}, {"CPU": 24, "GPU": 2}], {"num_gpus": 1, "num_cpus": 8}),
        ([{"CPU": 2, "GPU": 4}], {"num_gpus": 1, "num_cpus": 1}),
        ([{"memory": 1}, {"CPU": 16}, {"CPU": 8}], {"num_cpus": 8}),
    ],
)
def test_ray_job_gets_its_fraction_of_the_cores(nodes, expected):
    assert batch.compute_task_resources(nodes) == expected


def test_ray_batch_passes_resources_and_absolute_paths(tmp_path, monkeypatch):
    ray = pytest.importorskip("ray", reason="needs the ray extra")
    mocks = {name: Mock() for name in ("init", "nodes", "remote", "wait", "get", "shutdown")}
    for name, mock in mocks.items():
        monkeypatch.setattr(ray, name, mock)
    mocks["nodes"].return_value = [{"Alive": True, "Resources": {"CPU": 16, "GPU": 2}}]
    mocks["wait"].side_effect = lambda references: (references[:1], references[1:])
    mocks["get"].side_effect = ray.exceptions.OutOfMemoryError("killed")
    monkeypatch.chdir(tmp_path)

    (row,) = batch.on_ray({tmp_path / "capture": tmp_path / "run"}, replace(PLAIN, masks="own"), "mock")

    assert "out of memory" in row.error
    assert mocks["remote"].call_args.kwargs.items() >= {"num_gpus": 1, "num_cpus": 8}.items()
    assert mocks["remote"].return_value.return_value.remote.call_args.args[2].masks == str(tmp_path / "own")


def test_ray_errors_are_reported_by_cause():
    exceptions = pytest.importorskip("ray.exceptions", reason="needs the ray extra")
    for error, expected_text in (
        (exceptions.WorkerCrashedError(), "worker was lost"),
        (exceptions.OutOfMemoryError("killed"), "out of memory"),
        (exceptions.RayTaskError("_clean", "trace", ModuleNotFoundError("dualsplat")), "ModuleNotFoundError"),
        (exceptions.TaskUnschedulableError("no GPU"), "no GPU"),
    ):
        assert expected_text in batch.describe_ray_error(error)
