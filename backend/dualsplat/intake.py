"""Opening a capture for a run."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dualsplat.poses.comparison import list_changed_cameras
from dualsplat.poses.opening import STAGING_NAME, check_replaceable, solve_into
from dualsplat.poses.request import SolveRequest
from dualsplat.progress import Work
from dualsplat_shared import photos
from dualsplat_shared.capture import Capture, needs_solving, read_capture
from dualsplat_shared.capture.names import some
from dualsplat_shared.digests import DigestCache
from dualsplat_shared.edits import read_cameras
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Notice
from dualsplat_shared.fitting import fitted
from dualsplat_shared.inputs import find_user_masks
from dualsplat_shared.paths import check_path_encoding
from dualsplat_shared.run import Record, RunFolder
from dualsplat_shared.settings import Settings
from dualsplat_shared.solution import ENOUGH_POINTS, commit_solution, read_manifest

MIN_PHOTOS = 2


@dataclass(frozen=True)
class Intake:
    capture: Capture  # its cameras have their photos' sizes
    masks: dict[str, Path]  # the artist's own, by photo
    home: Path  # where to find it again: the run's `poses` if its cameras were solved
    photo_digests: dict[str, str]
    mask_digests: dict[str, str]  # by photo


class Source:
    """What the artist picked. What is plainly no capture is refused here, before a run folder is made for it."""

    def __init__(self, path: Path, run: RunFolder, settings: Settings, fence: Path | None) -> None:
        """`fence` is a folder that the capture may not reach out of."""
        self._path = path
        self._run = run
        self._settings = settings
        self._masks = settings.get_paths().get("masks")
        check_path_encoding([path, run.root, *settings.get_paths().values()])
        self._posed = None if needs_solving(path) else read_capture(path)
        if fence and self._posed and not self._posed.photos.resolve().is_relative_to(fence.resolve()):
            raise DualSplatError("The capture names photos that were not sent with it.")
        self.paths = list(filter(None, (path, self._masks, self._posed.photos if self._posed else None)))
        for input_path in self.paths:
            run.check_not_output(input_path)
        self.digests = DigestCache(run.digest_cache)

    def take_in(self, splat_record: Record | None = None) -> Work[Intake]:
        """Open the capture. With `splat_record`, the run's splat is reused, so other cameras are refused."""
        capture = yield from self._open_capture(keeps_splat=splat_record is not None)
        if splat_record:
            capture = capture.with_origin(np.array(splat_record.origin, float))
            self._check_cameras(capture)
        yield from map(Notice, capture.warnings)
        leave_out = set(self._settings.leave_out)
        if unknown := leave_out - {camera.name for camera in capture.cameras}:
            raise DualSplatError(f"{min(unknown)} cannot be left out, because {self._path} has no such photo.")
        cameras = [camera for camera in capture.cameras if camera.name not in leave_out]
        if len(cameras) < MIN_PHOTOS or len(capture.points) < ENOUGH_POINTS:
            raise DualSplatError(
                f"{self._path} has {len(cameras)} photos to train on and {len(capture.points)} points, "
                f"but it takes {MIN_PHOTOS} and {ENOUGH_POINTS}."
            )
        photo_paths = {camera.name: capture.photos / camera.name for camera in cameras}
        check_path_encoding(photo_paths.values())
        masks = {}
        if self._masks:
            user_masks = find_user_masks(capture, self._masks)
            masks = {name: path for name, path in user_masks.items() if name in photo_paths}
            yield Notice(f"Your masks were matched to {len(masks)} of {len(cameras)} photos.")
            if self._posed and not read_manifest(capture.photos.parent):  # the solver reports those of footage
                yield from map(Notice, photos.describe_unused_masks(self._masks, user_masks))
        intake = Intake(
            fitted(replace(capture, cameras=cameras)),
            masks,
            self._path if self._posed else self._run.poses,
            self.digests.get_digests(photo_paths),
            self.digests.get_digests(masks),
        )
        self.digests.save()
        return intake

    def _open_capture(self, keeps_splat: bool) -> Work[Capture]:
        run = self._run
        if not (request := SolveRequest.create(self._path, self._masks, self._posed, self.digests)):
            assert self._posed is not None
            return self._posed
        self.digests.save()
        for directory in (run.poses, run.staging.poses):
            commit_solution(directory / STAGING_NAME, directory)
        if capture := request.read_solution(run.poses, compare_masks=not keeps_splat):
            return capture
        if keeps_splat and not self._posed:
            return self._read_trained_solution(request)
        if capture := request.read_solution(run.staging.poses):
            return capture
        check_replaceable(request, run.poses)
        if not keeps_splat and not self._settings.overwrite and self._holds_other_solve(request):
            raise DualSplatError(f"{run.poses} was solved from other files. Use --overwrite, or choose another folder.")
        # The present splat needs the present poses until its successor is committed.
        return (yield from solve_into(request, run.staging.poses if run.splat.exists() else run.poses))

    def _holds_other_solve(self, request: SolveRequest) -> bool:
        """A solve that no splat depends on may be replaced by one of overlapping footage."""
        if not (manifest := read_manifest(self._run.poses)):
            return False
        return self._run.splat.exists() or set(manifest.inputs.values()).isdisjoint(request.manifest.inputs.values())

    def _read_trained_solution(self, request: SolveRequest) -> Capture:
        """A new solve would have another coordinate frame. Format 1 has no digests to compare the footage with."""
        run = self._run
        manifest = read_manifest(run.poses)
        if manifest and manifest.inputs and (names := request.list_changed_inputs(manifest)):
            raise DualSplatError(
                f"{self._path} differs from the footage that {run.root} was solved from, in {some(names)}. "
                "Restore the footage, or clean again."
            )
        return read_capture(run.poses)

    def _check_cameras(self, capture: Capture) -> None:
        if names := list_changed_cameras(read_cameras(self._run).values(), capture.cameras):
            raise DualSplatError(
                f"{self._path} has other cameras for {some(names)} than those in {self._run.cameras}, which the splat "
                "was trained with. Restore the model, or clean again with --overwrite."
            )
