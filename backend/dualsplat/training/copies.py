"""Working copies of large photos and masks. Decoding one takes longer than a training step, so it is done once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from dualsplat_shared import photos
from dualsplat_shared.capture import Intrinsics
from dualsplat_shared.digests import DigestCache
from dualsplat_shared.files import fingerprint, replacing

LARGE = 1.5  # times the copy's side. A smaller file is read as it is

ImageReader = Callable[[Path, Intrinsics], NDArray[Any]]


@dataclass(frozen=True)
class Copies:
    folder: Path
    side: int  # pixels
    digests: DigestCache = field(default_factory=DigestCache)
    used: dict[Path, Lock] = field(default_factory=dict)  # a lock for each, since one mask may serve all photos

    def photo(self, path: Path, camera: Intrinsics) -> Path:
        """What to read in place of `path`. The camera has the photo's own size."""
        return self._copy(path, camera, "photo", photos.read_photo)

    def mask(self, path: Path, camera: Intrinsics) -> Path:
        return self._copy(path, camera, "mask", lambda *given: ~photos.read_mask(*given))

    def _copy(self, path: Path, camera: Intrinsics, kind: str, read: ImageReader) -> Path:
        if max(camera.width, camera.height) < LARGE * self.side:
            return path
        small = camera.within(self.side)
        copy = self.folder / f"{fingerprint(self.digests.get_digest(path), small, kind)}.ppm"
        with self.used.setdefault(copy, Lock()):
            if not _is_complete(copy, small):
                with replacing(copy) as file:
                    Image.fromarray(read(path, small)).save(file, "PPM")
        return copy


def _is_complete(path: Path, camera: Intrinsics) -> bool:
    """Check the header and the length of a PPM file, without decoding it."""
    try:
        with Image.open(path, formats=["PPM"]) as image:
            row_bytes = (image.width + 7) // 8 if image.mode == "1" else 3 * image.width
            expected_bytes = image.tile[0].offset + row_bytes * image.height
            return image.size == (camera.width, camera.height) and path.stat().st_size == expected_bytes
    except (OSError, ValueError):
        return False
