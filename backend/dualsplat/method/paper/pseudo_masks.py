"""Section 3.4: the mask filter, which turns Stage I's failures into object-level priors."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cosine_similarity

from dualsplat.maps import dilate, normalise, resize
from dualsplat.method.paper.instances import Instances
from dualsplat.models.features import FeatureModel, patch_grid


@dataclass(frozen=True)
class MaskFilter:
    similarity: float = 0.75  # τ_sim
    residual: float = 0.05  # τ_L1
    dilation: int = 3  # pixels
    max_side: int = 952  # pixels, of the images that the features are taken from

    def compare(self, features: FeatureModel, photo: Tensor, render: Tensor) -> Tensor:
        """Eq. 7, min-max normalised: [H, W]."""
        grid = patch_grid(photo, min(self.max_side, max(photo.shape)))
        cosine = cosine_similarity(features(photo, grid), features(render, grid), dim=2)
        return normalise(resize(cosine, photo.shape[1:]))

    def transient(self, instances: Instances, similarity: Tensor, residual: Tensor) -> Tensor:
        """Eq. 8 and 9: the instances whose features disagree and whose colours disagree. All are [H, W]."""
        unlike = instances.average(similarity) <= self.similarity
        return instances.covered & unlike & (instances.average(residual) >= self.residual)

    def pseudo_mask(self, instances: Instances, similarity: Tensor, residual: Tensor) -> Tensor:
        return dilate(self.transient(instances, similarity, residual), self.dilation)
