"""The timer, and what has to happen around loading, saving and undo."""

from typing import Any

import bpy
from bpy.app.handlers import persistent

from dualsplat_shared.errors import DualSplatError

from .backend import activities, jobs, process
from .scene import captures, painting, places, render_size, splats, viewing

BUSY_SECONDS, IDLE_SECONDS = 0.02, 0.1  # between ticks

_moved: set[str] = set()  # the names of the splat objects whose points have changed since the last tick


def tick() -> float:
    changed, context = activities.advance(), bpy.context
    try:
        if (plane := painting.canvas()) and (plane.mode == "OBJECT" or plane.parent != context.scene.camera):
            painting.finish(context)
        viewing.refresh(context.scene)
        while _moved:
            if splats.is_splat(holder := bpy.data.objects.get(_moved.pop())) and holder.mode == "OBJECT":
                splats.settle(holder.data)
                splats.update_display(holder)
    except (DualSplatError, OSError) as error:
        if collection := captures.active(context):
            activities.errors[collection.session_uid], changed = str(error), True
    for window in context.window_manager.windows if changed else ():
        for area in window.screen.areas:
            for region in area.regions:
                if region.type == "UI" or area.type == "PREFERENCES":
                    region.tag_redraw()
    return BUSY_SECONDS if activities.running else IDLE_SECONDS


@persistent
def _before_save(path: str) -> None:
    painting.finish(bpy.context)
    render_size.restore_all_scenes()
    viewing.link_photos(bpy.data.filepath or path)  # Save As rebases paths that are relative to the open file
    for collection in captures.every():
        places.store_masks_path(collection.dualsplat)
        places.rebase(collection.dualsplat, bpy.data.filepath, path)


@persistent
def _after_save(path: str) -> None:
    for collection in captures.every():  # after Save Copy or a failure, `path` is not the open file
        places.rebase(collection.dualsplat, path, bpy.data.filepath)
    _resolve_paths()


def _resolve_paths() -> None:
    for collection in captures.every():
        places.restore_masks_path(collection.dualsplat)
    viewing.link_photos()


@persistent
def _before_render(*_: object) -> None:
    render_size.set_rendering(True)


@persistent
def _after_render(*_: object) -> None:
    render_size.set_rendering(False)


@persistent
def _before_load(*_: object) -> None:
    painting.finish(bpy.context)
    for key in set(activities.running) - {activities.SETUP}:
        activities.drop(key)
    activities.errors.clear()
    process.close_all()


@persistent
def _after_load(*_: object) -> None:
    render_size.set_rendering(False)
    render_size.restore_all_scenes()  # an autosave calls no handler
    _resolve_paths()
    for collection in captures.every():
        if collection.dualsplat.job:
            try:
                jobs.rejoin(collection)
            except DualSplatError as error:
                activities.errors[collection.session_uid] = str(error)


@persistent
def _after_undo(*_: object) -> None:
    viewing.forget()


@persistent
def _after_update(scene: Any, depsgraph: Any) -> None:
    for update in depsgraph.updates:
        if update.is_updated_geometry and isinstance(update.id, bpy.types.Object) and update.id.type == "POINTCLOUD":
            _moved.add(update.id.name)


_HANDLERS = {
    "save_pre": _before_save,
    "save_post": _after_save,
    "save_post_fail": _after_save,
    "render_init": _before_render,
    "render_complete": _after_render,
    "render_cancel": _after_render,
    "load_pre": _before_load,
    "load_post": _after_load,
    "undo_post": _after_undo,
    "redo_post": _after_undo,
    "depsgraph_update_post": _after_update,
}


def register() -> None:
    for name, handler in _HANDLERS.items():
        getattr(bpy.app.handlers, name).append(handler)
    bpy.app.timers.register(tick, first_interval=IDLE_SECONDS, persistent=True)


def unregister() -> None:
    if bpy.app.timers.is_registered(tick):
        bpy.app.timers.unregister(tick)
    for name, handler in _HANDLERS.items():
        getattr(bpy.app.handlers, name).remove(handler)
    render_size.restore_all_scenes()
    for key in list(activities.running):
        activities.drop(key)
    process.close_all()
