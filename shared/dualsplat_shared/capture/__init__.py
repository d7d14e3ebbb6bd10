"""Cameras, lenses and the readers of pose files."""

from dualsplat_shared.capture.camera import Camera, Capture, Intrinsics
from dualsplat_shared.capture.layout import read_capture
from dualsplat_shared.capture.lens import Lens
from dualsplat_shared.capture.sources import needs_solving

__all__ = ["Camera", "Capture", "Intrinsics", "Lens", "needs_solving", "read_capture"]
