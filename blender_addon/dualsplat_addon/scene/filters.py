"""Modifiers that hide splats: crops, floaters and the sky. Nothing is deleted, so each can be changed later."""

from collections.abc import Callable
from typing import Any

import bpy
import numpy as np

from dualsplat_shared.splats import FloaterScores

from . import clouds, display, nodes, splats
from .nodes import Socket, Tree

CROP, FLOATERS, SKY = "DualSplat Crop", "DualSplat Floaters", "DualSplat Sky"
INPUTS: dict[str, dict[str, tuple[str, object]]] = {
    CROP: {"Shape": ("Object", None), "Round": ("Bool", False), "Cut Out": ("Bool", False)},
    FLOATERS: {
        "Largest": ("Float", 100.0),
        "Faintest": ("Float", 0.02),
        "Loneliest": ("Float", 30.0),
        "Show Floaters": ("Bool", False),
    },
    SKY: {"Hide Sky": ("Bool", False)},
}


def kind_of(modifier: Any) -> str | None:
    group = modifier.type == "NODES" and modifier.node_group
    return next((kind for kind in INPUTS if group and group.name.startswith(kind)), None)


def add_crop(holder: Any, round_: bool) -> Any:
    """Returns the empty that is the crop's shape. It starts upright, around the bulk of the splats."""
    shape = clouds.child("Crop", None, holder.users_collection[0], holder)
    shape.empty_display_type = "SPHERE" if round_ else "CUBE"
    world = np.array(holder.matrix_world)
    low, high = np.quantile(clouds.read(holder.data, "position") @ world[:3, :3].T + world[:3, 3], (0.1, 0.9), axis=0)
    shape.matrix_parent_inverse = holder.matrix_world.inverted_safe()
    shape.location, shape.scale = (
        (low + high) / 2,
        np.full(3, (high - low).max() * 0.6) if round_ else (high - low) * 0.6,
    )
    modifier = _add(holder, CROP, _outside)
    nodes.set_input(modifier, "Shape", shape)
    nodes.set_input(modifier, "Round", round_)
    return shape


def add_floaters(holder: Any) -> None:
    score_floaters(holder.data)
    if not any(kind_of(modifier) == FLOATERS for modifier in holder.modifiers):
        _add(holder, FLOATERS, _floating)


def score_floaters(cloud: Any) -> None:
    scores, sky = FloaterScores(splats.read(cloud)), clouds.read(cloud, "sky") if "sky" in cloud.attributes else False
    for name, values in {"size": scores.size, "faintness": 1 - scores.opacity, "isolation": scores.isolation}.items():
        clouds.write(
            cloud, f"floater:{name}", "FLOAT", np.where(sky, 0, values)
        )  # the sky is large and lonely by right
    cloud.update_tag()


def add_sky(holder: Any) -> None:
    if not any(kind_of(modifier) == SKY for modifier in holder.modifiers):
        _add(holder, SKY, lambda tree, inputs: tree.attribute("sky", "BOOLEAN") * inputs["Hide Sky"])


def _add(holder: Any, kind: str, hidden: Callable[[Tree, dict[Any, Socket]], Socket]) -> Any:
    if kind not in bpy.data.node_groups:
        tree, inputs = nodes.geometry_group(kind, INPUTS[kind])
        tree.finish(tree.add("GeometryNodeDeleteGeometry", inputs[0], hidden(tree, inputs))[0])
    modifier = holder.modifiers.new(kind, "NODES")
    modifier.node_group = bpy.data.node_groups[kind]
    if display.NAME in holder.modifiers:
        holder.modifiers.move(holder.modifiers.find(display.NAME), len(holder.modifiers) - 1)
    return modifier


def _outside(tree: Tree, inputs: dict[Any, Socket]) -> Socket:
    shape = tree.add("GeometryNodeObjectInfo", inputs["Shape"], transform_space="RELATIVE")["Transform"]
    to_shape = tree.add("FunctionNodeInvertMatrix", shape)[0]
    point = tree.add("FunctionNodeTransformPoint", tree.add("GeometryNodeInputPosition")[0], to_shape)[0]
    x, y, z = tree.components(tree.vector("ABSOLUTE", point))
    box, ball = tree.math("MAXIMUM", tree.math("MAXIMUM", x, y), z), tree.vector("LENGTH", point)
    distance = tree.add("GeometryNodeSwitch", inputs["Round"], box, ball, input_type="FLOAT")[0]
    return _unless(tree, distance > 1, inputs["Cut Out"])


def _floating(tree: Tree, inputs: dict[Any, Socket]) -> Socket:
    size, faintness, isolation = (
        tree.attribute(f"floater:{name}", "FLOAT") for name in ("size", "faintness", "isolation")
    )
    faint = faintness + inputs["Faintest"] > 1
    return _unless(
        tree, (size > inputs["Largest"]) + faint + (isolation > inputs["Loneliest"]), inputs["Show Floaters"]
    )


def _unless(tree: Tree, hidden: Socket, inverted: Socket) -> Socket:
    return tree.add("FunctionNodeBooleanMath", hidden, inverted, operation="XOR")[0]
