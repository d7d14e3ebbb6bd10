"""Moving, turning, mirroring and stretching splats."""

import numpy as np

from dualsplat_shared.arrays import Floats
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.rotations import spiral, to_matrices, to_quaternion, to_quaternions, turned
from dualsplat_shared.splats import harmonics
from dualsplat_shared.splats.splats import MAX_LOG_SCALE, Splats, assembled

EVEN = 1e-5  # scales that differ by a smaller share count as equal: Blender's matrices are float32
FLAT = 1e-12  # a matrix that shrinks one axis by this much more than another has flattened it
DIRECTIONS = 2048  # at which the SH are fitted
MAX_SWEEPS, SQUARE = 12, 1e-6  # axes are at right angles once their cosines are below SQUARE


def transformed(splats: Splats, matrix: Floats) -> Splats:
    """The splats after an affine map [4, 4] of column vectors, in float32.

    Shapes are exact under any such map, and so are colours unless it scales unevenly. Then no SH of the same degree
    is exact, and the result is the closest over all directions.
    """
    matrix = np.asarray(matrix, np.float64)
    linear, offset = matrix[:3, :3], matrix[:3, 3]
    stretches = np.linalg.svd(np.nan_to_num(linear, posinf=0, neginf=0), compute_uv=False)
    if not np.isfinite(matrix).all() or stretches[2] <= FLAT * stretches[0]:
        raise DualSplatError("The splat's transform has a scale of zero, or is not finite. Give every axis a size.")
    proper = linear * np.sign(np.linalg.det(linear))  # a Gaussian is its own mirror image through its centre
    turn, mixing = to_quaternion(proper), _sh_mixing(linear, splats.degree)

    def part(rows: slice) -> Splats:
        old = splats[rows]
        if stretches[2] > (1 - EVEN) * stretches[0]:
            log_scales, quaternions = old.log_scales + np.log(stretches[1]), turned(old.quaternions, turn)
        else:
            log_scales, quaternions = _stretched(old, proper)
        sh = (old.sh.reshape(-1, len(mixing)) @ mixing).reshape(old.sh.shape)
        return Splats(old.means @ linear.T + offset, log_scales, quaternions, old.logit_opacities, sh)

    return assembled(len(splats), splats.degree, part)


def _sh_mixing(linear: Floats, degree: int) -> Floats:
    """[K, K]: old coefficients times this give, along each mapped direction, the colour seen along the old one."""
    half = spiral(DIRECTIONS)[:, : DIRECTIONS // 2]
    new = np.hstack([half, -half])

    def basis(directions: Floats) -> Floats:
        bands = harmonics.bands(*directions / np.linalg.norm(directions, axis=0))
        return np.column_stack([np.full(DIRECTIONS, harmonics.CONSTANT), *bands[: harmonics.band_count(degree)]])

    return np.linalg.lstsq(basis(new), basis(np.linalg.solve(linear, new)), rcond=None)[0].T.astype(np.float32)


def _stretched(splats: Splats, linear: Floats) -> tuple[Floats, Floats]:
    """Log scales and quaternions after a map that does not mirror.

    The mapped axes are no longer at right angles. Jacobi's rotations among them make them so and leave the Gaussian
    as it is. Unlike the covariance's eigenvalues, that keeps the thin axis of a flat splat precise.
    """
    rotations = to_matrices(splats.quaternions.astype(np.float64))  # [3, axis, N]
    scales = np.exp(np.clip(splats.log_scales.T, -MAX_LOG_SCALE, MAX_LOG_SCALE), dtype=np.float64)
    axes = [linear @ rotations[:, n] * scales[n] for n in range(3)]  # each [3, N]
    for _ in range(MAX_SWEEPS):
        settled = True
        for i, j in (0, 1), (0, 2), (1, 2):
            a, b = axes[i], axes[j]
            aa, bb, ab = (np.einsum("in,in->n", *pair) for pair in ((a, a), (b, b), (a, b)))
            if (ab * ab > SQUARE**2 * aa * bb).any():
                gap = (bb - aa) / 2
                tangent = ab / (gap + np.copysign(np.sqrt(gap * gap + ab * ab) + np.finfo(float).tiny, gap))
                cosine = 1 / np.sqrt(1 + tangent * tangent)
                axes[i], axes[j], settled = cosine * (a - tangent * b), cosine * (b + tangent * a), False
        if settled:
            break
    columns = np.stack(axes, axis=1)
    lengths = np.sqrt(np.einsum("ian,ian->an", columns, columns))
    return np.log(lengths).T, to_quaternions(columns / lengths)
