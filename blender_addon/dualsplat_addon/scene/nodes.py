"""Building node trees from expressions, so that a formula reads as one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import bpy

COLUMN, ROW, ROWS = 200, 220, 8  # of the nodes' layout


@dataclass(frozen=True)
class Socket:
    tree: "Tree"
    output: Any

    def _math(self, operation: str, *operands: object) -> "Socket":
        vectors = any(
            isinstance(o, tuple) or (isinstance(o, Socket) and o.output.type in ("VECTOR", "RGBA")) for o in operands
        )
        if vectors:
            return self.tree.vector(operation, *((o,) * 3 if isinstance(o, int | float) else o for o in operands))
        return self.tree.math(operation, *operands)

    def __add__(self, other: object) -> "Socket":
        return self._math("ADD", self, other)

    def __sub__(self, other: object) -> "Socket":
        return self._math("SUBTRACT", self, other)

    def __mul__(self, other: object) -> "Socket":
        return self._math("MULTIPLY", self, other)

    def __gt__(self, other: object) -> "Socket":
        return self._math("GREATER_THAN", self, other)

    __rmul__ = __mul__


class Tree:
    def __init__(self, tree: Any) -> None:
        self.tree = tree

    def add(
        self, kind: str, *inputs: object, named: Mapping[str, object] | None = None, **settings: object
    ) -> dict[Any, Socket]:
        """A node, with its inputs in order or by name. Returns its outputs, by both."""
        node = self.tree.nodes.new(kind)
        column, row = divmod(len(self.tree.nodes), ROWS)
        node.location = column * COLUMN, -row * ROW
        for name, value in settings.items():
            setattr(node, name, value)
        sockets = [socket for socket in node.inputs if socket.enabled]
        by_name = {socket.name: socket for socket in reversed(sockets)}
        for socket, value in (
            *zip(sockets, inputs, strict=False),
            *((by_name[n], v) for n, v in (named or {}).items()),
        ):
            if isinstance(value, Socket):
                self.tree.links.new(value.output, socket)
            elif value is not None:
                socket.default_value = value
        outputs = [Socket(self, output) for output in node.outputs if output.enabled]
        return dict(enumerate(outputs)) | {socket.output.name: socket for socket in outputs}

    def math(self, operation: str, *operands: object) -> Socket:
        return self.add("ShaderNodeMath", *operands, operation=operation)[0]

    def vector(self, operation: str, *operands: object) -> Socket:
        return self.add("ShaderNodeVectorMath", *operands, operation=operation)[0]

    def attribute(self, name: str, kind: str) -> Socket:
        return self.add("GeometryNodeInputNamedAttribute", name, data_type=kind)[0]

    def components(self, vector: Socket) -> list[Socket]:
        return [self.add("ShaderNodeSeparateXYZ", vector)[axis] for axis in range(3)]

    def finish(self, geometry: Socket) -> Any:
        self.add("NodeGroupOutput", geometry)
        return self.tree


def material(name: str) -> tuple[Any, Tree]:
    made = bpy.data.materials.new(name)
    if bpy.app.version < (5, 0):
        made.use_nodes = True
    made.node_tree.nodes.clear()
    made.cycles.emission_sampling = "NONE"  # or Cycles would treat each point as a lamp
    return made, Tree(made.node_tree)


def geometry_group(name: str, inputs: dict[str, tuple[str, object]] | None = None) -> tuple[Tree, dict[Any, Socket]]:
    """A modifier's tree and its inputs. Each is given as its type, such as `Float`, and its default."""
    group = bpy.data.node_groups.new(name, "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        group.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    for label, (kind, default) in (inputs or {}).items():
        socket = group.interface.new_socket(label, socket_type=f"NodeSocket{kind}")
        if default is not None:
            socket.default_value = default
    tree = Tree(group)
    return tree, tree.add("NodeGroupInput")


def modifier_input(modifier: Any, label: str) -> tuple[Any, str]:
    """The owner and path of a modifier's input, as `UILayout.prop` takes them. Blender 5.2 moved these."""
    identifier = modifier.node_group.interface.items_tree[label].identifier
    if hasattr(modifier, "properties"):
        return getattr(modifier.properties.inputs, identifier), "value"
    return modifier, f'["{identifier}"]'


def set_input(modifier: Any, label: str, value: object) -> None:
    owner, path = modifier_input(modifier, label)
    if owner == modifier:
        modifier[path[2:-2]] = value
    else:
        owner.value = value
    modifier.id_data.update_tag()
