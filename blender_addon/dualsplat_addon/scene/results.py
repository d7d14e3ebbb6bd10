"""A run's results, brought into the capture's collection."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from dualsplat_shared import georeference
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import read_capture
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.run import Record, RunFolder
from dualsplat_shared.splats import Splats, merged, read_ply, transformed

from . import alignment, captures, clouds, dots, filters, places, splats

BLIND_COLOUR = (40, 140, 255)
PREVIEW = "dualsplat_preview"  # a property that marks the object
RESULT_ID = "dualsplat:result"  # a property of the cloud, and an attribute that has another value on joined points


def open_run(context: Any, folder: Path) -> Any:
    """A run that was made elsewhere, with its capture."""
    run = RunFolder(folder)
    record = run.read()
    source = run.source(record)
    capture = read_capture(source)
    collection = captures.new_collection(context, source)
    captures.populate(collection, capture)
    stored = collection.dualsplat
    places.assign(stored.run, folder)
    settings = run.resolve_settings(record)
    for name in ("preset", "side", "steps", "splats", "plain", "masks"):
        if value := getattr(settings, name):
            setattr(stored, name, value)
    for photo in stored.photos:
        photo.use = photo.name not in settings.leave_out
    if record.finished:
        load(collection, context.scene)
    return collection


def load(collection: Any, scene: Any) -> None:
    stored = captures.data(collection)
    run = places.run_of(stored)
    if run is None or not run.finished():
        raise DualSplatError("This capture has no finished run. Press Clean.")
    record = run.read()
    alignment.follow_solve(collection)
    old = get_splat(stored)
    if old:
        _leave_edit_mode(old)
        splats.settle(old.data)
    cloud = _make_cloud(f"{collection.name} Splat", run, record, alignment.get_root_from_run(stored), old and old.data)
    if old and not splats.untouched(old.data):
        stored.splat = _retire(old)
    stored.splat = holder = _holder(collection, stored.splat, cloud)
    splats.show(holder, scene)
    if record.sky:
        filters.add_sky(holder)
    if any(filters.kind_of(modifier) == filters.FLOATERS for modifier in holder.modifiers):
        filters.score_floaters(cloud)
    _show_blind_spots(collection, np.array(record.blind_spots).reshape(-1, 3))
    for photo in stored.photos:
        photo.masked, photo.doubt = record.masked.get(photo.name, 0), record.doubt.get(photo.name, 0)
    stored.warnings = "\n".join(record.warnings)
    end_preview(collection)
    _hide(stored.points, True)


def get_splat(props: Any) -> Any:
    """Return the object with the capture's result, or None if there is none or the user has deleted it."""
    return _alive(props.splat)


def _make_cloud(name: str, run: RunFolder, record: Record, root_from_run: Floats, old_cloud: Any) -> Any:
    """Return the run's splats, with the transform that was applied to `old_cloud` and the splats joined to it."""
    exported = read_ply(run.splat)
    drawn = read_ply(run.blender_look) if run.blender_look.is_file() else None
    looks = {splats.EXPORTED: exported}
    if drawn and len(drawn) == len(exported):
        looks[splats.DRAWN] = drawn
    is_sky = np.zeros(len(exported), bool)
    if record.sky:
        is_sky = np.linalg.norm(exported.means - record.sky[:3], axis=1) > record.sky[3]
    baked = splats.baked(old_cloud) if old_cloud else np.eye(4)
    if not np.array_equal(matrix := baked @ root_from_run, np.eye(4)):
        looks = {look: transformed(values, matrix) for look, values in looks.items()}

    if old_cloud and RESULT_ID in old_cloud and RESULT_ID in old_cloud.attributes:
        is_joined = clouds.read(old_cloud, RESULT_ID) != old_cloud[RESULT_ID]
        if is_joined.any():
            looks = {look: merged([values, splats.read(old_cloud, look)[is_joined]]) for look, values in looks.items()}
            is_sky = np.pad(is_sky, (0, int(is_joined.sum())))

    cloud = splats.make_data(name, looks[splats.EXPORTED], looks.get(splats.DRAWN))
    cloud[RESULT_ID] = 1 + secrets.randbits(30)
    clouds.write(cloud, RESULT_ID, "INT", (np.arange(len(is_sky)) < len(exported)) * cloud[RESULT_ID])
    clouds.write(cloud, "sky", "BOOLEAN", is_sky)
    splats.set_matrix(cloud, splats.BAKED, baked)
    splats.set_matrix(cloud, splats.GEOREFERENCE, georeference.from_origin(record.origin))
    splats.sign(cloud)
    return cloud


def _leave_edit_mode(obj: Any) -> None:
    if obj.mode != "OBJECT":
        with bpy.context.temp_override(active_object=obj, object=obj):
            bpy.ops.object.mode_set(mode="OBJECT")


def _retire(old: Any) -> Any:
    """Hide `old`, whose points the user has edited, and return a copy that takes its place in the scene.

    The copy has its name, transform, animation, modifiers, children, selection and every other reference to it.
    """
    view_layer = bpy.context.view_layer
    is_selected = old.select_get()
    is_active = view_layer.objects.active == old
    collections = old.users_collection
    name = old.name
    old.name = f"{name} (edited)"
    new = old.copy()
    new.name = name
    old.user_remap(new)
    for collection in collections:
        collection.objects.link(old)
    view_layer.update()
    if old.name in view_layer.objects:
        old.select_set(False)
        new.select_set(is_selected)
        if is_active:
            view_layer.objects.active = new
    old.hide_viewport = old.hide_render = True
    return new


def preview(collection: Any, scene: Any, part: Splats) -> None:
    if not (holder := _preview_of(collection)):
        alignment.follow_solve(collection)
    holder = _holder(collection, holder, splats.make_data("Training", part[part.finite()]))
    holder[PREVIEW], holder.hide_render = True, True
    holder.matrix_basis = Matrix(alignment.get_root_from_run(collection.dualsplat))
    splats.show(holder, scene)
    _hide(collection.dualsplat.splat, True)


def end_preview(collection: Any) -> None:
    if holder := _preview_of(collection):
        clouds.delete(holder)
    _hide(collection.dualsplat.splat, False)


def _preview_of(collection: Any) -> Any:
    return next((holder for holder in collection.objects if PREVIEW in holder), None)


def _show_blind_spots(collection: Any, spots: Any) -> None:
    stored = collection.dualsplat
    if stored.blind_spots:
        clouds.delete(stored.blind_spots)
    if len(spots):
        radius = 0.02 / stored.root.matrix_world.median_scale if stored.root else 0.02
        cloud = dots.make_dots("Never Seen", spots, np.tile(np.array(BLIND_COLOUR, np.uint8), (len(spots), 1)), radius)
        stored.blind_spots = _holder(collection, None, cloud)
        stored.blind_spots.matrix_basis = Matrix(alignment.get_root_from_run(stored))
        stored.blind_spots.hide_render = True


def _holder(collection: Any, holder: Any, cloud: Any) -> Any:
    if not _alive(holder):
        return clouds.child(cloud.name, cloud, collection, collection.dualsplat.root)
    clouds.replace_data(holder, cloud)
    return holder


def _alive(holder: Any) -> Any:
    """Our pointer keeps an object in the file after the artist has deleted it."""
    return holder if holder and holder.users_collection else None


def _hide(holder: Any, hidden: bool) -> None:
    if _alive(holder):
        with suppress(RuntimeError):  # it is in another scene
            holder.hide_set(hidden)
