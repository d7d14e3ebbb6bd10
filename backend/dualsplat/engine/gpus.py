"""Asking the drivers which GPUs there are.

A broken driver can crash whoever loads it, so each is asked in a process of its own. That process runs this file
as a script, which therefore imports only the standard library.
"""

import ctypes
import json
import os
import platform
import struct
import subprocess
import sys
from dataclasses import asdict, dataclass

APIS = {"cuda": "CUDA", "vulkan": "Vulkan", "metal": "Metal"}
PATIENCE = 60  # seconds
NAME_BYTES = 256

VULKAN_1_2 = 1 << 22 | 2 << 12
VULKAN_INTEGRATED, VULKAN_DISCRETE, VULKAN_CPU = 1, 2, 4  # VkPhysicalDeviceType
VULKAN_PROPERTIES = struct.Struct(f"5I{NAME_BYTES}s")  # how VkPhysicalDeviceProperties begins
VULKAN_PROPERTIES_BYTES = 4096  # more than all of it
VULKAN_HEADER = struct.Struct("IP")  # sType and pNext
VULKAN_PROPERTIES_2, VULKAN_ID_PROPERTIES = 1000059001, 1000071004  # VkStructureType
UUID_BYTES = 16
SOFTWARE_NAMES = ("llvmpipe", "swiftshader", "basic render")  # in case one does not say that it is a CPU


@dataclass(frozen=True)
class Gpu:
    api: str  # a key of APIS
    name: str
    driver: str  # its version
    index: int = 0  # among the API's devices
    software: bool = False  # it is the CPU, behind a graphics driver

    def __str__(self) -> str:
        return f"{self.name} through {APIS[self.api]}"


@dataclass(frozen=True)
class Survey:
    gpus: tuple[Gpu, ...]  # the best one of each API
    faults: tuple[str, ...] = ()


def survey() -> Survey:
    gpus, faults = [], []
    for api in ("metal",) if sys.platform == "darwin" else ("cuda", "vulkan"):
        try:
            answer = subprocess.run(
                [sys.executable, "-I", "-S", __file__, api], capture_output=True, check=True, timeout=PATIENCE
            )
            found = json.loads(answer.stdout.splitlines()[-1])
            gpus += [Gpu(**found)] if found else []
        except (subprocess.SubprocessError, IndexError, ValueError):
            faults.append(f"The {APIS[api]} driver failed when asked for its GPUs. Update the graphics driver.")
    return Survey(tuple(gpus), tuple(faults))


def _library(windows: str, linux: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(windows if sys.platform == "win32" else linux)
    except OSError:
        return None


def _query_cuda_device() -> tuple[Gpu, bytes] | None:
    """Return the first visible device, which is the one that torch and Quadrants use, and its UUID."""
    driver = _library("nvcuda.dll", "libcuda.so.1")
    device = ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    name = ctypes.create_string_buffer(NAME_BYTES)
    driver.cuDeviceGetName(name, NAME_BYTES, device)
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    uuid = ctypes.create_string_buffer(UUID_BYTES)
    driver.cuDeviceGetUuid(uuid, device)
    return Gpu("cuda", name.value.decode(errors="replace"), str(version.value)), uuid.raw


def _cuda() -> Gpu | None:
    device = _query_cuda_device()
    return device[0] if device else None


def select_vulkan_device(devices: list[tuple[Gpu, bytes]], visible: str, cuda_uuid: bytes | None) -> Gpu | None:
    """Apply CUDA_VISIBLE_DEVICES, which Vulkan ignores, so that workers on different GPUs stay apart.

    `devices` are GPUs with their UUIDs, best first. `visible` is the variable's value, and `cuda_uuid` identifies the
    CUDA device that it selects. Without one, its first entry is an index into the hardware `devices`.
    """
    hardware = [gpu for gpu, _ in devices if not gpu.software]
    index = visible.partition(",")[0].strip()
    if same_device := [gpu for gpu, uuid in devices if uuid == cuda_uuid]:
        return same_device[0]
    if index.isdecimal() and int(index) < len(hardware):
        return hardware[int(index)]
    return devices[0][0] if devices else None


def _query_vulkan_uuid(loader: ctypes.CDLL, device: int | None) -> bytes:
    identity = ctypes.create_string_buffer(VULKAN_HEADER.pack(VULKAN_ID_PROPERTIES, 0), VULKAN_PROPERTIES_BYTES)
    header = VULKAN_HEADER.pack(VULKAN_PROPERTIES_2, ctypes.addressof(identity))
    properties = ctypes.create_string_buffer(header, VULKAN_PROPERTIES_BYTES)
    loader.vkGetPhysicalDeviceProperties2(ctypes.c_void_p(device), properties)
    return identity.raw[VULKAN_HEADER.size :][:UUID_BYTES]


def _vulkan() -> Gpu | None:
    loader = _library("vulkan-1.dll", "libvulkan.so.1")
    # VkApplicationInfo and VkInstanceCreateInfo, empty but for their types and the version wanted.
    application = ctypes.create_string_buffer(struct.pack("IPPIPII", 0, 0, 0, 0, 0, 0, VULKAN_1_2))
    request = ctypes.create_string_buffer(struct.pack("IPIPIPIP", 1, 0, 0, ctypes.addressof(application), 0, 0, 0, 0))
    instance, count = ctypes.c_void_p(), ctypes.c_uint32()
    if loader is None or loader.vkCreateInstance(request, None, ctypes.byref(instance)):
        return None
    loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None)
    devices = (ctypes.c_void_p * count.value)()
    loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices)

    ranked = []
    for index, device in enumerate(devices[: count.value]):
        properties = ctypes.create_string_buffer(VULKAN_PROPERTIES_BYTES)
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        version, driver, _, _, kind, padded = VULKAN_PROPERTIES.unpack_from(properties)
        name = padded.split(b"\0")[0].decode(errors="replace")
        software = kind == VULKAN_CPU or any(word in name.lower() for word in SOFTWARE_NAMES)
        if version >= VULKAN_1_2:
            rank = not software, kind == VULKAN_DISCRETE, kind == VULKAN_INTEGRATED, -index
            gpu = Gpu("vulkan", name, str(driver), index, software)
            ranked.append((rank, (gpu, _query_vulkan_uuid(loader, device))))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    cuda_device = _query_cuda_device() if visible else None
    best_first = [entry for _, entry in sorted(ranked, reverse=True)]
    return select_vulkan_device(best_first, visible, cuda_device[1] if cuda_device else None)


def _metal() -> Gpu | None:
    """On Apple Silicon the GPU has the chip's name, and its driver is part of macOS."""
    if platform.machine() != "arm64":
        return None
    chip = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True)
    return Gpu("metal", chip.strip(), platform.mac_ver()[0])


if __name__ == "__main__":
    best = {"cuda": _cuda, "vulkan": _vulkan, "metal": _metal}[sys.argv[1]]()
    print(f"\n{json.dumps(best and asdict(best))}")  # a driver may have printed half a line
