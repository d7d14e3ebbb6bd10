"""Opening a capture's photos and the artist's masks. Everything here has the source lens."""

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from dualsplat_shared import color
from dualsplat_shared.arrays import Bools, Bytes
from dualsplat_shared.capture import Capture, Intrinsics
from dualsplat_shared.capture.limits import MAX_PIXELS, MAX_SIDE
from dualsplat_shared.capture.names import bare, describe_skipped, fold, list_files
from dualsplat_shared.errors import DualSplatError

DECODED = 2  # times the wanted size, at least. A JPEG is decoded quicker to a smaller size
ASPECT_SLACK = 1.5  # pixels: tools round differently when they shrink a photo
MASK_THRESHOLD = 128  # a darker gray level is masked, and a lower alpha is transparent
AS_STORED, QUARTER_TURNS = 1, (5, 6, 7, 8)  # EXIF orientations: none, and those that swap width and height

with suppress(ImportError):  # the backend has it, and the add-on does not
    importlib.import_module("pillow_heif").register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a phone's largest photos


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if max(image.size) > MAX_SIDE or image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}x{image.height} is over {MAX_PIXELS:,} pixels or {MAX_SIDE} a side")
            yield image
    except (OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DualSplatError(f"{path} cannot be read as an image ({error}). Replace it, or take it away.") from None


def same_shape(size: tuple[int, int], camera: Intrinsics) -> bool:
    width, height = size
    return abs(width * camera.height - height * camera.width) <= ASPECT_SLACK * max(*size, camera.width, camera.height)


def _as_solved(image: Image.Image, camera: Intrinsics) -> Image.Image:
    """COLMAP takes pixels as they are stored. A camera of the other shape comes from a solver that turned them."""
    return image if same_shape(image.size, camera) and not camera.upright else ImageOps.exif_transpose(image)


def orientation(image: Image.Image) -> object:
    # Through the base class, because a PNG would be decoded in search of late metadata.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation) or AS_STORED


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The size after the EXIF rotation, without decoding the image."""
    return (image.height, image.width) if orientation(image) in QUARTER_TURNS else image.size


def to_eight_bits(image: Image.Image) -> Image.Image:
    """Return `image` with 8 bits a channel. Raise ValueError if it has 32."""
    if image.mode in ("F", "I"):
        raise ValueError("it has 32 bits a channel, not 8 or 16")
    if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def flatten_alpha(image: Image.Image, background: str) -> Image.Image:
    """Return the 8-bit `image` composited on `background`, since the color of a transparent pixel is arbitrary."""
    if not image.has_transparency_data:
        return image
    flattened = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return flattened.convert(Image.getmodebase(image.mode) if image.mode != "P" else "RGB")


def decode_upright(image: Image.Image) -> Image.Image:
    """Return an opened photo as a viewer shows it: after its EXIF rotation, in 8-bit sRGB."""
    profile = color.get_profile(image)
    return color.convert_to_srgb(flatten_alpha(to_eight_bits(ImageOps.exif_transpose(image)), "black"), profile)


def read_photo(path: Path, camera: Intrinsics) -> Bytes:
    """Return the photo in sRGB, [H, W, 3] at the size of `camera`."""
    with opened(path) as image:
        profile = color.get_profile(image)
        scale = DECODED * max(camera.width, camera.height) / max(image.size)
        image.draft(None, (math.ceil(scale * image.width), math.ceil(scale * image.height)))
        photo = flatten_alpha(to_eight_bits(_as_solved(image, camera)), "black")
        photo = photo if photo.mode in ("L", "CMYK") else photo.convert("RGB")
        photo = photo.resize((camera.width, camera.height), Image.Resampling.LANCZOS)
        return np.array(color.convert_to_srgb(photo, profile))  # last, on the fewest pixels


def read_mask(path: Path, camera: Intrinsics) -> Bools:
    """Return [H, W] at the size of `camera`: true where a pixel overlaps black. Transparent pixels count as white.

    Raise DualSplatError if the mask has another shape than `camera`, or does not say which of its parts is masked.
    """
    with opened(path) as image:
        mask = _as_solved(image, camera)
        levels = np.asarray(flatten_alpha(to_eight_bits(mask), "white").convert("L"))
        is_black = levels < MASK_THRESHOLD
        if not is_black.any() and _is_partly_transparent(mask):
            raise DualSplatError(
                f"{path} has light and transparent pixels but no black ones, so either could be the masked part. "
                "Paint what is left out in black."
            )
        if is_black.all() and np.ptp(np.asarray(mask if mask.mode == "I;16" else levels)):
            raise DualSplatError(
                f"{path} has only dark values, as a label image does, so all of its photo would be masked. "
                "Save it in black, for what is left out, and white."
            )
    if not same_shape((levels.shape[1], levels.shape[0]), camera):
        raise DualSplatError(f"{path} is {levels.shape[1]}x{levels.shape[0]}, which is not the shape of its photo.")
    black = Image.fromarray(is_black.astype(np.float32))
    return np.asarray(black.resize((camera.width, camera.height), Image.Resampling.BOX)) > 0


def _is_partly_transparent(image: Image.Image) -> bool:
    if not image.has_transparency_data:
        return False
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return bool(alpha.min() < MASK_THRESHOLD <= alpha.max())


def match_masks(names: list[str], masks: Path) -> dict[str, Path]:
    """The artist's mask for each photo that has one, as x.jpg.png, x.jpg.mask.png or x.png. One file serves all."""
    if masks.is_file():
        return dict.fromkeys(names, masks)
    if not masks.is_dir():
        raise DualSplatError(f"{masks} does not exist. It should be a folder of masks, or one mask for all photos.")
    files = sorted(list_files(masks, (".png",)), key=len)  # so that x.jpg.png takes the place of x.png
    exact, loose = {fold(file): file for file in files}, {bare(file): file for file in files}
    found = {
        name: exact.get(fold(f"{name}.png")) or exact.get(fold(f"{name}.mask.png")) or loose.get(bare(name))
        for name in names
    }
    return {name: masks / file for name, file in found.items() if file}


def describe_unused_masks(masks: Path, matched: dict[str, Path]) -> list[str]:
    """Return a warning that names the images in the directory `masks` that `matched` does not use, if there are any."""
    used_paths = set(matched.values())
    unused = [name for name in list_files(masks) if masks / name not in used_paths and name not in matched]
    return describe_skipped(unused, f"in {masks.name}, not being the PNG mask of any photo in use")


def no_masks(masks: Path, photo: str) -> DualSplatError:
    return DualSplatError(f"{masks} has no mask for any photo. Name them like {photo}.png.")


def find_masks(capture: Capture, folder: Path) -> dict[str, Path]:
    found = match_masks([camera.name for camera in capture.cameras], folder)
    if not found:
        raise no_masks(folder, capture.cameras[0].name)
    return found
