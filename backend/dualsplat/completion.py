"""Whether a finished run is the result of a given capture and settings."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from dualsplat.poses.comparison import list_changed_cameras
from dualsplat.poses.request import SolveRequest
from dualsplat_shared.capture import needs_solving, read_capture
from dualsplat_shared.capture.names import some
from dualsplat_shared.digests import DigestCache
from dualsplat_shared.edits import read_cameras
from dualsplat_shared.inputs import find_user_masks
from dualsplat_shared.run import RunFolder
from dualsplat_shared.settings import Settings

IGNORED_SETTINGS = ("overwrite", "engine", "models", "masks", "leave_out")  # the last two are compared by content


def describe_difference(source: Path, run: RunFolder, settings: Settings) -> str | None:
    """Return the first input of the finished `run` that differs from `source` and `settings`, or None."""
    record = run.read()
    stored_settings = asdict(run.resolve_settings(record))
    for name, value in asdict(settings).items():
        if name not in IGNORED_SETTINGS and value != stored_settings[name]:
            return f"another value of --{name.replace('_', '-')}"

    cache = DigestCache(run.digest_cache)
    masks = settings.get_paths().get("masks")
    capture = None if needs_solving(source) else read_capture(source)
    if request := SolveRequest.create(source, masks, capture, cache):
        capture = request.read_solution(run.poses, compare_masks=False)
    if capture is None:
        return "other footage"
    paths = {c.name: capture.photos / c.name for c in capture.cameras if c.name not in settings.leave_out}
    names = paths.keys() ^ record.masked.keys()
    if names := names or set(record.list_changed_photos(cache.get_digests(paths))):
        return f"other photos ({some(names)})"
    cameras = capture.with_origin(np.array(record.origin, float)).cameras
    if names := set(list_changed_cameras(read_cameras(run).values(), cameras)):
        return f"other cameras ({some(names)})"

    user_masks = find_user_masks(capture, masks) if masks else {}
    mask_paths = {name: path for name, path in user_masks.items() if name in paths}
    if record.photo_digests:
        return None if cache.get_digests(mask_paths) == record.mask_digests else "other masks"
    return None if bool(masks) == bool(stored_settings["masks"]) else "other masks"  # format 1 has no digests
