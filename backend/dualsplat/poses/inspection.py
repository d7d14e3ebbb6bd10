"""What a capture holds, found out quickly: of its photos and videos, little but the headers is read."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dualsplat_shared import photos
from dualsplat_shared.capture import Camera, Capture, Intrinsics, read_capture
from dualsplat_shared.capture.names import some
from dualsplat_shared.capture.sources import Footage, find_footage
from dualsplat_shared.fitting import fitted
from dualsplat_shared.inputs import find_user_masks
from dualsplat_shared.solution import ENOUGH_POINTS, read_manifest


@dataclass(frozen=True, eq=False)
class Findings:
    facts: list[str]
    warnings: list[str]
    cameras: list[Camera]  # in the source's own coordinates, and at the size of their photos
    points: int

    def __str__(self) -> str:
        return "\n".join([*self.facts, *(f"Warning: {warning}" for warning in self.warnings)])

    def to_json(self) -> dict[str, Any]:
        return {"points": self.points, "warnings": self.warnings, "cameras": [_describe(c) for c in self.cameras]}


def _describe(camera: Camera) -> dict[str, Any]:
    inner = {name: getattr(camera.intrinsics, name) for name in ("width", "height", "fx", "fy", "cx", "cy")}
    return {"name": camera.name, **inner, "world_from_camera": np.linalg.inv(camera.camera_from_world).tolist()}


def inspect(source: Path, masks: Path | None = None) -> Findings:
    footage = find_footage(source)
    return _inspect_footage(footage) if footage else inspect_capture(read_capture(source), masks)


def inspect_capture(capture: Capture, masks: Path | None = None) -> Findings:
    capture = fitted(capture)
    cameras, points, warnings = capture.cameras, len(capture.points), list(capture.warnings)
    facts = [
        f"Photos:  {len(cameras):,} in {capture.photos}",
        f"Cameras: {_tally([_kind(camera.intrinsics) for camera in cameras])}",
        f"Points:  {points:,}",
    ]
    if capture.origin.any():
        facts.append("Origin:  {:.0f} {:.0f} {:.0f} (georeferenced)".format(*capture.origin))
    if masks:
        user_masks = find_user_masks(capture, masks)
        facts.append(f"Masks:   {len(user_masks):,} of {len(cameras):,} photos have one")
        if not read_manifest(capture.photos.parent):  # the solver reports those of footage
            warnings += photos.describe_unused_masks(masks, user_masks)
    if points < ENOUGH_POINTS:
        warnings.append(f"The capture has {points} points, so `clean` will triangulate some from its cameras.")
    return Findings(facts, warnings, [camera.shifted(capture.origin) for camera in cameras], points)


def _inspect_footage(footage: Footage) -> Findings:
    facts, sizes = [], []
    for name in footage.photos:
        with photos.opened(footage.root / name) as image:
            sizes.append("{}x{}".format(*photos.upright_size(image)))
    if sizes:
        facts.append(f"Photos:  {len(sizes):,} in {footage.root}: {_tally(sizes)}")
    for name in footage.videos:
        from dualsplat.poses.video import describe  # late, so that other captures do not wait for FFmpeg to load

        facts.append(f"Video:   {footage.root / name}: {describe(footage.root / name)}")
    advice = "There are no camera poses yet. `clean` solves them, and so does `inspect --solve DIR`."
    return Findings(facts, [*footage.warnings, advice], [], 0)


def _kind(camera: Intrinsics) -> str:
    lens = "fisheye" if camera.lens.fisheye else "distorted" if camera.distorted else "pinhole"
    return f"{camera.width}x{camera.height} {lens}"


def _tally(kinds: list[str]) -> str:
    return some([f"{kind} ({count:,})" for kind, count in Counter(kinds).items()])
