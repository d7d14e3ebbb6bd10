from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from conftest import CPU
from dualsplat.cache import TensorCache
from dualsplat.training.copies import Copies
from dualsplat.training.views import Views
from dualsplat_shared import photos, pictures
from dualsplat_shared.capture import Lens, read_capture, warp
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.fitting import fitted


def first_view(folder, masks=None, copies=None):
    capture = fitted(read_capture(folder))
    return Views(capture, CPU, masks and photos.find_masks(capture, masks), copies=copies).get(0, 144)


def turned(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, quality=98, exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        turned,
        lambda image, path: image.resize((288, 192), Image.Resampling.LANCZOS).save(path, "PNG"),
        lambda image, path: image.resize((575, 384), Image.Resampling.LANCZOS).save(path, "PNG"),
        lambda image, path: image.convert("RGBA").save(path, "PNG"),
        lambda image, path: image.save(path, "TIFF"),
        lambda image, path: image.save(path, "WEBP", lossless=True),
        lambda image, path: image.save(path, "HEIF", quality=95, chroma=444),
    ],
    ids=["turned by EXIF", "halved", "a pixel off", "alpha", "TIFF", "WebP", "HEIC"],
)
def test_a_photo_saved_another_way_gives_the_same_view(small, save):
    before, path = first_view(small), small / "images/0000.jpg"
    save(Image.open(path).copy(), path)
    after = first_view(small)
    assert (after.colour - before.colour).abs().mean() < 0.005
    assert after.camera.intrinsics.fx == pytest.approx(before.camera.intrinsics.fx)


def test_a_half_turn_that_the_solver_applied_shows_in_the_points_colours(small):
    before, path, exif = first_view(small), small / "images/0000.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.open(path).rotate(180).save(path, quality=98, exif=exif)
    assert (first_view(small).colour - before.colour).abs().mean() < 0.005


@pytest.mark.parametrize("orientation", [3, 6])
def test_an_exif_rotation_that_the_solver_ignored_is_ignored(small, orientation):
    before, path, exif = first_view(small), small / "images/0000.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(path).copy().save(path, "PNG", exif=exif)
    assert (first_view(small).colour - before.colour).abs().mean() < 0.005


def test_a_photo_cut_short_is_named(small):
    (small / "images/0000.jpg").write_bytes((small / "images/0000.jpg").read_bytes()[:9000])
    with pytest.raises(DualSplatError, match=r"0000\.jpg cannot be read"):
        first_view(small)


def test_a_photo_past_the_limit_is_refused(small):
    Image.new("1", (40_000, 1)).save(small / "images/0002.jpg", "PNG")
    with pytest.raises(DualSplatError, match=r"0002\.jpg.*32768 a side"):
        first_view(small)


def test_sixteen_bit_grey_is_scaled(small):
    Image.fromarray(np.full((384, 576), 0x8000, np.uint16)).save(small / "images/0000.jpg", "PNG")
    assert first_view(small).photo.unique().tolist() == [128]


def test_a_photo_of_another_shape_is_refused(small):
    Image.new("RGB", (400, 400)).save(small / "images/0002.jpg")
    with pytest.raises(DualSplatError, match=r"0002\.jpg is 400x400, but its camera is 576x384"):
        first_view(small)


def test_a_distorted_photo_is_undistorted(small):
    straight, path = first_view(small), small / "images/0000.jpg"
    bent = replace(read_capture(small).cameras[0].intrinsics, lens=Lens(k1=0.15))
    Image.fromarray(warp.distort(np.array(Image.open(path)), bent)).save(path, "PNG")
    (small / "sparse/0/cameras.txt").write_text("1 SIMPLE_RADIAL 576 384 470 288 192 0.15\n")
    view = first_view(small)
    assert 0.8 < view.allowed.float().mean() < 1
    assert (view.colour - straight.colour)[:, view.allowed].abs().mean() < 0.012


@pytest.mark.parametrize("name", ["0000.jpg.png", "0000.png", "0000.jpg.mask.png", "0000.JPEG.PNG"])
def test_one_black_pixel_of_a_large_mask_survives_shrinking(small, tmp_path, name):
    mask = Image.new("L", (1152, 768), 255)
    mask.putpixel((803, 404), 0)
    mask.save(tmp_path / name)
    assert (~first_view(small, tmp_path).allowed).nonzero().tolist() == [[50, 100]]


def paint_on_transparent_layer(fill):
    mask = Image.new("RGBA", (576, 384), (0, 0, 0, 0))
    mask.paste(fill, (40, 80, 120, 160))
    return mask


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_mask_pixels_are_not_masked(small, tmp_path, mode):
    paint_on_transparent_layer("black").convert(mode).save(tmp_path / "0000.png")
    masked = ~first_view(small, tmp_path).allowed
    assert masked[20:40, 10:30].all() and masked.sum() == 400
    assert pictures.read_mask(tmp_path / "0000.png").sum() == 6400


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (paint_on_transparent_layer("white"), "no black ones"),
        (Image.fromarray(np.eye(384, 576, dtype=np.uint8)), "label image"),
        (Image.fromarray(255 * np.eye(384, 576, dtype=np.uint16)), "label image"),
    ],
)
def test_ambiguous_mask_is_refused(small, tmp_path, mask, message):
    mask.save(tmp_path / "0000.png")
    with pytest.raises(DualSplatError, match=rf"0000\.png.*{message}"):
        first_view(small, tmp_path)


def test_unused_masks_are_named(tmp_path):
    for name in ("a.png", "b_mask.png", "c.bmp"):
        (tmp_path / name).touch()
    matched = photos.match_masks(["a.jpg", "b.jpg", "c.jpg"], tmp_path)
    (warning,) = photos.describe_unused_masks(tmp_path, matched)
    assert warning.endswith(": b_mask.png, c.bmp.")


def test_color_under_transparent_pixels_is_not_read(small):
    Image.new("RGBA", (576, 384), (255, 0, 255, 0)).save(small / "images/0000.jpg", "PNG")
    assert not first_view(small).photo.any()


def test_working_copies_give_the_same_view_until_the_photo_changes(small, tmp_path):
    mask, copies = Image.new("L", (576, 384), 255), Copies(tmp_path / "copies", 288)
    mask.putpixel((401, 202), 0)
    mask.save(own := tmp_path / "own.png")
    direct, copied = first_view(small, own), first_view(small, own, copies)
    assert len(list(copies.folder.iterdir())) == 2
    assert (copied.colour - direct.colour).abs().mean() < 0.003
    assert torch.equal(copied.allowed, direct.allowed)
    Image.new("RGB", (576, 384)).save(small / "images/0000.jpg")
    assert not first_view(small, own, copies).photo.any()


def test_a_mask_folder_that_matches_nothing_is_an_error(small, tmp_path):
    with pytest.raises(DualSplatError, match="no mask for any photo"):
        first_view(small, tmp_path)


def test_the_cache_drops_what_was_used_longest_ago():
    cache, made = TensorCache(limit=8), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key) or torch.zeros(1))
    assert made == list("abcb")
