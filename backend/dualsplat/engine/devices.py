"""Which devices torch can use."""

from functools import cache

import torch


@cache
def can_use_cuda() -> bool:
    """Run one kernel. `torch.cuda.is_available` is also true for a GPU that this build of torch has no kernels for."""
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").exp() > 1)
    except RuntimeError:
        return False
