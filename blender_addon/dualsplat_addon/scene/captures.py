"""A capture as a collection: a root that stands it up, a camera for each photo, and the SfM points."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from dualsplat_shared.capture import Capture, read_capture
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.fitting import fitted
from dualsplat_shared.settings import Settings

from .. import preferences
from ..properties import FORMAT
from . import cameras, clouds, dots, places, upright

GENERIC_NAMES = {"0", "sparse", "colmap", "images", "poses", "capture"}  # of folders that are part of a capture


def every() -> list[Any]:
    return [collection for collection in bpy.data.collections if collection.dualsplat.format and not collection.library]


def active(context: Any) -> Any:
    """The collection that the panel is about, or None."""
    return context.scene.dualsplat.capture or next(iter(every()), None)


def data(collection: Any) -> Any:
    """Its properties, for whoever is about to change something."""
    if collection.dualsplat.format > FORMAT:
        raise DualSplatError(f"{collection.name} was saved by a newer DualSplat. Update the add-on to work on it.")
    return collection.dualsplat


def new_collection(context: Any, source: Path) -> Any:
    folder = (
        source
        if source.is_dir() or source.suffix.lower() not in (".bin", ".txt", ".json", ".xml", ".sfm")
        else source.parent
    )
    name = next((path.stem for path in (folder, *folder.parents) if path.name.lower() not in GENERIC_NAMES), "")
    collection = bpy.data.collections.new(name or "Capture")
    context.scene.collection.children.link(collection)
    collection.dualsplat.format, context.scene.dualsplat.capture = FORMAT, collection
    places.assign(collection.dualsplat.source, source)
    return collection


def import_capture(context: Any, source: Path) -> Any:
    capture = read_capture(source)
    collection = new_collection(context, source)
    populate(collection, capture)
    return collection


def populate(collection: Any, capture: Capture) -> None:
    props = collection.dualsplat
    props.warnings = "\n".join(capture.warnings)
    props.root = clouds.child(collection.name, None, collection, None)
    placement = upright.placement(capture)
    props.root.matrix_world = Matrix(placement)
    props.root.empty_display_size = float(1 / np.linalg.norm(placement[:3, 0]))
    set_cameras_and_points(collection, capture, Matrix.Identity(4))


def set_cameras_and_points(collection: Any, capture: Capture, root_from_run: Matrix) -> None:
    """Create, update or delete the camera objects and SfM points of `collection` to match `capture`."""
    with suppress(DualSplatError):  # Blender cannot open every photo that the backend can, and Clean names a bad one
        capture = fitted(capture)
    props = collection.dualsplat
    places.assign(props.photo_folder, capture.photos)
    old_objects = {photo.name: photo.camera for photo in props.photos if photo.camera}
    unused_names = {photo.name for photo in props.photos if not photo.use}
    old_group = next((group for obj in old_objects.values() for group in obj.users_collection), None)
    group = old_group or bpy.data.collections.new(f"{collection.name} Cameras")
    unit = next((obj.scale.x for obj in old_objects.values()), props.root.empty_display_size)
    props.photos.clear()
    for camera in capture.cameras:
        photo = props.photos.add()
        photo.name = camera.name
        photo.use = camera.name not in unused_names
        photo.camera = old_objects.pop(camera.name, None)
        if not photo.camera:
            photo.camera = cameras.make_camera(camera.name, capture.photos)
            photo.camera.parent = props.root
            group.objects.link(photo.camera)
        cameras.set_calibration(photo.camera, camera, root_from_run, unit)
        cameras.remember(photo, camera.intrinsics)
    if not old_group:
        collection.children.link(group)  # last, so that the scene is not brought up to date for each camera
    for obj in filter(None, (*old_objects.values(), props.points)):
        clouds.delete(obj)
    if len(capture.points):
        spread = float(np.median(np.linalg.norm(capture.points - np.median(capture.points, axis=0), axis=1)))
        cloud = dots.make_dots("SfM Points", capture.points, capture.colours, radius=spread / 250)
        props.points = clouds.child("SfM Points", cloud, collection, props.root)
        props.points.matrix_basis = root_from_run
        props.points.hide_render = True


def settings(capture: Any, overwrite: bool = False) -> Settings:
    return Settings(
        preset=capture.preset,
        side=capture.side or None,
        steps=capture.steps or None,
        splats=capture.splats or None,
        plain=capture.plain,
        masks=bpy.path.abspath(capture.masks) or None,
        engine=preferences.current().engine,
        leave_out=tuple(photo.name for photo in capture.photos if not photo.use),
        overwrite=overwrite,
    )


def in_order(capture: Any, order: str) -> list[int]:
    """The indices of its photos, as the list shows them."""
    keys = [0 if order == "name" else -getattr(photo, order) for photo in capture.photos]
    return sorted(range(len(keys)), key=keys.__getitem__)
