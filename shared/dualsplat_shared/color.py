"""Conversion of images to sRGB, the color space of training, with Little CMS."""

import io
import struct
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from dualsplat_shared.arrays import Floats

BT709, BT2020, DISPLAY_P3 = 1, 9, 12  # ITU-T H.273 codes of color primaries
ADOBE_RGB = 256  # H.273 has no code for it
# CIE xy chromaticities of red, green and blue. The white point is D65.
PRIMARIES = {
    BT709: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    5: ((0.64, 0.33), (0.29, 0.60), (0.15, 0.06)),  # BT.601, 625 lines
    **dict.fromkeys((6, 7), ((0.63, 0.34), (0.31, 0.595), (0.155, 0.07))),  # BT.601, 525 lines; SMPTE 240M
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    **dict.fromkeys((11, DISPLAY_P3), ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))),
    ADOBE_RGB: ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)),
}
D65_XYZ = (0.95046, 1.0, 1.08906)
ADOBE_RGB_GAMMA = 563 / 256
DCF_ADOBE_RGB = "R03"  # the EXIF interoperability index of an Adobe RGB JPEG, which cameras write with no ICC profile
ICC_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # Pillow's mode for each ICC color space


def get_srgb_matrix(primaries: int) -> Floats:
    """Return the [3, 3] matrix from linear RGB with `primaries`, a key of PRIMARIES, to linear sRGB."""
    return np.linalg.solve(_get_xyz_matrix(BT709), _get_xyz_matrix(primaries))


def _get_xyz_matrix(primaries: int) -> Floats:
    x, y = np.transpose(PRIMARIES[primaries])
    columns = np.array([x, y, 1 - x - y])
    matrix: Floats = columns * np.linalg.solve(columns, D65_XYZ)
    return matrix


@lru_cache
def build_profile(primaries: int) -> bytes | None:
    """Return an ICC profile with `primaries`, or None for those of sRGB and for an unknown code.

    Pillow creates no RGB profile but sRGB, so this replaces the colorants of that one. The transfer curve stays
    that of sRGB, except for Adobe RGB.
    """
    if primaries == BT709 or primaries not in PRIMARIES:
        return None
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    data = bytearray(srgb.tobytes())
    (tag_count,) = struct.unpack_from(">I", data, 128)
    offsets = {tag: offset for tag, offset, _ in struct.iter_unpack(">4sII", data[132 : 132 + 12 * tag_count])}
    tags = (b"rXYZ", b"gXYZ", b"bXYZ")
    srgb_colorants = np.array([struct.unpack_from(">3i", data, offsets[tag] + 8) for tag in tags])
    for tag, colorant in zip(tags, get_srgb_matrix(primaries).T @ srgb_colorants, strict=True):
        struct.pack_into(">3i", data, offsets[tag] + 8, *map(round, colorant))
    if primaries == ADOBE_RGB:  # parametric curve type 0, a pure power; the three channels share the tag data
        struct.pack_into(">HHi", data, offsets[b"rTRC"] + 8, 0, 0, round(ADOBE_RGB_GAMMA * 65536))
    return bytes(data)


def get_profile(image: Image.Image) -> bytes | None:
    """Return the ICC profile that `image` embeds, or one for its HEIF or EXIF color tags. None means sRGB."""
    if profile := image.info.get("icc_profile"):
        return bytes(profile)
    if nclx := image.info.get("nclx_profile"):
        return build_profile(nclx["color_primaries"])
    exif = Image.Image.getexif(image)  # the base class does not decode a PNG in search of late metadata
    if ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif):
        index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
        return build_profile(ADOBE_RGB) if index == DCF_ADOBE_RGB else None
    return None


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return the 8-bit `image` in mode RGB, converted from `profile`. Raise ValueError if `profile` is damaged."""
    transform = _build_transform(profile) if profile else None
    # An editor can leave the profile of another color space behind, which viewers ignore too.
    if transform is None or (transform.input_mode != "RGB" and transform.input_mode != image.mode.removesuffix("A")):
        return image.convert("RGB")
    return transform.apply(image.convert(transform.input_mode))


def is_srgb(profile: bytes | None) -> bool:
    """Return whether conversion from `profile` leaves colors unchanged."""
    return not profile or _build_transform(profile) is None


@lru_cache(maxsize=16)
def _build_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return None for a profile within one level of sRGB, which most photos have, to save the time of applying it."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = ICC_MODES[source.profile.xcolor_space]
        transform = ImageCms.buildTransform(
            source,
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            flags=ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION,  # NOCACHE makes it thread-safe
        )
    except (OSError, KeyError, ImageCms.PyCMSError):
        raise ValueError("its ICC profile is damaged, or is not RGB, gray or CMYK") from None
    if mode != "RGB":
        return transform
    samples = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
    converted = np.asarray(transform.apply(Image.fromarray(samples)), np.int16)
    return transform if np.abs(converted - samples).max() > 1 else None
