"""Section 3.5: the mask MLP and its losses. Masks here are [H, W], with 1 for static and 0 for transient."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cosine_similarity

from dualsplat.maps import resize

HISTOGRAM_BINS = 10_000


class MaskMlp(nn.Module):
    """Eq. 10."""

    def __init__(self, channels: int = 384) -> None:
        super().__init__()
        self.appearance = nn.Sequential(nn.Linear(channels, 16), nn.ReLU(), nn.Linear(16, 8), nn.Sigmoid())
        self.verdict = nn.Linear(8 + 1, 1)

    def forward(self, features: Tensor, depth_residual: Tensor) -> Tensor:
        """`features` are [rows, columns, channels], and `depth_residual` is [H, W]."""
        # The last layer is linear, so its part for the features is resized as one channel and not as eight.
        by_feature, by_depth = self.verdict.weight[0].split(8)
        patches = self.appearance(features) @ by_feature + self.verdict.bias
        return torch.sigmoid(resize(patches, depth_residual.shape) + by_depth * depth_residual)


@dataclass(frozen=True)
class Objective:
    prior: float = 1.0  # λ_prior
    robust: float = 0.5  # λ_robust
    prior_decay: float = 10_000  # β_prior, in steps
    robust_decay: float = 10_000  # β_robustness
    densify: int = 10_000  # T_densify

    def prior_loss(self, mask: Tensor, pseudo: Tensor, step: int) -> Tensor:
        """Eq. 11, weighted as in Eq. 16."""
        return self.prior * math.exp(-step / self.prior_decay) * (pseudo - mask).abs().mean()

    def robust_loss(self, mask: Tensor, consistent: Tensor, bounds: tuple[Tensor, Tensor], step: int) -> Tensor:
        """Eq. 12, 14 and 15, weighted as in Eq. 16. The paper prints Eq. 12 with its bounds swapped."""
        lower, upper = bounds
        residual_loss = ((mask - upper).relu() + (lower - mask).relu()).mean()
        cosine_loss = (consistent - mask).abs().mean()
        return self.robust * math.exp(-max(0, self.densify - step) / self.robust_decay) * (cosine_loss + residual_loss)


def consistency(features: Tensor, rendered: Tensor) -> Tensor:
    """Eq. 13, for each patch."""
    return (2 * cosine_similarity(features, rendered, dim=2) - 1).relu()


class ResidualBounds:
    """L and U of Eq. 12: the pixels that are surely static, and those that may be."""

    def __init__(self, device: torch.device, shares: tuple[float, float] = (0.6, 0.8), decay: float = 0.95) -> None:
        self._shares, self._decay = torch.tensor(shares, device=device), decay
        self._counts = torch.zeros(HISTOGRAM_BINS, device=device)

    def __call__(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        bins = (residual * HISTOGRAM_BINS).long().clamp(0, HISTOGRAM_BINS - 1)
        self._counts.mul_(self._decay).index_add_(0, bins.flatten(), torch.ones_like(residual).flatten())
        total = self._counts.cumsum(0)
        fits = (bins <= torch.searchsorted(total, self._shares * total[-1])[:, None, None]).float()
        lower, upper = fits.maximum((avg_pool2d(fits, 3, stride=1, padding=1) > 0.5).float())
        return lower, upper
