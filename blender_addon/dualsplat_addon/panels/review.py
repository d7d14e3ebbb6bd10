"""Going through the masks, and fixing them."""

from typing import Any

import bpy

from ..operators.cleaning import has_result
from ..scene import captures, painting
from .parts import Panel, paragraph


class DUALSPLAT_UL_photos(bpy.types.UIList):
    def draw_item(self, context: Any, layout: Any, data: Any, item: Any, icon: int, owner: Any, key: str) -> None:
        row = layout.split(factor=0.75)
        left, right = row.row(align=True), row.row()
        left.prop(item, "use", text="")
        left.label(text=item.name, translate=False)
        right.alignment = "RIGHT"
        right.label(text=f"{item.doubt:.1%}" if context.scene.dualsplat.order == "doubt" else f"{item.masked:.0%}")

    def filter_items(self, context: Any, data: Any, key: str) -> tuple[list[int], list[int]]:
        shown = bpy.types.UI_UL_list.filter_items_by_name(self.filter_name, self.bitflag_filter_item, data.photos)
        order = captures.in_order(data, context.scene.dualsplat.order)
        return shown, sorted(range(len(order)), key=order.__getitem__)


class DUALSPLAT_PT_review(Panel):
    bl_label = "Review"

    @classmethod
    def poll(cls, context: Any) -> bool:
        collection = captures.active(context)
        return bool(collection and collection.dualsplat.photos)

    def draw(self, context: Any) -> None:
        layout, review, stored = self.layout, context.scene.dualsplat, captures.active(context).dualsplat
        row = layout.row(align=True)
        row.operator("dualsplat.step", text="", icon="TRIA_LEFT").by = -1
        row.operator("dualsplat.step", text="", icon="TRIA_RIGHT").by = 1
        row.separator()
        row.prop(review, "order", expand=True)
        layout.template_list("DUALSPLAT_UL_photos", "", stored, "photos", stored, "chosen", rows=5)
        layout.row().prop(review, "show", expand=True)
        if review.show == "MASK":
            row = layout.split(factor=0.25, align=True)
            row.prop(review, "colour", text="")
            row.prop(review, "opacity")
        if stored.blind_spots:
            paragraph(layout, context, "Blue dots mark spots that people hid in every photo.", "HIDE_ON")


class DUALSPLAT_PT_fix(Panel):
    bl_label = "Fix"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return has_result(context)

    def draw(self, context: Any) -> None:
        layout = self.layout
        for tool, icon in (("click", "RESTRICT_SELECT_OFF"), ("paint", "BRUSH_DATA")):
            row = layout.row(align=True)
            row.label(text="", icon=icon)
            for mark in ("REMOVE", "KEEP", "ERASE")[: 3 if tool == "paint" else 2]:
                row.operator(f"dualsplat.{tool}", text=mark.title()).mark = mark
        if painting.canvas():
            layout.operator("dualsplat.finish_painting", icon="CHECKMARK")
        row = layout.row(align=True)
        row.operator("dualsplat.undo_edit", icon="LOOP_BACK")
        row.operator("dualsplat.update", icon="FILE_REFRESH")


CLASSES = (DUALSPLAT_UL_photos, DUALSPLAT_PT_review, DUALSPLAT_PT_fix)
