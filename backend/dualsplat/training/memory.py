"""Keeping the splats within the memory that is free."""

import psutil
import torch

from dualsplat.engine import State
from dualsplat.training.checkpoint import TENSORS
from dualsplat_shared.errors import DualSplatError

SPLAT_BYTES = 2500  # at the peak of a growth round: two states, and the engine's buffers
USABLE = 0.7  # of the free memory
KEPT = 0.75  # of the splats, each time that memory runs out
FEWEST = 1000


def affordable_splats(device: torch.device, present: int) -> int:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    return present + int(USABLE * free / SPLAT_BYTES)


def shrunk(state: State) -> State:
    """Without its faintest splats. The copy is made on the host, since the device has no room for it."""
    if len(state) < FEWEST:
        raise DualSplatError("There is too little memory even for a few splats. Train at a smaller --side.")
    rows = state.columns.logit_opacities.cpu().topk(int(KEPT * len(state))).indices.sort().values
    parts = []
    for name in TENSORS:
        device, values = getattr(state, name).device, getattr(state, name).cpu()[rows]
        setattr(state, name, values)
        parts.append(values.to(device))
    table, momentum, variance, pull, sightings = parts
    return State(table, momentum, variance, pull, sightings, state.degree, state.steps)
