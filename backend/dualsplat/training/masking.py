"""Training under masks that are known beforehand."""

from collections.abc import Callable

from torch import Tensor

from dualsplat.engine import Frame
from dualsplat.maps import dilate, resize
from dualsplat.training.views import View, Views


def transient(view: View, masks: Callable[[int], Tensor]) -> Tensor:
    """[H, W]: all that is not trained on, without any margin."""
    return ~view.without(resize(masks(view.index), view.size) > 0.5)


class FixedMasks:
    """A `Masker`. The masks are by photo, of any size, and true where transient."""

    def __init__(self, views: Views, masks: Callable[[int], Tensor], margin: float = 0.0) -> None:
        """`margin` is left out around each mask for safety, as a share of the photo's longer side."""
        self._cache, self._masks, self._margin, self._key = views.cache, masks, margin, object()

    def __call__(self, step: int, view: View, frame: Frame) -> Tensor:
        return self._cache.get((self._key, view.index, view.size), lambda: self.keep(view))

    def keep(self, view: View) -> Tensor:
        mask = self._masks(view.index)
        grown = dilate(mask, round(self._margin * max(mask.shape)))
        return view.without(resize(grown, view.size) > 0.25)
