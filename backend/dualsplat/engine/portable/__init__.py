"""The portable engine: Python kernels that Quadrants compiles for CUDA, Vulkan or Metal, with only the driver."""

import io
import os
from contextlib import redirect_stdout

import torch

from dualsplat.engine.devices import can_use_cuda
from dualsplat.engine.gpus import Gpu
from dualsplat.engine.interface import Engine
from dualsplat_shared.errors import DualSplatError

os.environ.setdefault("ENABLE_QUADRANTS_HEADER_PRINT", "0")  # read as Quadrants is imported

_started: list[Gpu] = []


def portable_engine(gpu: Gpu) -> Engine:
    from dualsplat.engine.portable.memory import Memory, SeparateMemory
    from dualsplat.engine.portable.steps import PortableEngine

    _start(gpu)
    shares_memory = gpu.api == "cuda" and can_use_cuda()
    return PortableEngine(Memory(torch.device("cuda")) if shares_memory else SeparateMemory())


def _start(gpu: Gpu) -> None:
    """Quadrants drives one GPU in a process. Starting it again would destroy the arrays of every engine."""
    import quadrants as qd

    if not _started:
        if gpu.api == "vulkan":
            qd._lib.core.set_vulkan_visible_device(str(gpu.index))
        with redirect_stdout(io.StringIO()):
            # Without fast_math, CUDA kernels get no fused multiply-add.
            qd.init(getattr(qd, gpu.api), enable_fallback=False, fast_math=True, unrolling_limit=0, log_level="error")
        _started.append(gpu)
    if _started != [gpu]:
        raise DualSplatError(f"This process already trains on {_started[0]}. Start DualSplat again to use {gpu}.")
