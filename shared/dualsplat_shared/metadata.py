"""Copies of photos without private metadata: GPS position, time, owner, serial numbers and embedded clips."""

import re
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image

from dualsplat_shared import color, photos
from dualsplat_shared.files import replacing

KEPT_TAGS = (ExifTags.Base.Orientation, ExifTags.Base.Make, ExifTags.Base.Model)
KEPT_EXIF_TAGS = (ExifTags.Base.FocalLength, ExifTags.Base.FocalLengthIn35mmFilm)
LOSSLESS_OPTIONS: dict[str, dict[str, object]] = {
    "PNG": {"compress_level": 1},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"lossless": True, "exact": True, "method": 0},
    "HEIF": {"quality": -1, "chroma": 444, "matrix_coefficients": 0},
}

# A JPEG marker. 0xFF before 0x00 is entropy-coded data, and restart markers (0xD0 to 0xD7) belong to that data.
JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
APP0, APP1, APP2, APP14 = (bytes([0xFF, 0xE0 + number]) for number in (0, 1, 2, 14))
DECODING_SEGMENTS = {APP0: b"JFIF\0", APP14: b"Adobe"}  # the application segments that a decoder needs
MAX_ICC_CHUNK = 65_519  # bytes in one APP2 segment


def copy_without_metadata(source: Path, target: Path) -> None:
    """Write the pixels of `source` to `target` without loss, with its color profile, orientation and lens alone.

    Raise DualSplatError if `source` is not a readable image.
    """
    with photos.opened(source) as image:
        profile = color.get_profile(image)
        is_jpeg = image.format in ("JPEG", "MPO")
        if not is_jpeg:
            image.load()  # loading a TIFF applies its orientation and removes the tag
        exif = _filter_exif(image.getexif())
        content = b"".join(_rewrite_jpeg(source.read_bytes(), exif, profile)) if is_jpeg else image.copy()
        image_format = image.format or ""
    with replacing(target) as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            content.info = {key: value for key, value in content.info.items() if key == "transparency"}
            options = LOSSLESS_OPTIONS.get(image_format, {})
            content.save(file, image_format, exif=exif.tobytes(), icc_profile=profile, **options)


def _filter_exif(exif: Image.Exif) -> Image.Exif:
    filtered = Image.Exif()
    filtered.update({tag: exif[tag] for tag in KEPT_TAGS if tag in exif})
    exif_ifd = exif.get_ifd(ExifTags.IFD.Exif)
    if lens_tags := {tag: exif_ifd[tag] for tag in KEPT_EXIF_TAGS if tag in exif_ifd}:
        filtered[ExifTags.IFD.Exif] = lens_tags
    return filtered


def _rewrite_jpeg(data: bytes, exif: Image.Exif, profile: bytes | None) -> Iterator[bytes]:
    """Yield the first image in `data` with `exif` and `profile` as its only metadata. Pillow would re-encode it."""
    yield START_OF_IMAGE
    if len(exif):
        yield _make_segment(APP1, exif.tobytes())
    if profile:
        offsets = range(0, len(profile), MAX_ICC_CHUNK)
        for number, offset in enumerate(offsets, 1):
            header = b"ICC_PROFILE\0" + bytes([number, len(offsets)])
            yield _make_segment(APP2, header + profile[offset : offset + MAX_ICC_CHUNK])
    offset = len(START_OF_IMAGE)
    while (match := JPEG_MARKER.search(data, offset)) and match[0] != END_OF_IMAGE:
        marker = match[0]
        yield data[offset : match.start()]  # entropy-coded data, after a scan header
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2], "big")
        payload = data[match.end() + 2 : offset]
        if marker < APP0 or (marker in DECODING_SEGMENTS and payload.startswith(DECODING_SEGMENTS[marker])):
            yield _make_segment(marker, payload)
    yield data[offset : match.end() if match else None]  # a truncated file stays truncated, so that it is reported


def _make_segment(marker: bytes, payload: bytes) -> bytes:
    return marker + (len(payload) + 2).to_bytes(2, "big") + payload
