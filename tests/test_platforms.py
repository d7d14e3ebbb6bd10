import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dualsplat import doctor
from dualsplat_shared import platforms
from dualsplat_shared.platforms import NvidiaGpu

GTX_780, GTX_1080, RTX_3060, RTX_5090 = "3.5", "6.1", "8.6", "12.0"  # as nvidia-smi prints compute_cap


@pytest.fixture
def set_nvidia_smi_output(monkeypatch):
    return lambda output: monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: output)


@pytest.mark.parametrize(
    ("capability", "driver", "windows_variant", "linux_variant", "warning"),
    [
        (GTX_1080, "516.94", None, "cpu", "driver 525"),
        (GTX_1080, "537.58", "cu126", "cu126", None),
        (GTX_1080, "580.95.05", "cu126", "cu126", None),
        (RTX_3060, "516.94", None, "cpu", "driver 525"),
        (RTX_3060, "550.163.01", "cu126", "cu126", None),
        (RTX_3060, "591.44", "cu132", None, None),
        (RTX_5090, "572.16", None, "cpu", "driver 580"),
        (RTX_5090, "580.95.05", "cu132", None, None),
        (GTX_780, "591.44", None, "cpu", "compute capability 3.5"),
    ],
)
def test_torch_is_selected_by_compute_capability_and_driver(
    set_nvidia_smi_output, capability, driver, windows_variant, linux_variant, warning
):
    set_nvidia_smi_output(f"{capability}, {driver}\n")
    for system, expected in (("win32", windows_variant), ("linux", linux_variant)):
        build = platforms.select_torch_build(system, platforms.query_nvidia_gpu())
        assert build.variant == expected
        assert warning in build.warning if warning else build.warning is None


@given(st.integers(30, 130), st.integers(400, 700))
def test_a_cuda_build_is_selected_only_if_it_has_kernels_and_the_driver_runs_it(sm, driver):
    build = platforms.select_torch_build("win32", NvidiaGpu(sm / 10, driver))
    usable = {"cu126": 50 <= sm <= 90 and driver >= 525, "cu132": sm >= 75 and driver >= 580}
    assert usable[build.variant] if build.variant else build.warning and not any(usable.values())


@pytest.mark.parametrize(("system", "expected"), [("win32", None), ("darwin", None), ("linux", "cpu")])
def test_without_an_nvidia_gpu_no_cuda_build_is_downloaded(system, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: subprocess.run([tmp_path / "absent"]))
    build = platforms.select_torch_build(system, platforms.query_nvidia_gpu())
    assert (build.variant, build.warning) == (expected, None)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("6.1, 580.95.05\n12.0, 580.95.05\n[N/A], 580.95.05\n", NvidiaGpu(12.0, 580)),
        ("No devices were found\n", None),
        ("", None),
    ],
)
def test_the_most_capable_gpu_is_reported(set_nvidia_smi_output, output, expected):
    set_nvidia_smi_output(output)
    assert platforms.query_nvidia_gpu() == expected


def test_the_default_linux_build_is_the_cuda_13_variant():
    if sys.platform != "linux" or torch.version.cuda is None:
        pytest.skip("needs the default index's Linux build of torch")
    assert f"cu{torch.version.cuda.replace('.', '')}" == platforms.CUDA_13.name


@pytest.mark.parametrize(
    ("version", "architecture", "expected"),
    [("15.7", "x86_64", "Intel"), ("14.7.1", "arm64", "macOS 15"), ("15.0", "arm64", None), ("26.1", "arm64", None)],
)
def test_intel_macs_and_old_macos_are_unsupported(monkeypatch, version, architecture, expected):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("platform.mac_ver", lambda: (version, ("", "", ""), architecture))
    reason = platforms.get_unsupported_reason()
    assert expected in reason if expected else reason is None


@pytest.mark.parametrize(("gpu", "expected"), [(NvidiaGpu(6.1, 580), "/cu126"), (NvidiaGpu(12.0, 572), "driver 580")])
def test_doctor_names_the_fix_when_torch_cannot_use_the_gpu(monkeypatch, gpu, expected):
    monkeypatch.setattr(platforms, "query_nvidia_gpu", lambda: gpu)
    monkeypatch.setattr(doctor.choice, "model_device", lambda _: torch.device("cpu"))
    findings = {finding.check: finding for finding in doctor.examine()}
    assert expected in findings["torch_build"].text
    assert findings["engine"].details.keys() == {"engine", "device", "reason"}
