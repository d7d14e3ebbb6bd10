"""What the models make of each photo, kept with the run: patch features, and SAM2's embedding."""

from functools import cached_property

from torch import Tensor

from dualsplat.cache import Shelf
from dualsplat.method.workbench import Workbench
from dualsplat.models.segmenter import Outlines
from dualsplat.models.sizes import PATCH, SAM_STEP, fitted_size

FEATURE_SIDE = 32 * PATCH  # pixels
SAM_SIDE = 512  # pixels
MASK_SIDE = 480  # pixels, of the masks that are made from these
EMBEDDING_LEVELS = 3


class PhotoModels:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench

    def grid(self, index: int) -> tuple[int, int]:
        """The rows and columns of a photo's patches."""
        height, width = fitted_size(self._size(index), FEATURE_SIDE, PATCH)
        return height // PATCH, width // PATCH

    def cells(self, index: int) -> tuple[int, int]:
        """The rows and columns of SAM2's logits."""
        height, width = fitted_size(self._size(index), SAM_SIDE, SAM_STEP)
        return height // 4, width // 4

    def features(self, index: int) -> Tensor:
        """[rows, columns, channels]."""
        return self._features.get(index, lambda: self._bench.models.filter(self._photo(index), self.grid(index)).half())

    def embedding(self, index: int) -> list[Tensor]:
        if not all(index in level for level in self._embeddings):
            made = self._bench.models.segmenter.embed(self._photo(index), SAM_SIDE)
            for level, values in zip(self._embeddings, made, strict=True):
                level[index] = values.half()
        return [level[index] for level in self._embeddings]

    def outline(self, index: int, points: Tensor) -> Outlines:
        return self._bench.models.segmenter.outline(self.embedding(index), points)

    def _size(self, index: int) -> tuple[int, int]:
        inner = self._bench.views.capture.cameras[index].intrinsics
        return inner.height, inner.width

    def _photo(self, index: int) -> Tensor:
        return self._bench.views.get(index, MASK_SIDE).colour

    @cached_property
    def _features(self) -> Shelf:
        return self._bench.per_photo("features", FEATURE_SIDE, self._bench.models.names.get("filter"))

    @cached_property
    def _embeddings(self) -> list[Shelf]:
        model = self._bench.models.names["segmenter"]
        return [self._bench.per_photo("embedding", SAM_SIDE, model, level) for level in range(EMBEDDING_LEVELS)]
