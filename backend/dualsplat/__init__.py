"""DualSplat turns a capture full of passers-by into a clean Gaussian splat."""

import os

# Before torch loads. Its threads would spin while they wait, which is several times slower beside a busy Blender.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from dualsplat.api import DEMO, clean, click, update
from dualsplat_shared import __version__
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Result
from dualsplat_shared.settings import Settings

__all__ = ["DEMO", "DualSplatError", "Result", "Settings", "__version__", "clean", "click", "update"]
