"""Which way is up in the programs that splats are exported to."""

from dataclasses import dataclass

import numpy as np

from dualsplat_shared.arrays import Floats


@dataclass(frozen=True)
class Axes:
    label: str
    description: str
    along: tuple[str, str, str]  # the direction in Blender of the file's x, y and z

    @property
    def from_blender(self) -> Floats:
        """[4, 4]: for `transformed`, on export. Its transpose undoes it, on import."""
        matrix = np.diag([0.0, 0.0, 0.0, 1.0])
        for row, (sign, axis) in zip(matrix, map(tuple, self.along), strict=False):
            row["XYZ".index(axis)] = -1 if sign == "-" else 1
        return matrix


UP_AXES = {
    "y_down": Axes("Y Down", "The usual frame of a splat file: 3DGS, Babylon.js, Spark's examples", ("+X", "-Z", "+Y")),
    "supersplat": Axes("SuperSplat", "Y down, for SuperSplat and splat-transform's half turn", ("-X", "-Z", "-Y")),
    "y_up": Axes("Y Up", "three.js with no rotation, and the frame that Niantic gives for SPZ", ("+X", "+Z", "-Y")),
    "unity": Axes("Unity", "Y up and left-handed, for UnityGaussianSplatting with no transform", ("+X", "+Z", "+Y")),
    "z_up": Axes("Z Up", "Blender's own frame", ("+X", "+Y", "+Z")),
}
