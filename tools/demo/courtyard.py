"""The demo's set: a sunlit courtyard with procedural textures, and the figures who cross it. Needs bpy."""

import math
import random

import bpy
from mathutils import Matrix, Vector

HALF_WIDTH = 7.0  # metres
FIGURE_INDEX = 1  # the pass index that marks a figure
CONE_INDEX = 2


def material(name, dark, light, scale, bricks=None):
    """Cloudy colour between two tones. `bricks` is (width, height, upright) and lays it out as masonry."""
    made = bpy.data.materials.new(name)
    nodes, link = made.node_tree.nodes, made.node_tree.links.new
    position = nodes.new("ShaderNodeNewGeometry").outputs["Position"]
    noise, ramp = nodes.new("ShaderNodeTexNoise"), nodes.new("ShaderNodeValToRGB")
    noise.inputs["Scale"].default_value, noise.inputs["Detail"].default_value = scale, 3
    link(position, noise.inputs["Vector"])
    link(noise.outputs[0], ramp.inputs[0])
    for stop, at, tone in zip(ramp.color_ramp.elements, (0.35, 0.65), (dark, light), strict=True):
        stop.position, stop.color = at, (*tone, 1)
    colour = ramp.outputs[0]
    if bricks:
        width, height, upright = bricks
        masonry = nodes.new("ShaderNodeTexBrick")
        for key, value in {"Scale": 1, "Brick Width": width, "Row Height": height, "Mortar Size": 0.014}.items():
            masonry.inputs[key].default_value = value
        masonry.inputs["Color2"].default_value = (*(0.7 * tone for tone in dark), 1)
        masonry.inputs["Mortar"].default_value = (0.12, 0.11, 0.1, 1)
        link(along_wall(made.node_tree, position) if upright else position, masonry.inputs["Vector"])
        link(colour, masonry.inputs["Color1"])
        colour = masonry.outputs[0]
    diffuse = nodes.new("ShaderNodeBsdfDiffuse")
    link(colour, diffuse.inputs["Color"])
    link(diffuse.outputs[0], nodes["Material Output"].inputs["Surface"])
    return made


def along_wall(tree, position):
    """(x + y, z): flat coordinates on any wall that runs along an axis."""
    split, add, join = (tree.nodes.new(f"ShaderNode{kind}") for kind in ("SeparateXYZ", "Math", "CombineXYZ"))
    tree.links.new(position, split.inputs[0])
    tree.links.new(split.outputs[0], add.inputs[0])
    tree.links.new(split.outputs[1], add.inputs[1])
    tree.links.new(add.outputs[0], join.inputs[0])
    tree.links.new(split.outputs[2], join.inputs[1])
    return join.outputs[0]


def solid(kind, paint, centre, half_size, turn=0.0):
    getattr(bpy.ops.mesh, f"primitive_{kind}_add")()
    made = bpy.context.object
    made.matrix_world = Matrix.Rotation(turn, 4, "Z") @ Matrix.LocRotScale(Vector(centre), None, Vector(half_size))
    made.data.materials.append(paint)
    if kind != "cube":
        bpy.ops.object.shade_smooth_by_angle()
    return made


def build_place():
    rng = random.Random(1)
    stone = material("stone", (0.3, 0.29, 0.26), (0.62, 0.6, 0.54), 5)
    wood = material("wood", (0.16, 0.07, 0.03), (0.42, 0.23, 0.1), 7)
    leaves = material("leaves", (0.015, 0.07, 0.01), (0.2, 0.38, 0.06), 9)
    clay = material("clay", (0.4, 0.12, 0.05), (0.6, 0.26, 0.12), 6)
    glass = material("glass", (0.02, 0.04, 0.07), (0.1, 0.18, 0.26), 1.5)
    bronze = material("bronze", (0.05, 0.16, 0.13), (0.3, 0.42, 0.28), 8)
    paving = material("paving", (0.34, 0.29, 0.23), (0.62, 0.56, 0.46), 2.5, (0.8, 0.5, False))
    solid("cube", paving, (0, 0, -0.1), (HALF_WIDTH, HALF_WIDTH, 0.1))
    tones = ((0.5, 0.17, 0.1), (0.62, 0.48, 0.25), (0.36, 0.4, 0.42), (0.6, 0.36, 0.24))
    for side, tone in enumerate(tones):
        turn, front = side * math.pi / 2, HALF_WIDTH - 0.2
        wall = material("wall", tuple(0.7 * t for t in tone), tone, 2, (0.7, 0.3, True))
        solid("cube", wall, (0, HALF_WIDTH, 2.2), (HALF_WIDTH, 0.2, 2.2), turn)
        door = rng.randrange(5)
        for bay in range(5):
            x = 2.5 * (bay - 2)
            height, half_height = (1.1, 1.1) if bay == door else (1.9, 0.65)
            solid("cube", stone, (x, front, height), (0.62, 0.06, half_height + 0.12), turn)
            solid("cube", wood if bay == door else glass, (x, front, height), (0.5, 0.08, half_height), turn)
            solid("cube", wood, (x, front, height), (0.03, 0.1, half_height), turn)
        poster = material("poster", *([rng.random() ** 2 for _ in range(3)] for _ in range(2)), 3)
        solid("cube", poster, (rng.choice((-1.25, 1.25)), front, 1.6), (0.42, 0.03, 0.6), turn)
        x = rng.uniform(-3, 3)
        solid("cube", wood, (x, 6.2, 0.45), (0.9, 0.25, 0.04), turn)
        for leg in (-0.7, 0.7):
            solid("cube", stone, (x + leg, 6.2, 0.2), (0.08, 0.22, 0.22), turn)
        solid("cylinder", clay, (5.7, 5.7, 0.3), (0.5, 0.5, 0.3), turn)
        for _ in range(7):
            centre = (rng.gauss(5.7, 0.25), rng.gauss(5.7, 0.25), rng.uniform(0.9, 1.9))
            solid("ico_sphere", leaves, centre, (0.42,) * 3, turn)
    water = material("water", (0.02, 0.15, 0.22), (0.15, 0.45, 0.5), 5)
    solid("cylinder", stone, (0, 0, 0.22), (1.15, 1.15, 0.22))
    solid("cylinder", water, (0, 0, 0.23), (0.98, 0.98, 0.22))
    solid("cylinder", stone, (0, 0, 0.7), (0.24, 0.24, 0.45))
    solid("monkey", bronze, (0, 0, 1.5), (0.5,) * 3, 0.6)
    solid("cube", wood, (3.5, -0.6, 0.35), (0.35,) * 3, 0.3)
    solid("cone", material("cone", (0.8, 0.12, 0.02), (0.9, 0.3, 0.05), 6), (-1.2, 3.3, 0.4), (0.25, 0.25, 0.4))
    bpy.context.object.pass_index = CONE_INDEX


def light(scene):
    bpy.ops.object.light_add(type="SUN", rotation=(math.radians(28), 0, math.radians(40)))
    bpy.context.object.data.energy = 2.6
    scene.world = bpy.data.worlds.new("sky")
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (0.62, 0.74, 0.95, 1)


class Figure:
    """A jointed doll that circles the fountain and stands still during one stretch of the photos."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.radius, self.start = rng.uniform(1.6, 2.9), rng.uniform(0, math.tau)
        self.radians_per_photo = rng.choice((-1, 1)) * rng.uniform(0.3, 0.55)
        self.pause_from, self.pause_length = rng.randrange(30), rng.randint(3, 7)
        shirt = [rng.choice((0.03, 0.25, 0.8)) for _ in range(3)]
        top = material("shirt", [0.6 * tone for tone in shirt], shirt, 9)
        legs = material("trousers", (0.02, 0.03, 0.06), [rng.uniform(0.03, 0.2) for _ in range(3)], 6)
        skin = material("skin", *([rng.uniform(0.3, 1) * tone for tone in (0.8, 0.5, 0.36)],) * 2, 1)
        hair = material("hair", (0.02, 0.01, 0.01), (0.12, 0.06, 0.02), 20)
        # Paint, centre, half size, and for limbs the height of the joint and the direction of the swing.
        parts = [
            (skin, (0, 0.01, 1.62), (0.1, 0.11, 0.13), 0, 0),
            (hair, (0, -0.02, 1.66), (0.11, 0.115, 0.115), 0, 0),
            (top, (0, 0, 1.2), (0.21, 0.14, 0.33), 0, 0),
            (legs, (0, 0, 0.92), (0.19, 0.13, 0.15), 0, 0),
        ]
        for side in (-1, 1):
            parts += [
                (legs, (0.1 * side, 0, 0.5), (0.095, 0.1, 0.5), 0.9, side),
                (hair, (0.1 * side, 0.05, 0.05), (0.06, 0.13, 0.05), 0.9, side),
                (top, (0.24 * side, 0, 1.17), (0.06, 0.065, 0.3), 1.42, -side),
                (skin, (0.24 * side, 0, 0.84), (0.04, 0.045, 0.07), 1.42, -side),
            ]
        self.parts = []
        for paint, centre, half_size, joint, swing in parts:
            part = solid("uv_sphere", paint, centre, half_size)
            part.pass_index = FIGURE_INDEX
            self.parts.append((part, part.matrix_world.copy(), Matrix.Translation((0, 0, joint)), swing))

    def pose(self, photo):
        """Take the place and stride for that photo, or leave the scene for None."""
        for part, rest, joint, swing in self.parts:
            part.hide_render = photo is None
            if photo is not None:
                walked = photo - min(max(photo - self.pause_from, 0), self.pause_length)
                around = Matrix.Rotation(self.start + walked * self.radians_per_photo, 4, "Z")
                stride = Matrix.Rotation(0.4 * swing * math.sin(2.1 * walked + self.start), 4, "X")
                place = around @ Matrix.Translation((self.radius, 0, 0))
                part.matrix_world = place @ joint @ stride @ joint.inverted() @ rest
