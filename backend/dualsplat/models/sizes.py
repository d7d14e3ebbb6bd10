"""The image sizes that the networks take."""

from collections.abc import Sequence

PATCH = 14  # pixels, in DINOv2 and in what is built on it
SAM_STEP = 32  # pixels: SAM2's coarsest stride
SAM_NATIVE = 1024  # pixels; it was trained on photos squashed to this square


def fitted_size(size: Sequence[int], side: int, multiple: int) -> tuple[int, int]:
    """That height and width with the longer at `side`, in whole multiples."""
    height, width = (max(1, round(length * side / max(size) / multiple)) * multiple for length in size)
    return height, width
