"""What an engine optimises: one table with a row for each splat, Adam's moments, and statistics."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dualsplat_shared.rotations import rotation_rows
from dualsplat_shared.splats import Splats

# A row is four groups of 16 floats, each one SIMD vector and one cache line. The first holds all that a
# splat of SH degree 0 needs. Each of the others holds one colour's 15 bands.
MEAN, SCALE, QUATERNION, OPACITY, COLOUR = 0, 3, 6, 10, 11
GROUP, COLUMNS, BANDS = 16, 64, 15


@dataclass(frozen=True)
class Columns:
    """Named views into a table [..., COLUMNS]. Writing to one writes to the table."""

    means: Tensor  # [..., 3]
    log_scales: Tensor  # [..., 3]
    quaternions: Tensor  # [..., 4]
    logit_opacities: Tensor  # [...]
    colours: Tensor  # [..., 3]: the constant SH term
    bands: Tensor  # [..., 3, BANDS]

    @classmethod
    def of(cls, table: Tensor) -> Self:
        return cls(
            table[..., MEAN:SCALE],
            table[..., SCALE:QUATERNION],
            table[..., QUATERNION:OPACITY],
            table[..., OPACITY],
            table[..., COLOUR : COLOUR + 3],
            table[..., GROUP:].unflatten(-1, (3, GROUP))[..., :BANDS],
        )

    def axes(self) -> Tensor:
        """[N, 3, 3]: each splat's three axes as columns, one standard deviation long."""
        rows = rotation_rows(*normalize(self.quaternions).unbind(1))
        return torch.stack([torch.stack(row, dim=1) for row in rows], dim=1) * self.log_scales.exp()[:, None]


@dataclass
class State:
    table: Tensor  # [N, COLUMNS]
    momentum: Tensor  # [N, COLUMNS]: Adam's first moment
    variance: Tensor  # [N, COLUMNS]: Adam's second moment
    pull: Tensor  # [N]: summed length of the gradient on the splat's screen position, per half image
    sightings: Tensor  # [N]: the updates in which the splat was in the frame
    degree: int = 0  # the highest SH band in use
    steps: int = 0
    linear: bool = False  # draw as Blender does: blended in linear light, and not dilated

    @classmethod
    def from_splats(cls, splats: Splats, device: torch.device) -> Self:
        table = torch.zeros(len(splats), COLUMNS)
        columns = Columns.of(table)
        for name in ("means", "log_scales", "quaternions", "logit_opacities"):
            getattr(columns, name).copy_(torch.tensor(getattr(splats, name)))
        columns.colours.copy_(torch.tensor(splats.sh[:, :, 0]))
        columns.bands[:, :, : splats.sh.shape[2] - 1] = torch.tensor(splats.sh[:, :, 1:])
        table, counts = table.to(device), torch.zeros(len(splats), device=device)
        return cls(table, torch.zeros_like(table), torch.zeros_like(table), counts, counts.clone(), splats.degree)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def columns(self) -> Columns:
        return Columns.of(self.table)

    def to_splats(self, rows: slice = slice(None), degree: int | None = None) -> Splats:
        """A copy on the host, with the SH bands in use or else up to `degree`."""
        bands = ((self.degree if degree is None else degree) + 1) ** 2 - 1
        copy = Columns.of(self.table[torch.arange(len(self))[rows]].cpu())  # only those rows leave a GPU
        sh = torch.cat([copy.colours[:, :, None], copy.bands[:, :, :bands]], dim=2)
        return Splats(
            *(part.numpy() for part in (copy.means, copy.log_scales, copy.quaternions, copy.logit_opacities, sh))
        )

    def without_moments(self) -> Self:
        """Enough to render, in a third of the memory."""
        return replace(self, momentum=torch.empty(0), variance=torch.empty(0))

    def take(self, rows: Tensor) -> Self:
        """Those rows, which may repeat, with their moments and with empty statistics."""
        counts = self.pull.new_zeros(len(rows))
        table, momentum, variance = self.table[rows], self.momentum[rows], self.variance[rows]
        return replace(self, table=table, momentum=momentum, variance=variance, pull=counts, sightings=counts.clone())
