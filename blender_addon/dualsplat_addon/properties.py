"""What a .blend file keeps of a capture. It hangs on the capture's collection."""

from dataclasses import fields
from typing import Any

import bpy
import numpy as np
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    FloatVectorProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)
from bpy.types import Object, PropertyGroup

from dualsplat_shared.settings import Settings

FORMAT = 1
SETTINGS = {setting.name: setting.metadata for setting in fields(Settings)}
PRESETS = {
    "draft": "A quick look",
    "standard": "Final quality",
    "paper": "The DualSplat paper's own method and numbers. It needs a GPU",
}


def _look_through_chosen(capture: Any, context: Any) -> None:
    from .scene import viewing

    if 0 <= capture.chosen < len(capture.photos):
        viewing.look_through(context, capture.photos[capture.chosen].camera)


def _count(name: str, label: str) -> Any:
    text = f"{SETTINGS[name]['help'].capitalize()}. 0 leaves it to the preset"
    return IntProperty(name=label, description=text, min=0, max=SETTINGS[name]["span"][-1])


class Place(PropertyGroup):
    """A file or folder, kept both as it was and as seen from the .blend file, so that either can move."""

    absolute: StringProperty()
    relative: StringProperty()


class Photo(PropertyGroup):
    """Its `name` is the photo's."""

    camera: PointerProperty(type=Object)
    use: BoolProperty(name="Train", description="Train on this photo", default=True)
    masked: FloatProperty(name="Masked", min=0, max=1)
    doubt: FloatProperty(name="Doubt", min=0, max=1)
    intrinsics: StringProperty(description="As JSON")


class Capture(PropertyGroup):
    format: IntProperty(description="0 in a collection that is no capture")
    source: PointerProperty(type=Place)
    photo_folder: PointerProperty(type=Place)
    run: PointerProperty(type=Place)
    masks_path: PointerProperty(type=Place, description="Where `masks` was when the file was saved")
    root: PointerProperty(type=Object)
    root_from_run: FloatVectorProperty(
        description="A 4x4 matrix, by rows. It is the identity unless the footage was solved again",
        size=16,
        default=np.eye(4).ravel().tolist(),
    )
    points: PointerProperty(type=Object)
    splat: PointerProperty(type=Object)
    blind_spots: PointerProperty(type=Object)
    photos: CollectionProperty(type=Photo)
    chosen: IntProperty(name="Photo", update=_look_through_chosen)
    warnings: StringProperty(description="One to a line")
    job: StringProperty(description="The id of a job that may still be running, and the name of its backend")

    preset: EnumProperty(
        name="Quality", items=[(key, key.title(), text) for key, text in PRESETS.items()], default="standard"
    )
    side: _count("side", "Size")
    steps: _count("steps", "Steps")
    splats: _count("splats", "Splats")
    plain: BoolProperty(name="Nobody in It", description="Skip the search for passers-by: ordinary 3DGS")
    masks: StringProperty(
        name="Your Masks",
        description=SETTINGS["masks"]["help"].capitalize(),
        subtype="FILE_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    outlive: BoolProperty(name="Outlive Blender", description="Go on when Blender closes. Reopen the file to catch up")


class Review(PropertyGroup):
    """On the scene."""

    capture: PointerProperty(
        name="Capture", type=bpy.types.Collection, poll=lambda _, collection: collection.dualsplat.format > 0
    )
    show: EnumProperty(
        name="Show",
        items=[
            ("MASK", "Mask", "The photo with its mask"),
            ("PHOTO", "Photo", "The photo alone"),
            ("RENDER", "Clean", "The clean render from this camera"),
            ("SCENE", "Scene", "No photo: the splat, and whatever else is there"),
        ],
    )
    colour: FloatVectorProperty(name="Colour", subtype="COLOR_GAMMA", default=(1, 0.1, 0.15), min=0, max=1)
    opacity: FloatProperty(name="Opacity", subtype="FACTOR", default=0.6, min=0, max=1)
    order: EnumProperty(
        name="Sort",
        items=[
            ("name", "Name", "In the order of their names"),
            ("masked", "Masked", "The most masked first"),
            ("doubt", "Doubt", "First those whose mask and render disagree the most"),
        ],
    )
    own_format: StringProperty(description="The scene's render size as JSON, while a photo's stands in for it")
    photo_format: StringProperty(description="That photo's render size, as JSON")


CLASSES = (Place, Photo, Capture, Review)


def register() -> None:
    bpy.types.Collection.dualsplat = PointerProperty(type=Capture)
    bpy.types.Scene.dualsplat = PointerProperty(type=Review)


def unregister() -> None:
    del bpy.types.Collection.dualsplat, bpy.types.Scene.dualsplat
