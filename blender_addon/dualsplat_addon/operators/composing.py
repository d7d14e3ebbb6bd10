"""Fitting a splat into a scene."""

from typing import Any

import bpy
from bpy.props import EnumProperty, FloatProperty, FloatVectorProperty, IntProperty
from bpy_extras.view3d_utils import region_2d_to_origin_3d, region_2d_to_vector_3d

from ..backend import jobs
from ..scene import composing, filters, proxy
from .base import Action, SplatAction, active_splat, select_only
from .pointing import Pointing

UNDOABLE = {"REGISTER", "UNDO"}


class DUALSPLAT_OT_level(SplatAction):
    """Find the ground, and turn the whole capture until it is the XY plane"""

    bl_idname, bl_label, bl_options = "dualsplat.level", "Level Ground", UNDOABLE

    def act(self, context: Any) -> None:
        composing.level(active_splat(context), context)


class DUALSPLAT_OT_measure(Pointing, SplatAction):
    """Click two points on the splat, and say how far apart they really are"""

    bl_idname, bl_label = "dualsplat.measure", "Set Scale"
    hint = "Click two points whose distance you know."

    def invoke(self, context: Any, event: Any) -> set[str]:
        self._world, self._points = composing.in_world(active_splat(context), context), list[Any]()
        return super().invoke(context, event)

    def clicked(self, context: Any, region: Any, pixel: tuple[int, int]) -> bool:
        ray = (find(region, region.data, pixel) for find in (region_2d_to_origin_3d, region_2d_to_vector_3d))
        if point := composing.surface_point(self._world, *ray):
            self._points.append(point)
            context.scene.cursor.location = point
        if len(self._points) < 2:
            return False
        first, second = self._points
        bpy.ops.dualsplat.rescale("INVOKE_DEFAULT", first=first, second=second, distance=(second - first).length)
        return True


class DUALSPLAT_OT_rescale(SplatAction):
    """Scale the whole capture until two points are this far apart"""

    bl_idname, bl_label, bl_options = "dualsplat.rescale", "Set Scale", UNDOABLE | {"INTERNAL"}

    first: FloatVectorProperty(subtype="XYZ", options={"HIDDEN"})
    second: FloatVectorProperty(subtype="XYZ", options={"HIDDEN"})
    distance: FloatProperty(name="Real Distance", subtype="DISTANCE", default=1, min=0)

    def invoke(self, context: Any, event: Any) -> Any:
        return context.window_manager.invoke_props_dialog(self)

    def act(self, context: Any) -> None:
        composing.rescale(active_splat(context), self.first, self.second, self.distance)


class DUALSPLAT_OT_crop(SplatAction):
    """Hide the splats outside a shape, which you can move, turn and scale at any time"""

    bl_idname, bl_label, bl_options = "dualsplat.crop", "Crop", UNDOABLE

    shape: EnumProperty(name="Shape", items=[("BOX", "Box", ""), ("SPHERE", "Sphere", "")])

    def act(self, context: Any) -> None:
        select_only(context, filters.add_crop(active_splat(context), self.shape == "SPHERE"))


class DUALSPLAT_OT_floaters(SplatAction):
    """Hide splats that are too large, too faint or too far from the others. The sliders show it at once"""

    bl_idname, bl_label, bl_options = "dualsplat.floaters", "Remove Floaters", UNDOABLE

    def act(self, context: Any) -> None:
        filters.add_floaters(active_splat(context))


class DUALSPLAT_OT_proxy(SplatAction):
    """Make a rough mesh of the splat's surfaces, to catch shadows and to stand objects on"""

    bl_idname, bl_label, bl_options = "dualsplat.proxy", "Make Proxy Mesh", UNDOABLE

    resolution: IntProperty(name="Resolution", description="Cells across the splat", default=96, min=8, max=512)

    def act(self, context: Any) -> None:
        select_only(context, proxy.make_proxy(active_splat(context), context, self.resolution))


class DUALSPLAT_OT_refit(SplatAction):
    """Take the haze off an imported splat, by refitting its colours to Blender. Export is unchanged"""

    bl_idname, bl_label = "dualsplat.refit", "Refit Colours"

    def act(self, context: Any) -> None:
        jobs.refit(active_splat(context))


class DUALSPLAT_OT_standard_view(Action):
    """A splat's colours are a photo's, and any other view transform greys them"""

    bl_idname, bl_label, bl_options = "dualsplat.standard_view", "Use Standard View Transform", UNDOABLE

    def act(self, context: Any) -> None:
        context.scene.view_settings.view_transform = "Standard"


CLASSES = (
    DUALSPLAT_OT_level,
    DUALSPLAT_OT_measure,
    DUALSPLAT_OT_rescale,
    DUALSPLAT_OT_crop,
    DUALSPLAT_OT_floaters,
    DUALSPLAT_OT_proxy,
    DUALSPLAT_OT_refit,
    DUALSPLAT_OT_standard_view,
)
