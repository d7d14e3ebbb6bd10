"""Copies of photos keep their pixels and lose their private metadata."""

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from dualsplat import DEMO
from dualsplat.poses import gathering
from dualsplat.poses.folder import SolvedFolder
from dualsplat_shared import photos
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.metadata import copy_without_metadata

PHOTO = Image.open(DEMO / "capture/images/0000.jpg").resize((96, 64))
SECRET = "48.8584N"


def save_private_photo(path, orientation=1, **options):
    """Write PHOTO with SECRET in every kind of metadata that its format has."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.ImageDescription] = SECRET
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 24, ExifTags.Base.MakerNote: SECRET.encode()}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0), ExifTags.GPS.GPSMapDatum: SECRET}
    text = PngImagePlugin.PngInfo()
    text.add_text("Location", SECRET)
    xmp = f"<x:xmpmeta>{SECRET}</x:xmpmeta>".encode()
    PHOTO.save(path, exif=exif.tobytes(), xmp=xmp, comment=SECRET, pnginfo=text, **options)
    if path.suffix == ".jpg":  # a motion photo ends in a video, which has a location too
        path.write_bytes(path.read_bytes() + f"ftypmp42{SECRET}".encode())
    assert SECRET.encode() in path.read_bytes()
    return path


def assert_no_private_metadata(path):
    assert SECRET.encode() not in path.read_bytes()
    with Image.open(path) as image:
        assert not image.getexif().get_ifd(ExifTags.IFD.GPSInfo)


def decode_photo(path):
    with photos.opened(path) as image:
        return np.asarray(photos.decode_upright(image))


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".jpg", {}),
        (".jpg", {"progressive": True, "restart_marker_blocks": 2}),
        (".jpg", {"keep_rgb": True}),
        (".jpg", {"format": "MPO", "save_all": True, "append_images": [PHOTO]}),
        (".png", {}),
        (".tif", {}),
        (".webp", {}),
        (".heic", {}),
    ],
)
def test_copy_has_same_pixels_and_no_private_metadata(tmp_path, suffix, options, orientation):
    source, target = save_private_photo(tmp_path / f"a{suffix}", orientation, **options), tmp_path / f"b{suffix}"
    copy_without_metadata(source, target)
    assert_no_private_metadata(target)
    assert np.array_equal(decode_photo(target), decode_photo(source))
    with Image.open(target) as image:
        assert image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] == 24


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".heic"])
def test_solved_photos_have_no_private_metadata(tmp_path, suffix, upright):
    source, solved = save_private_photo(tmp_path / f"a{suffix}", orientation=6), SolvedFolder(tmp_path / "solved")
    assert_no_private_metadata(solved.photos / gathering.copy_photo(tmp_path, source.name, solved, upright))


def test_truncated_jpeg_is_still_reported_after_copying(tmp_path):
    source = save_private_photo(tmp_path / "a.jpg")
    source.write_bytes(source.read_bytes()[:-500])
    copy_without_metadata(source, tmp_path / "b.jpg")
    with pytest.raises(DualSplatError, match="truncated"):
        decode_photo(tmp_path / "b.jpg")
