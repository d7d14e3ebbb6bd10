"""The scene's render size, which is a photo's while that photo is reviewed, and the user's in renders and saved files.

Blender takes a camera's aspect ratio from the scene, so a camera frames its photo only at the photo's size.
"""

import json
from typing import Any

import bpy
import numpy as np

from dualsplat_shared.capture import Intrinsics

from . import cameras

_is_rendering = False


def apply_photo_size(scene: Any, intrinsics: Intrinsics) -> None:
    """Give `scene` the size of a photo with `intrinsics` until `restore_user_size`. Do nothing during a render."""
    photo_size = cameras.render_format(intrinsics)
    review = scene.dualsplat
    if _is_rendering or review.photo_format == json.dumps(photo_size):
        return
    restore_user_size(scene)
    review.own_format = json.dumps({name: getattr(scene.render, name) for name in photo_size})
    review.photo_format = json.dumps(photo_size)
    for name, value in photo_size.items():
        setattr(scene.render, name, value)


def restore_user_size(scene: Any) -> None:
    """Undo `apply_photo_size`, except for the settings that the user has changed since."""
    review = scene.dualsplat
    if not review.own_format:
        return
    photo_size = json.loads(review.photo_format or "{}")  # empty in a file that predates the property
    for name, value in json.loads(review.own_format).items():
        if name not in photo_size or getattr(scene.render, name) == float(np.float32(photo_size[name])):
            setattr(scene.render, name, value)
    review.own_format = review.photo_format = ""


def restore_all_scenes() -> None:
    for scene in bpy.data.scenes:
        restore_user_size(scene)


def set_rendering(is_rendering: bool) -> None:
    """Call at the start and the end of a render. The timer keeps running while a render does."""
    global _is_rendering
    _is_rendering = is_rendering
    if is_rendering:
        restore_all_scenes()
