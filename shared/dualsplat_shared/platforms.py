"""Which systems can run the backend, and which build of torch each one needs."""

import platform
import subprocess
import sys
from dataclasses import dataclass

BACKEND_PYTHON = "3.14"
MIN_MACOS_VERSION = 15  # of Quadrants' wheels
TORCH_INDEX_URL = "https://download.pytorch.org/whl"
NVIDIA_SMI_TIMEOUT = 10  # seconds


@dataclass(frozen=True, order=True)
class NvidiaGpu:
    compute_capability: float
    driver_version: int  # the major version


@dataclass(frozen=True)
class TorchBuild:
    variant: str | None  # its directory on torch's index, or None for the locked build on the default index
    download_gigabytes: float  # approximate, including the other packages and the models
    warning: str | None = None  # why it cannot use the NVIDIA GPU

    @property
    def index_url(self) -> str | None:
        return self.variant and f"{TORCH_INDEX_URL}/{self.variant}"


@dataclass(frozen=True)
class CudaVariant:
    name: str
    min_capability: float
    max_capability: float
    min_driver_version: int


CUDA_13 = CudaVariant("cu132", 7.5, float("inf"), 580)  # also the default index's build for Linux
CUDA_12 = CudaVariant("cu126", 5.0, 9.0, 525)  # its last release is torch 2.14


def get_unsupported_reason() -> str | None:
    """Return why the backend's dependencies have no wheels for this system, or None if they do."""
    if sys.platform != "darwin":
        return None
    version, _, architecture = platform.mac_ver()
    if architecture != "arm64":
        return "The backend does not run on an Intel Mac, or from Blender's Intel build."
    if int(version.partition(".")[0]) < MIN_MACOS_VERSION:
        return f"The backend needs macOS {MIN_MACOS_VERSION} or later, and this is macOS {version}."
    return None


def query_nvidia_gpu() -> NvidiaGpu | None:
    """Return the GPU with the highest compute capability, or None if nvidia-smi is missing or reports none."""
    command = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=NVIDIA_SMI_TIMEOUT,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        rows = [line.split(",") for line in output.splitlines() if line[:1].isdigit()]
        return max(NvidiaGpu(float(capability), int(driver.partition(".")[0])) for capability, driver in rows)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def select_torch_build(system: str, gpu: NvidiaGpu | None) -> TorchBuild:
    """Return the newest build that has kernels for `gpu` and runs on its driver. `system` is a `sys.platform` value."""
    cpu_variant = "cpu" if system == "linux" else None  # elsewhere the default index's build has no CUDA
    if gpu is None:
        return TorchBuild(cpu_variant, 0.9)
    variants = [
        cuda for cuda in (CUDA_13, CUDA_12) if cuda.min_capability <= gpu.compute_capability <= cuda.max_capability
    ]
    for cuda in variants:
        if gpu.driver_version >= cuda.min_driver_version:
            return TorchBuild(None if system == "linux" and cuda is CUDA_13 else cuda.name, 3.8)
    if variants:
        warning = (
            f"torch needs NVIDIA driver {variants[-1].min_driver_version} or later for this GPU, and this is "
            f"{gpu.driver_version}. Update the driver, and then reinstall."
        )
    else:
        warning = f"torch has no build for a GPU of compute capability {gpu.compute_capability}."
    return TorchBuild(cpu_variant, 0.9, warning)
