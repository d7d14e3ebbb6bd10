"""Operators that wait for clicks in the viewport."""

from typing import Any

from .base import Action


class Pointing(Action):
    hint = ""

    def invoke(self, context: Any, event: Any) -> set[str]:
        context.window.cursor_modal_set("EYEDROPPER")
        context.workspace.status_text_set(f"{self.hint}    Esc: done")
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Any, event: Any) -> set[str]:
        if event.value != "PRESS" or event.type not in ("LEFTMOUSE", "RIGHTMOUSE", "ESC"):
            return {"PASS_THROUGH"}
        under = [
            r
            for r in context.area.regions
            if 0 <= event.mouse_x - r.x < r.width and 0 <= event.mouse_y - r.y < r.height
        ]
        if event.type != "LEFTMOUSE" or [region.type for region in under] != ["WINDOW"]:
            self.cancel(context)
            return {"CANCELLED", "PASS_THROUGH"} if event.type == "LEFTMOUSE" else {"CANCELLED"}
        if not self.clicked(context, under[0], (event.mouse_x - under[0].x, event.mouse_y - under[0].y)):
            return {"RUNNING_MODAL"}
        self.cancel(context)
        return {"FINISHED"}

    def cancel(self, context: Any) -> None:
        context.window.cursor_modal_restore()
        context.workspace.status_text_set(None)

    def clicked(self, context: Any, region: Any, pixel: tuple[int, int]) -> bool:
        """Returns whether that was the last click."""
        raise NotImplementedError
