"""Looking through a capture's camera: its aspect, its photo, and the mask over that."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from PIL import Image

from dualsplat_shared import color, marks, photos, pictures
from dualsplat_shared.arrays import Bools, Bytes
from dualsplat_shared.capture import Intrinsics, warp
from dualsplat_shared.files import stamp

from . import cameras, captures, places, render_size

PHOTO_SIDE = 1600  # pixels, of a photo that has to be undistorted to be shown
OVERLAY_SIDE = 720  # pixels
LOADED_PHOTOS = 8
OVERLAY_NAME = "DualSplat Overlay"
ASPECT_TOLERANCE = 1e-3
KEEP_COLOUR = (40, 220, 90)

# The newest masks of the runs in progress, by collection and photo. They are not in any file yet.
live_masks: dict[int, dict[str, Bools]] = {}


@dataclass
class _Shown:
    """What the camera's two backgrounds were last made from."""

    camera: int = 0
    selected_camera: int = 0  # the camera that the user chose to review, as opposed to a timeline marker's
    back: Hashable = None
    front: Hashable = None


_shown = _Shown()
_loaded: deque[str] = deque()


def look_through(context: Any, camera: Any) -> None:
    if camera:
        context.scene.camera = camera
        _shown.selected_camera = camera.session_uid
        if not bpy.app.is_job_running("RENDER"):  # a render that fails to start calls no handler at its end
            render_size.set_rendering(False)
        for area in context.screen.areas if context.screen else ():
            if area.type == "VIEW_3D":
                area.spaces.active.region_3d.view_perspective = "CAMERA"
        refresh(context.scene)


def looked_through(scene: Any) -> tuple[Any, Any] | None:
    """The collection and the photo that the scene's camera belongs to."""
    for collection in captures.every() if scene.camera else ():
        stored = collection.dualsplat
        likely = stored.photos.get(scene.camera.data.name)
        for photo in (likely,) if likely and likely.camera == scene.camera else stored.photos:
            if photo.camera == scene.camera:
                return collection, photo
    return None


def forget() -> None:
    """After a load or an undo, the backgrounds may be anything."""
    _shown.camera = 0


def link_photos(blend_path: str = "") -> None:
    """Point each camera's background at its photo, by a path relative to `blend_path` if one is given.

    This drops the temporary files that `refresh` shows, and it shows them again at its next call.
    """
    for collection in captures.every():
        directory = places.resolve(collection.dualsplat.photo_folder)
        for photo in collection.dualsplat.photos:
            backgrounds = photo.camera and photo.camera.data.background_images
            image = backgrounds and backgrounds[0].image
            if image and not image.packed_file:
                relative_path = places.make_relative(directory / photo.name, blend_path)
                _set(image, filepath=f"//{relative_path}" if relative_path else str(directory / photo.name))
    if overlay := bpy.data.images.get(OVERLAY_NAME):
        bpy.data.images.remove(overlay)
    forget()


def refresh(scene: Any) -> None:
    """Cheap when nothing has changed, so a timer calls it."""
    review, found = scene.dualsplat, looked_through(scene)
    if not found or scene.camera.session_uid != _shown.selected_camera:
        _shown.selected_camera = 0
    if not found:
        render_size.restore_user_size(scene)
        forget()
        return
    collection, photo = found
    inner, run = cameras.intrinsics(photo), places.run_of(collection.dualsplat)
    if _shown.selected_camera or all(marker.camera != photo.camera for marker in scene.timeline_markers):
        render_size.apply_photo_size(scene, inner)
    else:
        render_size.restore_user_size(scene)
    if _shown.camera != photo.camera.session_uid:
        _shown.camera, _shown.back, _shown.front = photo.camera.session_uid, None, None
    back, front = _backgrounds(photo.camera.data)
    for background in (back, front):
        _set(background, frame_method=_choose_frame_method(scene.render, inner))

    # Behind the SfM points, to show that they line up; but a splat would cover it there.
    covered = collection.dualsplat.splat or collection.session_uid in live_masks
    _set(back, display_depth="FRONT" if covered else "BACK", show_background_image=review.show != "SCENE")
    render = run.render(photo.name) if run and review.show == "RENDER" else None
    source = render if render and render.is_file() else places.resolve(collection.dualsplat.photo_folder) / photo.name
    if _shown.back != (key := _stamped(source)):
        _shown.back = key
        if source.is_file():
            _show_picture(back, source if source == render else _undistorted(source, inner))

    mask = live_masks.get(collection.session_uid, {}).get(photo.name)
    found_path, marks_path = (run.found(photo.name), run.marks(photo.name)) if run else (None, None)
    inputs = review.show, tuple(review.colour), review.opacity, id(mask), _stamped(found_path), _stamped(marks_path)
    if _shown.front != inputs:
        _shown.front, front.alpha = inputs, review.opacity
        front.show_background_image = review.show == "MASK" and run is not None
        if front.show_background_image:
            if mask is None and found_path and found_path.is_file():
                mask = pictures.read_mask(found_path)
            _show_overlay(front, _overlay(mask, marks_path, inner.within(OVERLAY_SIDE), tuple(review.colour)))


def _choose_frame_method(render: Any, intrinsics: Intrinsics) -> str:
    """Return the method that makes a background as wide as the camera's frame, whose sensor fits horizontally."""
    frame_aspect = render.resolution_x * render.pixel_aspect_x / (render.resolution_y * render.pixel_aspect_y)
    ratio = intrinsics.width * intrinsics.fy / (intrinsics.height * intrinsics.fx) / frame_aspect
    return "STRETCH" if abs(ratio - 1) < ASPECT_TOLERANCE else "FIT" if ratio > 1 else "CROP"


def _overlay(found: Bools | None, marked: Path | None, inner: Intrinsics, colour: tuple[float, ...]) -> Bytes:
    size = inner.height, inner.width
    transient = pictures.resized(found, size) if found is not None else np.zeros(size, np.bool_)
    said = pictures.read_marks(marked, size) if marked else np.zeros(size, np.uint8)
    palette = np.array([(0, 0, 0, 0), (*np.multiply(colour, 255), 255), (*KEEP_COLOUR, 110)], np.uint8)
    return palette[np.where(said == marks.NO_OPINION, transient, said)]


def _set(owner: Any, **values: object) -> None:
    """Only what differs, since each write makes Blender redraw."""
    for name, value in values.items():
        if getattr(owner, name) != value:
            setattr(owner, name, value)


def _stamped(path: Path | None) -> Hashable:
    return path, path and path.is_file() and stamp(path)


def _backgrounds(camera: Any) -> tuple[Any, Any]:
    while len(camera.background_images) < 2:
        added = camera.background_images.new()
        added.alpha, added.frame_method = 1.0, "STRETCH"
    back, front = camera.background_images[:2]
    _set(front, display_depth="FRONT")
    return back, front


def _undistorted(path: Path, inner: Intrinsics) -> Path:
    """The photo itself if Blender can show it as the camera saw it, and else a copy that it can."""
    with photos.opened(path) as image:
        turned = inner.upright or (image.width > image.height) != (inner.width > inner.height)
        is_srgb = color.is_srgb(color.get_profile(image))  # Blender ignores color profiles
    if is_srgb and not (inner.distorted or turned):
        return path
    small, copy = inner.within(PHOTO_SIDE), Path(bpy.app.tempdir, "dualsplat-photo.bmp")
    Image.fromarray(warp.undistort(photos.read_photo(path, small), small)).save(copy)
    return copy


def _show_picture(background: Any, path: Path) -> None:
    if not background.image:
        background.image = bpy.data.images.load(str(path))
    background.image.filepath = str(path)  # which also reloads it
    if background.image.name not in _loaded:
        _loaded.append(background.image.name)
    if len(_loaded) > LOADED_PHOTOS and (oldest := bpy.data.images.get(_loaded.popleft())):
        oldest.buffers_free()


def _show_overlay(background: Any, rgba: Bytes) -> None:
    """Through a file: pixels set from Python would make Blender ask to save the image on quitting."""
    path = Path(bpy.app.tempdir, "dualsplat-overlay.tga")
    Image.fromarray(rgba).save(path)
    background.image = image = bpy.data.images.get(OVERLAY_NAME) or bpy.data.images.load(str(path))
    image.name, image.filepath = OVERLAY_NAME, str(path)
