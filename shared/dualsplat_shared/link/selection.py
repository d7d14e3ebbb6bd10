"""The files of a remote job: only what the server trains on, with no path of this machine in them."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dualsplat_shared import photos
from dualsplat_shared.capture import colmap, needs_solving, read_capture
from dualsplat_shared.capture.sources import find_footage
from dualsplat_shared.files import write_text
from dualsplat_shared.inputs import SINGLE_MASK_NAME, find_user_masks, list_footage_files, list_mask_files
from dualsplat_shared.link import sharing
from dualsplat_shared.paths import check_path_encoding
from dualsplat_shared.run import RunFolder
from dualsplat_shared.settings import PATH_SETTINGS, Settings
from dualsplat_shared.solution import ENOUGH_POINTS

UPLOADED_RESULTS = ("splat.ply", "base.ply", "found", "edits", "cameras", "poses")


@dataclass(frozen=True)
class Upload:
    files: dict[str, Path]  # by name in the workspace
    masks: str | None = None  # the server's `masks` setting
    warnings: tuple[str, ...] = ()  # about skipped files, which the server never sees


def select_upload(source: Path | None, run: RunFolder, settings: Settings) -> Upload:
    """Files that are generated for the upload are written to work/upload."""
    scratch_directory = run.work / "upload"
    shutil.rmtree(scratch_directory, ignore_errors=True)
    masks = settings.get_paths().get("masks")
    if source is None:
        upload = Upload({})
    elif needs_solving(source):
        upload = _select_footage(source, masks)
    else:
        upload = _select_posed_capture(source, masks, settings.leave_out, scratch_directory)
    check_path_encoding(upload.files.values())
    files = upload.files | {f"run/{name}": path for name, path in sharing.results(run.root, UPLOADED_RESULTS)}
    if record := run.read_if_valid():
        stored_settings = record.settings | dict.fromkeys(PATH_SETTINGS)
        RunFolder(scratch_directory).write(replace(record, settings=stored_settings, capture=[], paths={}, warnings=[]))
        files["run/run.json"] = RunFolder(scratch_directory).record
    return replace(upload, files=files)


def _select_footage(source: Path, masks: Path | None) -> Upload:
    footage = find_footage(source)
    assert footage is not None
    footage_paths = list_footage_files(footage, masks)
    files = {f"capture/images/{name}": path for name, path in footage_paths.items()}
    if masks is None:
        return Upload(files, None, footage.warnings)
    if not (mask_paths := list_mask_files(masks, list(footage_paths))):
        raise photos.no_masks(masks, footage.photos[0] if footage.photos else "00000.jpg")
    files |= {f"masks/{name}": path for name, path in mask_paths.items()}
    warnings = (*footage.warnings, *photos.describe_unused_masks(masks, mask_paths))
    return Upload(files, SINGLE_MASK_NAME if masks.is_file() else "masks", warnings)


def _select_posed_capture(source: Path, masks: Path | None, leave_out: tuple[str, ...], directory: Path) -> Upload:
    capture = read_capture(source)
    colmap.write_model(capture.with_origin(np.zeros(3)), directory / "model", tracks=True)
    files = dict(sharing.files_in(directory / "model", "capture/sparse/0"))
    # A left-out photo keeps its camera, on which the origin depends, so it is sent as an empty file.
    placeholder_path = directory / "empty"
    write_text(placeholder_path, "")
    unused_names = leave_out if len(capture.points) >= ENOUGH_POINTS else ()  # triangulation reads all photos
    for camera in capture.cameras:
        path = placeholder_path if camera.name in unused_names else capture.photos / camera.name
        files[f"capture/images/{camera.name}"] = path
    if masks is None:
        return Upload(files, None, capture.warnings)
    user_masks = find_user_masks(capture, masks)
    mask_files = {f"masks/{name}.png": path for name, path in user_masks.items() if name not in unused_names}
    warnings = (*capture.warnings, *photos.describe_unused_masks(masks, user_masks))
    return Upload(files | mask_files, "masks" if mask_files else None, warnings)
