"""A training's state on disk, so that a stopped run goes on exactly as it would have."""

from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from torch import nn

from dualsplat.engine import State
from dualsplat_shared.files import replacing

TENSORS = ("table", "momentum", "variance", "pull", "sightings")  # of a `State`, in its order
LEARNER = "learner."


def save_checkpoint(path: Path, state: State, learner: nn.Module | None) -> None:
    tensors = {name: getattr(state, name) for name in TENSORS} | {"counts": torch.tensor([state.degree, state.steps])}
    tensors |= learner.state_dict(prefix=LEARNER) if learner else {}
    with replacing(path) as file:  # numpy streams them, so a large state is not held twice
        np.savez(file, allow_pickle=False, **{name: tensor.cpu().numpy() for name, tensor in tensors.items()})


def load_checkpoint(path: Path, device: torch.device, learner: nn.Module | None) -> State | None:
    """Return None if the file is missing or damaged."""
    learner_keys = [LEARNER + name for name in learner.state_dict()] if learner else []
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            saved = {name: torch.tensor(archive[name], device=device) for name in (*TENSORS, "counts", *learner_keys)}
    except (OSError, EOFError, ValueError, TypeError, KeyError, BadZipFile, NotImplementedError, TokenError):
        return None
    if learner:
        learner.load_state_dict({key.removeprefix(LEARNER): saved[key] for key in learner_keys})
    table, momentum, variance, pull, sightings = (saved[name] for name in TENSORS)
    return State(table, momentum, variance, pull, sightings, *saved["counts"].tolist())
