"""The solver's two jobs: cameras and points from footage, or points alone from known cameras."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap

from dualsplat.poses import features, gathering, mapping, verdict
from dualsplat.poses.folder import SolvedFolder
from dualsplat.poses.shots import Report, Shot, Trust, check_limit, each, part
from dualsplat_shared import photos
from dualsplat_shared.capture import Capture, colmap, read_capture
from dualsplat_shared.capture.sources import Footage, find_footage
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.fitting import fitted

POINTS_PER_PHOTO = 10  # with fewer than this, the poses and the photos do not belong together


def complete(source: Path, solved: SolvedFolder, masks: Path | None, report: Report) -> list[str]:
    """Write `source` to `solved` with all that training needs. Returns the warnings."""
    pycolmap.set_random_seed(0)
    footage = find_footage(source)
    capture = _solve(footage, source, solved, masks, report) if footage else _add_points(source, solved, masks, report)
    colmap.write_model(capture.with_origin(np.zeros(3)), solved.model, tracks=True)
    return list(capture.warnings)


def _solve(footage: Footage, source: Path, solved: SolvedFolder, masks: Path | None, report: Report) -> Capture:
    work = features.Workspace(solved.scratch)
    shots, warnings = gathering.gather(footage, solved, masks, part(report, 0, 0.1))
    verdict.check_enough(shots, source)
    features.match_shots(shots, solved.photos, work, part(report, 0.1, 0.6))
    model = mapping.solve(shots, work, part(report, 0.6, 0.98))
    warnings += verdict.judge(model and mapping.to_capture(model, shots, solved.photos, work), shots, source, work)
    assert model is not None
    capture = mapping.to_capture(mapping.with_seeds(model, work), shots, solved.photos, work)
    # The view straight down from a 360 camera may show nothing but its bearer.
    blind = {shot.name for shot in shots if shot.mask and photos.read_mask(shot.mask, shot.intrinsics).all()}
    cameras = [camera for camera in capture.cameras if camera.name not in blind]
    for name in {shot.name for shot in shots} - {camera.name for camera in cameras}:
        (solved.photos / name).unlink()
    return replace(capture, cameras=cameras, warnings=tuple(warnings))


def _add_points(source: Path, solved: SolvedFolder, masks: Path | None, report: Report) -> Capture:
    work, known = features.Workspace(solved.scratch), read_capture(source)
    check_limit(len(known.cameras), source)
    cameras, found = fitted(known).cameras, photos.find_masks(known, masks) if masks else {}
    shots = [Shot(camera.name, camera.intrinsics, "", Trust.EXACT, mask=found.get(camera.name)) for camera in cameras]
    features.match_shots(shots, known.photos, work, part(report, 0, 0.8))
    model = mapping.with_seeds(mapping.posed([camera.camera_from_world for camera in cameras], work), work)
    capture = mapping.to_capture(model, shots, solved.photos, work)
    if len(capture.points) < max(verdict.FEWEST_POINTS, POINTS_PER_PHOTO * len(cameras)):
        raise DualSplatError(
            f"{source} has no points, and only {len(capture.points)} could be triangulated from its cameras. "
            "Do the poses belong to these photos? Give the photos alone to have their cameras solved."
        )
    seen = {camera.name: camera.seen for camera in capture.cameras}
    names = each(lambda camera: gathering.copy_photo(known.photos, camera.name, solved), cameras, part(report, 0.95, 1))
    cameras = [
        replace(camera, name=name, seen=seen.get(camera.name, camera.seen[:0]))
        for camera, name in zip(cameras, names, strict=True)
    ]
    return replace(capture, cameras=cameras, origin=known.origin, warnings=known.warnings)
