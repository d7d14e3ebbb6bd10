"""The two ends of a gradient step: SSIM's derivatives at a pixel, and Adam on one value."""

from dualsplat.engine.interface import BETA1, BETA2, EPSILON, SSIM_C1, SSIM_C2
from dualsplat.engine.maths import Number, formula


@formula
def ssim_terms(a: Number, b: Number, squares: Number, cross: Number) -> tuple[Number, Number, Number, Number]:
    """From the local averages of the render a, the photo b, a² + b² and a b.

    Returns SSIM, and its derivatives by `a`, `squares` and `cross`.
    """
    light, structure = 2 * a * b + SSIM_C1, 2 * (cross - a * b) + SSIM_C2
    per_light, per_structure = 1 / (a * a + b * b + SSIM_C1), 1 / (squares - a * a - b * b + SSIM_C2)
    per_both = per_light * per_structure
    ssim = light * structure * per_both
    by_mean = 2 * (b * (structure - light) * per_both - a * ssim * (per_light - per_structure))
    return ssim, by_mean, 0 - ssim * per_structure, 2 * light * per_both


@formula
def adam(
    value: Number, momentum: Number, variance: Number, gradient: Number, rate: Number
) -> tuple[Number, Number, Number]:
    """The next value and moments. The rate holds the bias correction."""
    momentum = BETA1 * momentum + (1 - BETA1) * gradient
    variance = BETA2 * variance + (1 - BETA2) * gradient * gradient
    return value - rate * momentum / (variance.sqrt() + EPSILON), momentum, variance
