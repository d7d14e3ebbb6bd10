"""sRGB's curve, for values from 0 up. Plain arithmetic, so that numbers, tensors and kernels share it."""

from dualsplat.engine.maths import Number, formula

GAMMA, OFFSET = 2.4, 0.055
TOE_SLOPE, TOE_END = 12.92, 0.0031308  # the straight part near black, and the light at which it ends


@formula
def to_linear(colour: Number) -> Number:
    toe, curve = colour <= TOE_SLOPE * TOE_END, colour > TOE_SLOPE * TOE_END
    return toe * colour / TOE_SLOPE + curve * ((colour + OFFSET) / (1 + OFFSET)) ** GAMMA


@formula
def to_srgb(light: Number) -> Number:
    """Adding `toe` keeps the unused power away from 0, where its slope is infinite."""
    toe, curve = light <= TOE_END, light > TOE_END
    return toe * light * TOE_SLOPE + curve * ((1 + OFFSET) * (light + toe) ** (1 / GAMMA) - OFFSET)


@formula
def slope(light: Number) -> Number:
    """The derivative of `to_srgb`."""
    toe, curve = light <= TOE_END, light > TOE_END
    return (light + toe) ** (1 / GAMMA - 1) * curve * ((1 + OFFSET) / GAMMA) + toe * TOE_SLOPE
