"""Real processes, killed or starved, and started again."""

import shutil
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from conftest import PLAIN, QUICK
from dualsplat import DEMO, DualSplatError, Settings, clean
from dualsplat.cli import main
from dualsplat.evaluation import evaluate
from dualsplat_shared.events import Stage
from dualsplat_shared.run import RunFolder

SETTINGS = Settings(
    preset="draft", side=96, steps=400, splats=9000, engine="cpu", leave_out=tuple(f"{n:04}.jpg" for n in range(8, 40))
)
STAGES = ("features", "look_1", "masks_1", "look_2", "stage_two", "refining", "finishing", "refitting", "saving")
# The imports are paid for once. Each try is a forked process, which is killed halfway through its stage.
# Both runs finish there too: after other tests this process can round differently, which a short training amplifies.
KILLER = f"""
import os, signal, sys
import dualsplat.pipeline
from dualsplat import DEMO, Settings, clean
from dualsplat_shared.events import Progress, Stage
from transformers import Dinov2WithRegistersModel, Sam2Model

dualsplat.method.workbench.CHECKPOINT_SECONDS = 0.1
for victim in {STAGES}:
    if not os.fork():
        stages = []
        def watch(event):
            if isinstance(event, Stage):
                stages.append(event.name)
            if isinstance(event, Progress) and stages[-1] == victim and 2 * event.done >= event.total:
                os.kill(os.getpid(), signal.SIGKILL)
        clean(DEMO / "capture", sys.argv[1], {SETTINGS}, watch)
        os._exit(0)
    assert os.WTERMSIG(os.wait()[1]) == signal.SIGKILL, victim
for run in sys.argv[1:]:
    clean(DEMO / "capture", run, {SETTINGS})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_run_that_is_killed_in_each_stage_ends_as_an_unbroken_one(tmp_path):
    subprocess.run([sys.executable, "-c", KILLER, tmp_path / "broken", tmp_path / "whole"], check=True)
    broken, whole = (evaluate(tmp_path / name, DEMO / "answers/heldout", 96).psnr for name in ("broken", "whole"))
    assert broken == pytest.approx(whole, abs=0.3)
    assert "look_2" not in RunFolder(tmp_path / "broken").read().seconds


def test_a_full_disk_gives_a_message_and_then_resumes(small, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if sys.platform != "linux" or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600k", "none", disk]).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        command = [sys.executable, "-m", "dualsplat", "clean", small, "-o", disk / "run", "--plain", *QUICK]
        failed = subprocess.run(command, capture_output=True, text=True)
        assert (failed.returncode, "Traceback" in failed.stderr) == (2, False)
        assert "No space left" in failed.stderr
        assert not list(disk.rglob("*.partial"))
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        subprocess.run(command, check=True)
        assert RunFolder(disk / "run").finished()
    finally:
        subprocess.run(["umount", disk], check=True)


def test_two_processes_cannot_write_one_run(small, tmp_path):
    def start_second_writer(event):
        if isinstance(event, Stage):
            with pytest.raises(DualSplatError, match="Another DualSplat"):
                clean(small, tmp_path / "run", replace(PLAIN, overwrite=True))

    assert clean(small, tmp_path / "run", PLAIN, start_second_writer).splats


def test_a_batch_goes_on_past_a_bad_capture(small, tmp_path, capsys):
    (bad := tmp_path / "day2/capture").mkdir(parents=True)
    assert main(["batch", str(bad), str(small), "-o", str(tmp_path / "runs"), "--plain", *QUICK]) == 1
    assert "day2-capture failed" in capsys.readouterr().out
    assert [RunFolder(run).finished() for run in (tmp_path / "runs").iterdir()] == [True]


def test_a_batch_on_ray_survives_a_killed_worker(small, tmp_path):
    pytest.importorskip("ray", reason="needs the ray extra")
    # Ray's head queries cloud metadata addresses when it starts, so it gets a network namespace with loopback alone.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs Linux network namespaces")
    command = [*isolated, sys.executable, "-m", "dualsplat", "batch", small, "-o", tmp_path / "runs"]
    command += ["--ray=local", "--plain", *QUICK]
    with subprocess.Popen([*command, "--steps=1500"], stdout=subprocess.PIPE, text=True) as batch:
        while not (tmp_path / "runs/capture/work/checkpoints").is_dir():
            assert batch.poll() is None
            time.sleep(0.02)
        (worker,) = (
            p for p in psutil.Process(batch.pid).children(recursive=True) if "ray::_clean" in "".join(p.cmdline())
        )
        worker.kill()
        assert "Splats" in batch.communicate()[0]
    assert batch.returncode == 0
    assert RunFolder(tmp_path / "runs/capture").finished()
