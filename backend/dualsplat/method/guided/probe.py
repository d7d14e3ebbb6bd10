"""What kind of thing is suspect? A linear probe on the patch features of all photos averages out each one's luck."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

Features = Callable[[int], Tensor]  # by photo: [rows, columns, channels]


class Probe:
    """Ridge regression from features to a value for each patch. It streams the features, so memory stays flat."""

    def __init__(self, features: Features, photos: int, weights: Sequence[Tensor] | None = None) -> None:
        self._features, self._photos, self._weights = features, range(photos), weights
        self._moments = sum(self._weighted(n).mT @ self._inputs(n) for n in self._photos)

    def smoothed(self, values: Sequence[Tensor], stiffness: float) -> list[Tensor]:
        """For each photo [rows, columns]: what its patches' features predict. A stiff fit tells fewer kinds apart."""
        assert isinstance(self._moments, Tensor)
        ridge = stiffness * self._moments.diagonal().mean() + 1e-6
        matrix = self._moments.double() + ridge * torch.eye(len(self._moments), device=ridge.device)
        wanted = torch.stack([values[n].flatten() @ self._weighted(n) for n in self._photos]).sum(0)
        coefficients = torch.linalg.solve(matrix, wanted.double()).float()
        return [(self._inputs(n) @ coefficients).view(values[n].shape) for n in self._photos]

    def _inputs(self, photo: int) -> Tensor:
        return pad(self._features(photo).flatten(0, 1).float(), (0, 1), value=1)

    def _weighted(self, photo: int) -> Tensor:
        inputs = self._inputs(photo)
        return inputs * self._weights[photo].view(-1, 1) if self._weights else inputs
