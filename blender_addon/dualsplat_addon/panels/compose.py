"""Composing with a splat, and exporting it."""

from typing import Any

from ..operators.base import active_splat
from ..scene import captures, filters, nodes, splats
from .parts import Panel, status


class _SplatPanel(Panel):
    @classmethod
    def poll(cls, context: Any) -> bool:
        return active_splat(context) is not None


class DUALSPLAT_PT_compose(_SplatPanel):
    bl_label = "Compose"

    def draw(self, context: Any) -> None:
        layout, holder = self.layout, active_splat(context)
        if context.scene.view_settings.view_transform != "Standard":
            layout.operator("dualsplat.standard_view", text="Use Standard Colours", icon="COLOR")
        if not status(layout, context, holder.session_uid) and f"{splats.EXPORTED}:base" not in holder.data.attributes:
            layout.operator("dualsplat.refit", icon="SHADERFX")
        grid = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
        grid.operator("dualsplat.level")
        grid.operator("dualsplat.measure")
        grid.operator("dualsplat.crop", text="Crop to Box").shape = "BOX"
        grid.operator("dualsplat.crop", text="Crop to Sphere").shape = "SPHERE"
        grid.operator("dualsplat.floaters", text="Floaters")
        grid.operator("dualsplat.proxy", text="Proxy Mesh")
        for modifier in holder.modifiers:
            if kind := filters.kind_of(modifier):
                column = layout.column(align=True)
                for label in filters.INPUTS[kind]:
                    if label != "Round":
                        column.prop(*nodes.modifier_input(modifier, label), text=label)


class DUALSPLAT_PT_export(_SplatPanel):
    bl_label = "Export"

    def draw(self, context: Any) -> None:
        row = self.layout.row(align=True)
        row.operator("dualsplat.export_splat", text="Splat", icon="EXPORT")
        if captures.active(context):
            row.operator("dualsplat.export_masks", text="Masks")
            row.operator("dualsplat.export_cameras", text="Cameras")


CLASSES = (DUALSPLAT_PT_compose, DUALSPLAT_PT_export)
