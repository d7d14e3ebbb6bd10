"""Photos and videos in other color spaces are read as sRGB."""

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from dualsplat.poses import gathering, hdr, video
from dualsplat.poses.folder import SolvedFolder
from dualsplat_shared import color, photos
from dualsplat_shared.capture import Intrinsics
from dualsplat_shared.capture.sources import find_footage
from dualsplat_shared.errors import DualSplatError

CAMERA = Intrinsics(64, 48, 60, 60, 32, 24)
# One color in each space, by the conversion matrices and transfer curves of CSS Color 4.
SRGB, DISPLAY_P3, ADOBE_RGB = (230, 30, 30), (212, 55, 46), (198, 35, 35)
LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}  # of red and blue


def ignore_progress(_):
    pass


def save_photo(path, rgb, **options):
    Image.new("RGB", (CAMERA.width, CAMERA.height), rgb).save(path, **options)
    return path


def read_center(path):
    return photos.read_photo(path, CAMERA)[24, 32].tolist()


def decode_flat_video(path, rgb, size, matrix, **tags):
    """Encode `rgb` as limited-range YUV with the color `tags` alone, and return the color that is decoded."""
    red, green, blue = np.divide(rgb, 255)
    red_weight, blue_weight = LUMA_WEIGHTS[matrix]
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    yuv = 16 + 219 * luma, 128 + 112 * (blue - luma) / (1 - blue_weight), 128 + 112 * (red - luma) / (1 - red_weight)
    planes = np.round(yuv).astype(np.uint8)[:, None, None] * np.ones(size[::-1], np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24, {"qp": "0", "preset": "ultrafast"})
        (stream.cctx.width, stream.cctx.height), stream.cctx.pix_fmt = size, "yuv444p"
        for name, value in tags.items():
            setattr(stream.cctx, name, value)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv444p")))
        container.mux(stream.encode())
    return next(video.extract(path, [0], ignore_progress))[1].getpixel((8, 8))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
def test_icc_profile_is_applied_to_source_and_to_gathered_copy(tmp_path, suffix):
    options = {"icc_profile": color.build_profile(color.DISPLAY_P3)} | ({} if suffix == ".tif" else {"quality": 100})
    source = save_photo(tmp_path / f"photo{suffix}", DISPLAY_P3, **options)
    solved = SolvedFolder(tmp_path / "solved")
    (shot,), _ = gathering.gather(find_footage(tmp_path), solved, None, ignore_progress)
    assert read_center(source) == pytest.approx(SRGB, abs=3)
    assert read_center(solved.photos / shot.name) == pytest.approx(SRGB, abs=3)


def test_heif_color_tags_are_applied(tmp_path):
    options = {"color_primaries": color.DISPLAY_P3, "transfer_characteristics": 13, "quality": 100}
    assert read_center(save_photo(tmp_path / "a.heic", DISPLAY_P3, **options)) == pytest.approx(SRGB, abs=3)


def test_adobe_rgb_jpeg_without_profile_is_converted(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    source = save_photo(tmp_path / "_DSC0001.jpg", ADOBE_RGB, exif=exif, quality=100)
    copy_name = gathering.copy_photo(tmp_path, source.name, solved := SolvedFolder(tmp_path / "solved"))
    assert read_center(source) == pytest.approx(SRGB, abs=3)
    assert read_center(solved.photos / copy_name) == read_center(source)


def test_damaged_profile_is_reported(tmp_path):
    with pytest.raises(DualSplatError, match=r"a\.png.*ICC profile is damaged"):
        read_center(save_photo(tmp_path / "a.png", SRGB, icc_profile=b"not a profile"))


@pytest.mark.parametrize(
    ("size", "matrix", "tags"),
    [
        ((1280, 720), "bt709", {}),
        ((720, 1280), "bt709", {}),
        ((1280, 536), "bt709", {}),
        ((720, 576), "bt601", {}),
        ((480, 854), "bt601", {}),
        ((1280, 720), "bt601", {"colorspace": 6}),
        ((64, 48), "bt709", {"colorspace": 1}),
    ],
)
def test_yuv_matrix_follows_tag_or_frame_size(tmp_path, size, matrix, tags):
    expected = (40, 180, 60)
    assert decode_flat_video(tmp_path / "a.mp4", expected, size, matrix, **tags) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("rgb", "matrix", "tags"),
    [
        (DISPLAY_P3, "bt709", {"colorspace": 1, "color_primaries": color.DISPLAY_P3, "color_trc": 1}),
        ((188, 73, 44), "bt2020", {"colorspace": 9, "color_primaries": color.BT2020, "color_trc": 14}),
    ],
)
def test_video_primaries_are_converted(tmp_path, rgb, matrix, tags):
    assert decode_flat_video(tmp_path / "a.mp4", rgb, (64, 48), matrix, **tags) == pytest.approx(SRGB, abs=4)


def test_hdr_conversion_uses_tagged_primaries():
    red = np.array([[[0.5, 0.3, 0.3]]], np.float32)
    green_levels = [hdr.to_srgb(red, hdr.HLG, code)[0, 0, 1] for code in (color.BT2020, color.DISPLAY_P3, color.BT709)]
    assert green_levels[0] < green_levels[1] < green_levels[2]
    bt2087_first_row = (1.6605, -0.5876, -0.0728)
    assert color.get_srgb_matrix(color.BT2020)[0] == pytest.approx(bt2087_first_row, abs=2e-4)
