"""Splats in a Blender that has none of its own: plain nodes, which render without the add-on too.

Each splat is a hull around its Gaussian. Its shader finds how near the ray passes to the centre, which is
exact from any direction, so the splat is also right in a viewport that is not looking through the camera.
"""

from typing import Any

import bpy

from dualsplat_shared.splats import harmonics

from . import nodes
from .nodes import Socket, Tree

NAME = "DualSplat Display"
HULL = 3.3  # standard deviations to the corners of the hull, whose faces are then 2.6 from the centre
SHADE = "dualsplat_shade"


def add_display(holder: Any, degree: int) -> None:
    modifier = holder.modifiers.get(NAME) or holder.modifiers.new(NAME, "NODES")
    group = bpy.data.node_groups.get(f"{NAME} {degree}") or _group(degree)
    if modifier.node_group != group:  # an assignment would evaluate the object again
        modifier.node_group = group
        modifier.show_in_editmode = False


def _group(degree: int) -> Any:
    tree, inputs = nodes.geometry_group(f"{NAME} {degree}")
    base = tree.attribute("radiance:base", "FLOAT_COLOR")
    channels = [tree.add("FunctionNodeSeparateColor", base)["Alpha"]]
    channels[:0] = [_to_linear(tree, channel) for channel in tree.components(_colour(tree, base, degree))]
    shade = tree.add("FunctionNodeCombineColor", *channels)[0]
    points = tree.add("GeometryNodeStoreNamedAttribute", inputs[0], None, SHADE, shade, data_type="FLOAT_COLOR")[0]

    hull = tree.add("GeometryNodeMeshIcoSphere", HULL, 1)[0]
    hull = tree.add("GeometryNodeSetMaterial", hull, None, bpy.data.materials.get(NAME) or _material())[0]
    placed = {"Rotation": tree.attribute("rotation", "QUATERNION"), "Scale": tree.attribute("scale", "FLOAT_VECTOR")}
    return tree.finish(tree.add("GeometryNodeInstanceOnPoints", points, None, hull, named=placed)[0])


def _colour(tree: Tree, base: Socket, degree: int) -> Socket:
    """In sRGB, as the scene's camera sees it."""
    colour = base * harmonics.CONSTANT + 0.5
    if degree:
        camera = tree.add(
            "GeometryNodeObjectInfo", tree.add("GeometryNodeInputActiveCamera")[0], transform_space="RELATIVE"
        )
        direction = tree.vector("NORMALIZE", tree.add("GeometryNodeInputPosition")[0] - camera["Location"])
        for band, value in enumerate(harmonics.bands(*tree.components(direction))[: harmonics.band_count(degree)]):
            colour += tree.attribute(f"radiance:sh_{band}", "FLOAT_VECTOR") * value
    return colour


def _to_linear(tree: Tree, value: Socket) -> Socket:
    value = tree.math("MAXIMUM", value, 0)
    curved = tree.math("POWER", (value + 0.055) * (1 / 1.055), 2.4)
    return tree.add("GeometryNodeSwitch", value > 0.04045, value * (1 / 12.92), curved, input_type="FLOAT")[0]


def _material() -> Any:
    material, tree = nodes.material(NAME)
    shade = tree.add("ShaderNodeAttribute", attribute_type="INSTANCER", attribute_name=SHADE)
    geometry, point = tree.add("ShaderNodeNewGeometry"), tree.add("ShaderNodeTexCoord")["Object"]
    ray = tree.add("ShaderNodeVectorTransform", geometry["Incoming"], convert_from="WORLD", convert_to="OBJECT")[0]
    miss = tree.vector("LENGTH", tree.vector("CROSS_PRODUCT", point, tree.vector("NORMALIZE", ray)))
    alpha = (
        tree.math("EXPONENT", miss * miss * -0.5) * shade["Alpha"] * tree.math("SUBTRACT", 1, geometry["Backfacing"])
    )
    clear, glow = tree.add("ShaderNodeBsdfTransparent")[0], tree.add("ShaderNodeEmission", shade["Color"])[0]
    tree.add("ShaderNodeOutputMaterial", tree.add("ShaderNodeMixShader", alpha, clear, glow)[0])
    material.use_backface_culling = True
    return material
