"""What leaves Blender: splats as the artist sees them, and a capture's masks and cameras."""

from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dualsplat_shared import georeference, pictures
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Camera, Capture, colmap, read_capture
from dualsplat_shared.capture.names import fold
from dualsplat_shared.edits import Edits, final_mask
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.fitting import fitted
from dualsplat_shared.inputs import find_user_masks
from dualsplat_shared.splats import UP_AXES, get_sidecar_path, merged, reduced, transformed, with_degree, write_splats
from dualsplat_shared.threads import on_threads

from . import alignment, captures, overwrite_guard, places, results, splats

CAPTURE_FRAME = "capture"
MASK_STYLES = {
    "colmap": ("COLMAP", "photo.jpg.png, black on passers-by"),
    "nerfstudio": ("Nerfstudio", "photo.png, black on passers-by. Most other trainers take these too"),
    "inverted": ("White on Passers-by", "photo.png, for tools that mask what is white"),
}


def get_file_from_world(axes: str, obj: Any) -> Floats:
    """Return the matrix [4, 4] from Blender's world to the file. Without a capture, `obj` has the capture's frame."""
    if axes != CAPTURE_FRAME:
        return UP_AXES[axes].from_blender
    return np.linalg.inv(np.array((_find_root(obj) or obj).matrix_world))


def _find_root(obj: Any) -> Any:
    """Return the capture root that is `obj` or one of its ancestors, or None."""
    roots = [collection.dualsplat.root for collection in captures.every()]
    while obj and obj not in roots:
        obj = obj.parent
    return obj


def list_splat_paths(path: Path) -> list[Path]:
    """Return the files that an export of splats to `path` may replace."""
    return [path.resolve() for path in (path, get_sidecar_path(path)) if path]


def export_splats(
    objects: list[Any], context: Any, path: Path, axes: str, degree: int, max_count: int, overwrite: bool
) -> int:
    """Write the splats that `objects` show to `path`, and return their number. A `max_count` of 0 keeps all."""
    if not objects:
        raise DualSplatError("No splat is visible. Unhide or import one, or clean a capture first.")
    with overwrite_guard.guard_export(list_splat_paths(path), overwrite):
        context.view_layer.update()
        file_from_world = get_file_from_world(axes, next(filter(_find_root, objects), objects[0]))
        parts = []
        map_from_file = None
        for obj in objects:
            part = splats.visible(obj, context)
            part = with_degree(part, min(degree, part.degree))
            matrix = file_from_world @ np.array(obj.matrix_world)
            parts.append(part if np.allclose(matrix, np.eye(4), atol=1e-6) else transformed(part, matrix))
            if map_from_file is None and (map_from_source := _get_georeference(obj)) is not None:
                map_from_file = map_from_source @ np.linalg.inv(matrix @ splats.baked(obj.data))
        result = merged(parts) if len(parts) > 1 else parts[0]
        result = reduced(result, max_count) if max_count else result
        write_splats(result, path, map_from_file)
    return len(result)


def _get_georeference(obj: Any) -> Floats | None:
    if splats.GEOREFERENCE not in obj.data:  # a file that predates the property has the origin in its run alone
        for collection in captures.every():
            run = places.run_of(collection.dualsplat)
            if collection.dualsplat.splat == obj and run and run.record.is_file():
                return georeference.from_origin(run.read().origin)
    return splats.get_matrix(obj.data, splats.GEOREFERENCE)


def export_cameras(collection: Any, directory: Path, axes: str, overwrite: bool) -> None:
    """Write a COLMAP model in the frame that the capture's splat is exported in."""
    props = collection.dualsplat
    capture = _trained(collection)
    splat = results.get_splat(props)
    if splat:
        splats.settle(splat.data)
    world_from_root = (
        np.array(splat.matrix_world) @ splats.baked(splat.data) if splat else np.array(props.root.matrix_world)
    )
    matrix = get_file_from_world(axes, splat or props.root) @ world_from_root @ alignment.get_root_from_run(props)
    scale = np.cbrt(np.linalg.det(matrix[:3, :3]))
    if scale <= 0 or not np.allclose(matrix[:3, :3] @ matrix[:3, :3].T / scale**2, np.eye(3), atol=1e-3):
        raise DualSplatError("No camera can follow a mirror or an uneven scale. Choose other axes, or undo that scale.")
    back = np.linalg.inv(matrix)
    cameras = [
        replace(c, camera_from_world=np.diag([scale] * 3 + [1]) @ c.camera_from_world @ back) for c in capture.cameras
    ]
    points = capture.points @ matrix[:3, :3].T + matrix[:3, 3]
    map_from_run = georeference.from_origin(capture.origin)
    map_from_model = None if map_from_run is None else map_from_run @ back
    overwrite_guard.check_model_directory(directory)
    with overwrite_guard.guard_export(colmap.list_model_paths(directory), overwrite):
        colmap.write_model(replace(capture, cameras=cameras, points=points), directory, True, map_from_model)


def export_masks(collection: Any, directory: Path, style: str, overwrite: bool) -> int:
    """Write a mask for each photo in use, with the newest edits, and return their number."""
    run = places.run_of(collection.dualsplat)
    if run is None or not run.finished():
        raise DualSplatError("This capture has no masks yet. Press Clean.")
    capture = _trained(collection)
    cameras = [camera for camera in fitted(capture).cameras if run.found(camera.name).is_file()]
    names = [f"{c.name}.png" if style == "colmap" else str(PurePosixPath(c.name).with_suffix(".png")) for c in cameras]
    if len(set(map(fold, names))) < len(names):
        raise DualSplatError("Two photos differ only in their extension, so their masks would collide. Choose COLMAP.")
    paths = [directory / name for name in names]
    overwrite_guard.check_mask_paths(paths)
    masks_path = places.get_masks_path(collection.dualsplat)
    user_masks = find_user_masks(capture, masks_path) if masks_path else {}

    def write(camera: Camera, path: Path) -> None:
        transient = final_mask(run, camera, user_masks.get(camera.name))
        pictures.write_mask(path, ~transient if style == "inverted" else transient)

    with overwrite_guard.guard_export(paths, overwrite):
        Edits(run).import_painted_masks()
        return len(list(on_threads(partial(write, *pair) for pair in zip(cameras, paths, strict=True))))


def _trained(collection: Any) -> Capture:
    props = collection.dualsplat
    capture = read_capture(places.get_solved_directory(props) or places.resolve(props.source))
    used = {photo.name for photo in props.photos if photo.use}
    return replace(capture, cameras=[camera for camera in capture.cameras if camera.name in used])
