"""The models of one run: fetched before the work starts, and loaded when they are first used."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import torch

from dualsplat.models import weights
from dualsplat.models.depth import DepthModel
from dualsplat.models.features import FeatureModel
from dualsplat.models.segmenter import Segmenter
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event, Notice, Stage

WITHOUT = {
    weights.FIT3D: "DINOv2 stands in for FiT3D.",
    weights.DEPTH_ANYTHING: "The depth terms are off.",
}


class Library:
    def __init__(self, device: torch.device, folder: str | None) -> None:
        self._device, self._folder = device, folder
        self._found: dict[str, tuple[weights.Weights, Path]] = {}

    @property
    def names(self) -> dict[str, str]:
        """The models really at hand, by role."""
        return {role: model.repository for role, (model, _) in self._found.items()}

    def fetch(self, wanted: dict[str, weights.Weights]) -> Iterator[Event]:
        """The roles are `segmenter`, `features`, `filter` and `depth`."""
        for role, model in wanted.items():
            if self._folder is None and weights.locate(model, None) is None:
                yield Stage("models", f"Fetching {model.name}")
            try:
                self._found[role] = model, (yield from weights.fetch(model, self._folder))
            except DualSplatError as error:
                if model not in WITHOUT:
                    raise
                yield Notice(f"{WITHOUT[model]} {error}")

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter.load(self._found["segmenter"][1], self._device)

    @cached_property
    def features(self) -> FeatureModel:
        return FeatureModel.dinov2(self._found["features"][1], self._device)

    @cached_property
    def filter(self) -> FeatureModel:
        """The features that pseudo-masks are made with."""
        if "filter" not in self._found:
            return self.features
        model, folder = self._found["filter"]
        return FeatureModel.fit3d(folder / model.files[0], self._device)

    @cached_property
    def depth(self) -> DepthModel:
        return DepthModel.load(self._found["depth"][1], self._device)
