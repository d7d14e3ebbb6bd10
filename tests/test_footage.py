"""Frames from videos, and views from 360 photos."""

import re

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageFilter

from dualsplat import DEMO
from dualsplat.poses import gathering, hdr, pairs, panorama, video
from dualsplat.poses.folder import SolvedFolder
from dualsplat.poses.shots import Shot, Trust
from dualsplat_shared.capture.sources import find_footage
from dualsplat_shared.errors import DualSplatError

PHOTO = Image.open(DEMO / "capture/images/0000.jpg").convert("RGB").resize((192, 128))
BT2020 = 9


def quiet(_):
    pass


def write_video(path, images, rotation=0, pixels="yuv420p", curve=None, muxer_options=None, **codec_options):
    with av.open(path, "w", options=muxer_options) as container:
        stream = container.add_stream("libx264", 24, {"crf": "10", "preset": "ultrafast"} | codec_options)
        context = stream.cctx
        (context.width, context.height), context.pix_fmt = images[0].size, pixels
        if rotation:
            stream.set_display_rotation(rotation)
        if curve:
            context.color_trc, context.color_primaries, context.colorspace = curve, BT2020, BT2020
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path


def first_frame(path):
    return np.asarray(next(video.extract(path, [0], quiet))[1], float)


def gather(source, folder, masks=None):
    return gathering.gather(find_footage(source), SolvedFolder(folder), masks, quiet)[0]


def directions(width):
    """A panorama [width / 2, width, 3] of the direction that each pixel looks in."""
    latitude, longitude = (np.indices((width // 2, width)) + 0.5) * 2 * np.pi / width
    x, z = -np.sin(longitude) * np.sin(latitude), -np.cos(longitude) * np.sin(latitude)
    return np.dstack([x, -np.cos(latitude), z])


@pytest.mark.parametrize(
    ("rotation", "pixels"), [(90, "yuv420p"), (-90, "yuv420p"), (180, "yuv420p"), (0, "yuv420p10le")]
)
def test_frames_come_out_upright_and_in_their_own_colours(tmp_path, rotation, pixels):
    path = write_video(tmp_path / "100%d 動画.mp4", [PHOTO.rotate(-rotation, expand=True)], rotation, pixels)
    assert np.abs(first_frame(path) - np.asarray(PHOTO)).mean() < 5


@pytest.mark.parametrize(("curve", "grey", "white"), [(hdr.PQ, 0.38, 0.58), (hdr.HLG, 0.38, 0.75)])
def test_hdr_is_brought_to_srgb(tmp_path, curve, grey, white):
    """The signal levels are BT.2408's for an 18% grey card and for a white one: 26 and 203 nits."""
    levels = (np.array([0, grey, white, (1 + white) / 2]) * 255).astype(np.uint8).repeat(32)
    image = Image.fromarray(np.tile(levels, (32, 1))).convert("RGB")
    frame = first_frame(write_video(tmp_path / "hdr.mp4", [image], pixels="yuv420p10le", curve=curve))
    black, grey, white, highlight = frame[16, 16::32].mean(1)
    assert black < 10 and grey == pytest.approx(100, abs=3) and 220 < white < highlight < 255


def test_blurred_frames_and_a_pause_are_passed_over(tmp_path):
    shifts = [*range(0, 60, 2), *[60] * 60, *range(60, 120, 2)]
    images = [Image.fromarray(np.roll(PHOTO, shift, axis=1)) for shift in shifts]
    images = [image if n % 3 == 0 else image.filter(ImageFilter.BoxBlur((1, 0))) for n, image in enumerate(images)]
    chosen = video.choose(video.survey(write_video(tmp_path / "walk.mp4", images), quiet), 10)
    assert len(chosen) == 10 and all(n % 3 == 0 for n in chosen)
    assert sum(30 < n < 90 for n in chosen) <= 3


@given(st.lists(st.floats(0, 50), min_size=2, max_size=200), st.integers(1, 50))
def test_chosen_frames_are_in_order_and_no_more_than_asked_for(change, count):
    chosen = video.choose(video.Survey(np.ones(len(change)), np.array(change), 1, False), count)
    assert chosen == sorted(set(chosen)) and 1 <= len(chosen) <= count


def test_a_video_cut_short_is_named(tmp_path):
    path = write_video(tmp_path / "cut.mp4", [PHOTO] * 3)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(DualSplatError, match=r"cut\.mp4 cannot be read as a video"):
        video.survey(path, quiet)


@pytest.mark.parametrize(("name", "muxer_options"), [("cut.mp4", {"movflags": "faststart"}), ("cut.mkv", None)])
def test_truncated_video_that_opens_is_named_in_a_warning(tmp_path, name, muxer_options):
    images = [Image.fromarray(np.roll(PHOTO, 5 * shift, axis=1)) for shift in range(48)]
    path = write_video(tmp_path / name, images, muxer_options=muxer_options, g="1")
    assert video.survey(path, quiet).problems == ()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    shots, warnings = gathering.gather(find_footage(path), SolvedFolder(tmp_path / "out"), None, quiet)
    assert 20 <= len(shots) <= 25
    assert re.fullmatch(rf"{name} is cut short: only (0\.9|1\.0) of its 2\.0 s could be read\.", *warnings)


def test_interlaced_frame_is_built_from_one_field(tmp_path):
    woven = np.array(PHOTO)
    woven[1::2] = np.roll(PHOTO, 12, axis=1)[1::2]
    path = write_video(tmp_path / "a.mts", [Image.fromarray(woven)] * 2, **{"x264-params": "tff=1"})
    errors = [np.abs(first_frame(path) - np.roll(PHOTO, shift, axis=1)).mean() for shift in (0, 12)]
    assert min(errors) < 0.6 * np.abs(woven - np.asarray(PHOTO, float)).mean()


def test_skipped_files_are_named_in_warnings(tmp_path):
    for name in ("images/a.jpg", "images/a.jpg.mask.png", "images/a.mov", "images/b.DNG", "c.exr", "extra/d.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    footage = find_footage(tmp_path)
    assert (footage.photos, footage.videos) == (["a.jpg"], [])
    assert footage.warnings == (
        "Skipped 1 file of Live Photo video: a.mov.",
        "Skipped 1 file outside images/: extra/d.jpg.",
        "Skipped 1 file of the unsupported type .dng: images/b.DNG.",
        "Skipped 1 file of the unsupported type .exr: c.exr.",
    )


def test_videos_and_every_kind_of_photo_become_upright_photos(tmp_path):
    source, exif = tmp_path / "source", Image.Exif()
    source.mkdir()
    for name in ("a.mp4", "b.mov"):
        write_video(source / name, [PHOTO] * 2)
    for name in ("c.png", "d.tif", "e.webp", "f.HEIC"):
        PHOTO.save(source / name, quality=95) if name != "d.tif" else PHOTO.save(source / name)
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 24
    PHOTO.rotate(90, expand=True).save(source / "g.jpg", quality=95, exif=exif)
    shots = {shot.name: shot for shot in gather(source, tmp_path / "out")}
    frames = [f"{name}/0000{n}.jpg" for name in ("a.mp4", "b.mov") for n in (0, 1)]
    assert sorted(shots) == [*frames, "c.png", "d.tif", "e.webp", "f.HEIC.jpg", "g.jpg"]
    for name in shots:
        assert np.abs(np.asarray(Image.open(tmp_path / "out/images" / name), float) - np.asarray(PHOTO)).mean() < 6
    assert (shots["g.jpg"].trust, shots["g.jpg"].intrinsics.fx) == (Trust.EXIF, pytest.approx(128))


def test_each_face_shows_what_its_camera_looks_at():
    camera = panorama.face_camera(512)
    rows, columns = np.indices((camera.height, camera.width)) + 0.5
    rays = np.dstack([(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, np.ones_like(rows)])
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    faces = dict(zip(panorama.FACES, panorama.cut(directions(512)), strict=True))
    for name, rotation in panorama.FACES.items():
        assert np.abs(faces[name] @ rotation.T - rays).max() < 1e-3
    assert faces["right"][64, 64, 0] > 0.99 and faces["down"][64, 64, 1] > 0.99


def test_a_360_video_is_cut_with_its_one_mask_but_a_wide_one_is_not(tmp_path):
    for name in ("source", "masks"):
        (tmp_path / name).mkdir()
    write_video(tmp_path / "source/360.mp4", [Image.fromarray((directions(256) * 120 + 128).astype(np.uint8))] * 2)
    write_video(tmp_path / "source/wide.mp4", [PHOTO.resize((256, 128))])
    Image.fromarray(directions(100)[..., 1] < 0.9).save(tmp_path / "masks/me.png")
    *views, wide = gather(tmp_path / "source", tmp_path / "out", tmp_path / "masks")
    assert (len(views), wide.name, wide.mask) == (12, "wide.mp4/00000.jpg", None)
    hidden = [view.name for view in views if not np.asarray(Image.open(view.mask)).all()]
    assert hidden == ["360.mp4/00000.jpg.down.jpg", "360.mp4/00001.jpg.down.jpg"]


def test_photos_in_no_order_are_paired_by_their_look():
    random = np.random.default_rng(0)
    places, order = random.integers(256, size=(30, 200, 128), dtype=np.uint8), random.permutation(60) // 2
    shots = [Shot(str(n), panorama.face_camera(4), "", Trust.GUESS) for n in range(60)]
    chosen = pairs.choose_pairs(shots, lambda index: places[order[index]])
    assert {tuple(np.flatnonzero(order == place)) for place in range(30)} <= set(chosen)
    assert len(chosen) <= 60 * (len(pairs.STRIDES) + pairs.LOOKALIKES)
