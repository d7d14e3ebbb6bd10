"""What the operators share. Each one's docstring is its tooltip."""

from typing import Any

import bpy

from dualsplat_shared.errors import DualSplatError

from ..backend import activities
from ..scene import captures, splats


class Action(bpy.types.Operator):
    def execute(self, context: Any) -> set[str]:
        try:
            message = self.act(context)
        except (DualSplatError, OSError) as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        if message:
            self.report({"INFO"}, message)
        return {"FINISHED"}

    def act(self, context: Any) -> str | None:
        """Do the work, and return anything that there is to say."""
        raise NotImplementedError


class CaptureAction(Action):
    """On the panel's capture, while no job is."""

    @classmethod
    def poll(cls, context: Any) -> bool:
        collection = captures.active(context)
        return bool(collection) and not activities.busy(collection.session_uid)


class SplatAction(Action):
    @classmethod
    def poll(cls, context: Any) -> bool:
        return active_splat(context) is not None


def active_splat(context: Any) -> Any:
    """The active object, or its parent as for a crop's shape, or else the capture's splat. Visible ones first."""
    active, collection = context.active_object, captures.active(context)
    choices = (active, active and active.parent, collection and collection.dualsplat.splat)
    objects = [obj for obj in choices if splats.is_splat(obj) and obj.users_collection]
    return max(objects, key=lambda obj: obj.visible_get(), default=None)


def select_only(context: Any, holder: Any) -> None:
    for other in context.selected_objects:
        other.select_set(False)
    holder.select_set(True)
    context.view_layer.objects.active = holder


def show_colours(context: Any) -> None:
    """Solid shading draws neither the points' colours nor node-made splats."""
    for area in context.screen.areas if context.screen else ():
        if area.type == "VIEW_3D" and area.spaces.active.shading.type == "SOLID":
            area.spaces.active.shading.type = "MATERIAL"
