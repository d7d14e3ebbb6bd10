"""Depth Anything V2."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dualsplat.models.common import load_network, prepare
from dualsplat.models.sizes import PATCH, fitted_size

SHORT_SIDE = 518  # pixels, as it was trained


class DepthModel:
    def __init__(self, network: Any) -> None:
        self._network = network

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        return cls(load_network("DepthAnythingForDepthEstimation", folder, device))

    def __call__(self, image: Tensor) -> Tensor:
        """Inverse depth [h, w] at the network's own size, up to an unknown scale and shift."""
        size = fitted_size(image.shape[1:], SHORT_SIDE * max(image.shape[1:]) // min(image.shape[1:]), PATCH)
        inverse_depth: Tensor = self._network(prepare(image, size, self._network.device)).predicted_depth
        return inverse_depth[0].to(image.device)
