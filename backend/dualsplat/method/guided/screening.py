"""One round of screening: from a reconstruction's failures to a mask for each photo."""

from collections.abc import Iterator
from functools import cached_property, partial

import torch
from torch import Tensor

from dualsplat.cache import Shelf
from dualsplat.maps import dilate, resize
from dualsplat.method import Masks
from dualsplat.method.guided import tracks
from dualsplat.method.guided.outlines import Candidates
from dualsplat.method.guided.probe import Probe
from dualsplat.method.guided.recipe import Evidence
from dualsplat.method.guided.residuals import misfit
from dualsplat.method.photo_models import MASK_SIDE, PhotoModels
from dualsplat.training.exposure import matched
from dualsplat.training.loop import Scene
from dualsplat.training.sky import Sky
from dualsplat.training.views import View
from dualsplat_shared.arrays import Bools
from dualsplat_shared.plan import LOOK_SIDE

LOOSE, STIFF = 0.01, 0.3  # for the probe
UNMASKED = 0.05  # the most of a patch that may be masked


class Screening:
    """`masks` are those that `scene` was trained with. `through` [N] are the SfM points that are seen through."""

    def __init__(
        self, evidence: Evidence, sky: Sky, models: PhotoModels, scene: Scene, masks: Masks | None, through: Bools
    ) -> None:
        self._evidence, self._sky, self._views, self._models, self._scene = evidence, sky, sky.views, models, scene
        self._masks, self._through, self._photos = masks, through, range(len(sky.views))
        self._kinds: list[Tensor] = []  # by photo [rows, columns]: the cues that come from the probe, weighted
        self._tolerances: list[float] = []

    def weigh(self) -> Iterator[None]:
        """Compare every photo with its render. Yields after each."""
        errors, unmasked = [], []
        for view in self._views.each(LOOK_SIDE):
            grid = self._models.grid(view.index)
            errors.append(resize(self._error(view), grid))
            unmasked.append(errors[-1][resize(~self._keep(view) | self._sky.mask(view), grid) < UNMASKED])
            yield None
        self._tolerances = self._evidence.residual.tolerances(unmasked)
        kinds = self._probe.smoothed(list(map(misfit, errors, self._tolerances)), LOOSE)
        # Few patches have points, so the probe may credit a kind that it never saw. Some misfit must back it up.
        self._kinds = [
            self._evidence.kind_misfit * kind
            + self._evidence.kind_seen_through * through * (0.3 + 1.4 * kind).clamp(0, 1)
            for kind, through in zip(kinds, self._seen_through(), strict=True)
        ]

    def spread(self, masks: Masks) -> None:
        """Suspect whatever looks like the things in these masks."""
        shares = [resize(masks(index), self._models.grid(index)) for index in self._photos]
        for kinds, like in zip(self._kinds, self._probe.smoothed(shares, STIFF), strict=True):
            kinds += self._evidence.kind_masked * like

    def surest(self, index: int, pool: Shelf) -> Tensor:
        """[H, W] at `MASK_SIDE`, for when nothing is masked yet. `pool` keeps each photo's outlines for later."""
        return self._outlined(index, pool, self._suspicion(index), self._evidence.first_threshold)

    def mask(self, index: int, pool: Shelf, exact: bool = False) -> Tensor:
        """Likewise, with shadows. Only a sharp scene can give the `exact` edge."""
        suspicion, threshold, edges = self._suspicion(index), self._evidence.threshold, self._evidence.edges
        if not (mask := self._outlined(index, pool, suspicion, threshold)).any():
            return mask
        (photo, render), tolerance = self._pair(self._views.get(index, MASK_SIDE)), self._tolerances[index]
        if exact:
            mask = edges.sharpen(mask, photo, render, resize(suspicion, mask.shape) > 0.7 * threshold, tolerance)
        return mask | edges.shadows(mask, photo, render, tolerance)

    def _suspicion(self, index: int) -> Tensor:
        view = self._views.get(index, LOOK_SIDE)
        own = misfit(self._error(view), self._tolerances[index])
        return (resize(self._kinds[index], view.size) + self._evidence.own_misfit * own) * view.allowed

    def _outlined(self, index: int, pool: Shelf, suspicion: Tensor, threshold: float) -> Tensor:
        cells, outliner = self._models.cells(index), partial(self._models.outline, index)
        candidates = Candidates(known := pool[index] if index in pool else Candidates.nothing(cells, suspicion.device))
        logits = candidates.snap(resize(suspicion, cells), threshold, outliner, batches=1)
        if candidates.packed is not known:
            pool[index] = candidates.packed
        return resize(logits, self._views.get(index, MASK_SIDE).size) > 0

    def _keep(self, view: View) -> Tensor:
        return view.without(dilate(resize(self._masks(view.index), view.size) > 0, 1)) if self._masks else view.allowed

    def _pair(self, view: View) -> tuple[Tensor, Tensor]:
        """The photo and its render, which is the photo wherever that is not to be trained on, or clouds may drift."""
        photo = view.colour
        judged = view.allowed & ~self._sky.mask(view)
        return photo, matched(self._scene.render(view), view, self._keep(view)).where(judged, photo)

    def _error(self, view: View) -> Tensor:
        return self._evidence.residual.error(*self._pair(view))

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._models.features, len(self._views))

    def _seen_through(self) -> list[Tensor]:
        capture, device = self._views.capture, self._views.device
        if not self._through.any():
            return [torch.zeros(self._models.grid(index), device=device) for index in self._photos]
        shares, weights = [], []
        for index, camera in enumerate(capture.cameras):
            share, count = tracks.by_patch(camera, capture.points, self._through, self._models.grid(index))
            shares.append(torch.from_numpy(share).to(device))
            weights.append(torch.from_numpy(count > 0).to(device, torch.float32))
        return [kind.clamp(0, 1) for kind in Probe(self._models.features, len(shares), weights).smoothed(shares, LOOSE)]
