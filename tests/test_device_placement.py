"""Whole runs with the tensors on a simulated device, which finds what would fail only on CUDA."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import dualsplat
from conftest import write_capture
from dualsplat.engine import choice
from dualsplat_shared import threads
from dualsplat_shared.run import RunFolder
from simulated_device import DEVICE, DeviceEngine, DeviceMode


@pytest.fixture
def simulated_device(monkeypatch):
    def create_pool(*arguments):
        return ThreadPoolExecutor(*arguments, initializer=DeviceMode().__enter__)  # a mode applies to one thread

    monkeypatch.setattr(threads, "ThreadPoolExecutor", create_pool)
    monkeypatch.setattr(choice, "choose_engine", lambda engine: choice.Choice(DeviceEngine()))
    with DeviceMode():
        yield


def test_simulated_device_refuses_host_operands_and_numpy(simulated_device):
    values = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="on the host and on the device"):
        values + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        values.sum().numpy()
    assert values.cpu().numpy().tolist() == [1, 1, 1]


def test_clean_click_and_update_keep_tensors_on_their_device(demo, tmp_path, simulated_device):
    capture = write_capture(replace(demo, cameras=demo.cameras[:6]), tmp_path / "capture")
    run = tmp_path / "run"
    dualsplat.clean(capture, run, dualsplat.Settings(preset="draft", side=64, steps=120, splats=3000))
    assert any(RunFolder(run).read().masked.values())
    assert dualsplat.click(run, demo.cameras[0].name, 0.5, 0.6)
    assert dualsplat.click(run, demo.cameras[1].name, 0.2, 0.6, keep=True)
    dualsplat.update(run)
    record = RunFolder(run).read()
    assert (record.engine, record.finished) == ("simulated", True)
