"""Coloured points: those of SfM, and the spots that no photo shows."""

from typing import Any

import bpy
import numpy as np

from dualsplat_shared.arrays import Bytes, Floats

from . import clouds, nodes

COLOUR = "colour"


def make_dots(name: str, positions: Floats, colours: Bytes, radius: float) -> Any:
    cloud = clouds.make_cloud(name, positions)
    clouds.write(cloud, "radius", "FLOAT", np.full(len(positions), radius))
    clouds.write(cloud, COLOUR, "FLOAT_COLOR", np.column_stack([(colours / 255) ** 2.2, np.ones(len(positions))]))
    cloud.materials.append(bpy.data.materials.get("DualSplat Dots") or _material())
    return cloud


def _material() -> Any:
    material, tree = nodes.material("DualSplat Dots")
    colour = tree.add("ShaderNodeAttribute", attribute_name=COLOUR)["Color"]
    tree.add("ShaderNodeOutputMaterial", tree.add("ShaderNodeEmission", colour)[0])
    return material
