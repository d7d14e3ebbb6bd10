"""The artist's edits to a run's masks. They are kept apart from the automatic masks, and always win."""

import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dualsplat_shared import marks, photos, pictures
from dualsplat_shared.arrays import Bools, Integers
from dualsplat_shared.capture import Camera, Intrinsics, colmap, read_capture, warp
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import copy_file, move_path, replacing
from dualsplat_shared.inputs import find_user_masks
from dualsplat_shared.run import Record, RunFolder

MARKS_SIDE = 960  # pixels
UNDO_STEPS = 50
FRACTION_TOLERANCE = 1e-5  # run.json rounds masked fractions to 5 decimals


def marks_size(height: int, width: int) -> pictures.Size:
    """The size at which a photo of that shape is marked."""
    scale = MARKS_SIDE / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


@dataclass(frozen=True)
class Step:
    """One click or painting. Each photo's marks are backed up before they change, for `Edits.undo`."""

    run: RunFolder
    imports_painted_masks: bool = True  # before the first change, so that the later edit takes precedence

    def write(self, photo: str, values: Integers) -> None:
        self._back_up_marks(photo)
        pictures.write_marks(self.run.marks(photo), values)

    def mark(self, photo: str, region: Bools, mark: int) -> None:
        """Set `mark` in `region`, at the resolution of the existing marks or of `region`, whichever is higher."""
        if not region.any():
            return
        self._back_up_marks(photo)
        path = self.run.marks(photo)
        size = max(pictures.size_of(path), region.shape, key=max) if path.is_file() else marks_size(*region.shape)
        values = pictures.read_marks(path, size)
        values[pictures.resized(region, size)] = mark
        pictures.write_marks(path, values)

    def _back_up_marks(self, photo: str) -> None:
        """An empty backup stands for no marks file."""
        backup_path = self._backup_directory / f"{photo}.png"
        if not backup_path.exists():
            with replacing(backup_path) as file:
                file.write(path.read_bytes() if (path := self.run.marks(photo)).is_file() else b"")

    @cached_property
    def _backup_directory(self) -> Path:
        if self.imports_painted_masks:
            Edits(self.run).import_painted_masks()
        steps = _list_steps(self.run)
        for step in steps[: 1 - UNDO_STEPS]:
            shutil.rmtree(step)
        return self.run.edits / ".undo" / f"{int(steps[-1].name) + 1 if steps else 0:06}"


@dataclass(frozen=True)
class Edits:
    run: RunFolder

    @contextmanager
    def step(self) -> Iterator[Step]:
        yield Step(self.run)

    def undo(self) -> int:
        """Revert the last step, and return the number of photos that it had changed. Painting on masks/ stays."""
        self._list_painted_cameras()  # a missing baseline can be reconstructed only while the step exists
        if not (steps := _list_steps(self.run)):
            return 0
        backup_paths = list(steps[-1].rglob("*.png"))
        for backup_path in backup_paths:
            marks_path = self.run.edits / backup_path.relative_to(steps[-1])
            if backup_path.stat().st_size:
                move_path(backup_path, marks_path)
            else:
                marks_path.unlink(missing_ok=True)
        shutil.rmtree(steps[-1])
        return len(backup_paths)

    def import_painted_masks(self) -> int:
        """Turn the pixels of masks/ that differ from their baselines into marks. Return the number of changed files."""
        cameras = self._list_painted_cameras()
        step = Step(self.run, imports_painted_masks=False)
        for camera in cameras:
            mask_path = self.run.mask(camera.name)
            baseline_path = self.run.get_baseline_path(camera.name)
            painted_mask, baseline = (photos.read_mask(path, camera.intrinsics) for path in (mask_path, baseline_path))
            if (painted_mask != baseline).any():
                values = pictures.read_marks(self.run.marks(camera.name), painted_mask.shape)
                for mark, region in ((marks.REMOVE, painted_mask & ~baseline), (marks.KEEP, baseline & ~painted_mask)):
                    values[warp.undistort(region.astype(np.float32), camera.intrinsics) > 0.5] = mark
                step.write(camera.name, values)
            copy_file(mask_path, baseline_path)
        return len(cameras)

    def copy_marks_of_renamed_photos(self, old_digests: Mapping[str, str], new_digests: Mapping[str, str]) -> None:
        """Give a photo with no marks those of an earlier photo with the same content. Digests are by photo name."""
        old_names = {old_digests[name]: name for name in self.run.edited(old_digests.keys() - new_digests.keys())}
        for name, digest in new_digests.items():
            if digest in old_names and not self.run.marks(name).is_file():
                copy_file(self.run.marks(old_names[digest]), self.run.marks(name))

    def find_applied_marks(self, camera: Camera, user_mask: Path | None, record: Record) -> tuple[Path | None, bool]:
        """Return the version of a photo's marks that its mask was written with, and whether the match is exact.

        Format 1 stores no baselines, so the version is identified by the masked fraction in `record`.
        """
        backup_paths = [step / f"{camera.name}.png" for step in reversed(_list_steps(self.run))]
        versions = [path for path in (self.run.marks(camera.name), *backup_paths) if path.is_file()]

        def measure_error(marks_path: Path | None) -> float:
            mask = compose_mask(pictures.read_mask(self.run.found(camera.name)), camera, user_mask, marks_path)
            return abs(float(mask.mean()) - record.masked.get(camera.name, 0))

        errors = {path: measure_error(path) for path in (None, *(path for path in versions if path.stat().st_size))}
        best_path = min(errors, key=errors.__getitem__)
        return best_path, errors[best_path] <= FRACTION_TOLERANCE

    def _list_painted_cameras(self) -> list[Camera]:
        """Return the cameras whose file in masks/ has changed. Afterwards, every mask has a readable baseline."""
        record = self.run.read_if_valid() or Record({})
        names = {name for name in list_masked_photos(self.run, record) if self._is_painted(name, record)}
        cameras = [camera for name, camera in read_cameras(self.run).items() if name in names] if names else []
        for camera in cameras:
            baseline_path = self.run.get_baseline_path(camera.name)
            try:
                photos.read_mask(baseline_path, camera.intrinsics)
            except DualSplatError:
                pictures.write_mask(baseline_path, self._reconstruct_baseline(camera, record))
        return cameras

    def _is_painted(self, name: str, record: Record) -> bool:
        mask_path = self.run.mask(name)
        baseline_path = self.run.get_baseline_path(name)
        if not mask_path.is_file():
            return False
        if baseline_path.is_file():
            return mask_path.read_bytes() != baseline_path.read_bytes()
        if record.checksums.get(name) in (None, checksum(mask_path)):
            copy_file(mask_path, baseline_path)
            return False
        return True

    def _reconstruct_baseline(self, camera: Camera, record: Record) -> Bools:
        user_mask = None
        if masks := self.run.resolve_settings(record).masks:
            user_mask = find_user_masks(read_capture(self.run.source(record)), Path(masks)).get(camera.name)
        marks_path, _ = self.find_applied_marks(camera, user_mask, record)
        return compose_mask(pictures.read_mask(self.run.found(camera.name)), camera, user_mask, marks_path)


def _list_steps(run: RunFolder) -> list[Path]:
    """Return the undo steps, oldest first."""
    return sorted((run.edits / ".undo").glob("[0-9]" * 6))


def list_masked_photos(run: RunFolder, record: Record) -> list[str]:
    """Return the photos for which the run has written a mask, even if `record` is empty."""
    baseline_names = (path.relative_to(run.baselines).with_suffix("") for path in run.baselines.rglob("*.png"))
    return sorted({*record.masked, *(name.as_posix() for name in baseline_names)})


def read_cameras(run: RunFolder) -> dict[str, Camera]:
    """Return the cameras that the run's splat and masks were made with, by photo name."""
    if not colmap.is_model(run.cameras):
        raise DualSplatError(f"{run.cameras} is missing. Restore it, or delete {run.masks} and clean again.")
    return {camera.name: camera for camera in colmap.read_model(run.cameras)[0]}


def checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def final_mask(run: RunFolder, camera: Camera, own: Path | None) -> Bools:
    """A photo's mask at its own size and lens: what was found, the artist's `own` mask, and their edits."""
    return compose_mask(pictures.read_mask(run.found(camera.name)), camera, own, run.marks(camera.name))


def compose_mask(automatic_mask: Bools, camera: Camera, user_mask: Path | None, marks_path: Path | None) -> Bools:
    """Combine `automatic_mask`, which is in the undistorted view, with `user_mask` and the marks, if they exist."""
    intrinsics = camera.intrinsics
    transient = _as_photographed(automatic_mask, intrinsics)
    if user_mask:
        transient |= photos.read_mask(user_mask, intrinsics)
    if marks_path and marks_path.is_file():
        values = pictures.read_marks(marks_path, pictures.size_of(marks_path))
        transient |= _as_photographed(values == marks.REMOVE, intrinsics)
        transient &= ~_as_photographed(values == marks.KEEP, intrinsics)
    return transient


def _as_photographed(region: Bools, camera: Intrinsics) -> Bools:
    """From the undistorted view at any size. The lens goes on at that size, which is often far below the photo's."""
    if not region.any():
        return np.zeros((camera.height, camera.width), np.bool_)
    levels = warp.distort(region * np.uint8(255), camera.resized(region.shape[1], region.shape[0]))
    return pictures.thresholded(levels, (camera.height, camera.width))
