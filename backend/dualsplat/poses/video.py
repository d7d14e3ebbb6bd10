"""Sharp, well-spread frames from a video, upright and in sRGB."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Colorspace, Interpolation
from PIL import Image

from dualsplat.poses import hdr, panorama
from dualsplat.poses.shots import Report
from dualsplat_shared import color
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture.limits import MAX_PIXELS
from dualsplat_shared.errors import DualSplatError

MAX_MINUTES = 120
SURVEY_WIDTH = 480  # pixels: enough to see blur
COARSER = 8  # change is measured on blocks of this many pixels, so that noise and shake count for little
CUT = 4  # no frame counts as more than this many usual changes
STILL = 0.05  # of the mean change: what a frame counts as when nothing moves
SMOOTH = Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND
UNSPECIFIED = 2  # the ITU-T H.273 code of a missing color tag
HD_WIDTH, MAX_SD_HEIGHT = 1280, 576  # pixels, of a landscape frame
MAX_MISSING_SECONDS = 0.5  # a stream that ends earlier than its header says by more than this is truncated


@dataclass(frozen=True, eq=False)
class Survey:
    sharpness: Floats  # [frames]
    change: Floats  # [frames]: from the frame before
    seconds: float
    spherical: bool
    problems: tuple[str, ...] = ()  # what was not read, each as the predicate of a sentence about the file


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # With the protocol spelt out, FFmpeg takes no part of the name for one.
        with av.open(f"file:{path}", "r") as container:
            if not container.streams.video or container.streams.video[0].cctx is None:
                raise DualSplatError(f"{path} has no picture that FFmpeg can decode. Export it as H.264 or HEVC.")
            stream = container.streams.video[0]
            stream.cctx.thread_type = "AUTO"
            if (container.duration or 0) / av.time_base > MAX_MINUTES * 60:
                raise DualSplatError(f"{path} is longer than {MAX_MINUTES} minutes. Trim it to the part that you need.")
            if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
                raise DualSplatError(f"{path} claims frames of more than {MAX_PIXELS:,} pixels.")
            yield container, stream
    except av.FFmpegError as error:
        raise DualSplatError(f"{path} cannot be read as a video ({error.strerror}). Copy or export it again.") from None


def _frames(
    container: InputContainer, stream: av.VideoStream, report: Report, damaged_packets: list[int]
) -> Iterator[av.VideoFrame]:
    """Yield the frames that can be decoded, and append the byte offsets of the other packets to `damaged_packets`."""
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            frames = []
            damaged_packets.append(packet.pos or 0)
        yield from frames
        if packet.pos and container.size:
            report(packet.pos / container.size)


def describe(path: Path) -> str:
    with _opened(path) as (container, stream):
        codec, seconds = stream.cctx, (container.duration or 0) / av.time_base
        return f"{codec.width}x{codec.height} {codec.name}, {seconds:.1f} s"


def survey(path: Path, report: Report) -> Survey:
    sharpness, change, times, wraps, before = [], [], [], [], None
    damaged_packets: list[int] = []
    with _opened(path) as (container, stream):
        for frame in _frames(container, stream, report, damaged_packets):
            if before is None:
                width = min(SURVEY_WIDTH, frame.width)
                height = max(COARSER, round(width * frame.height / frame.width))
            small = Image.fromarray(frame.to_ndarray(width=width, height=height, format="gray", interpolation="AREA"))
            grey, coarse = np.asarray(small, np.float32), np.asarray(small.reduce(COARSER), np.float32)
            # A shake blurs along one axis only, so the blurrier axis counts.
            sharpness.append(min(np.square(np.diff(grey, 2, axis)).mean() for axis in (0, 1)))
            change.append(0.0 if before is None else np.abs(coarse - before).mean())
            wraps.append(panorama.is_spherical(frame.width, frame.height, grey))
            times.append(frame.time or 0.0)
            before = coarse
        if not times:
            raise DualSplatError(f"{path} cannot be read as a video (it has no frames). Copy or export it again.")
        seconds = max(times) - min(times)
        problems = tuple(_list_problems(container, stream, times, len(damaged_packets)))
    return Survey(np.array(sharpness), np.array(change), seconds, bool(np.mean(wraps) > 0.5), problems)


def _list_problems(
    container: InputContainer, stream: av.VideoStream, times: list[float], damaged_count: int
) -> Iterator[str]:
    """Yield what was not read of `stream`, whose decoded frames have the timestamps `times`, in seconds."""
    if stream.duration and stream.time_base:
        expected_seconds = float(stream.duration * stream.time_base)
    elif match := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):  # Matroska
        expected_seconds = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3]) - min(times)
    else:
        expected_seconds = 0.0
    actual_seconds = max(times) - min(times) + float(np.diff(times).max(initial=0))
    if len(times) > 1 and actual_seconds < expected_seconds - MAX_MISSING_SECONDS:
        yield f"is cut short: only {actual_seconds:.1f} of its {expected_seconds:.1f} s could be read"
    elif damaged_count:
        yield f"is damaged: {damaged_count} of its frames could not be decoded and were skipped"
    size = stream.cctx.width, stream.cctx.height
    # A smaller stream is a thumbnail or a preview.
    stream_count = sum(bool(s.cctx and (s.cctx.width, s.cctx.height) == size) for s in container.streams.video)
    if stream_count > 1:
        yield f"has {stream_count} video streams, and only the first was used"


def choose(frames: Survey, count: int) -> list[int]:
    """Cut the video into stretches over which the picture changes equally, and take the sharpest frame of each."""
    usual = frames.change.mean() or 1.0
    steps = frames.change.clip(STILL * usual, CUT * usual)
    along = (steps.cumsum() - steps / 2) / steps.sum() * count
    stretch, within = np.divmod(along, 1)
    # Of frames that are about as sharp, the middle one keeps its distance from the neighbours.
    merit = frames.sharpness * (1 - np.square(within - 0.5))
    members = np.split(np.arange(len(along)), np.flatnonzero(np.diff(stretch)) + 1)
    return [int(indices[merit[indices].argmax()]) for indices in members]


def extract(path: Path, numbers: list[int], report: Report) -> Iterator[tuple[int, Image.Image]]:
    requested = set(numbers)
    with _opened(path) as (container, stream):
        for number, frame in enumerate(_frames(container, stream, report, [])):
            if number in requested:
                yield number, _convert_frame(frame, round(frame.width * (stream.sample_aspect_ratio or 1)))


def _convert_frame(frame: av.VideoFrame, width: int) -> Image.Image:
    """Return `frame` upright, `width` pixels wide and in sRGB. SDR video keeps its transfer curve, as in a player."""
    quarter_turns = round(frame.rotation / 90)
    if frame.colorspace == UNSPECIFIED:  # FFmpeg would assume BT.601 at any size
        is_hd = max(frame.width, frame.height) >= HD_WIDTH or min(frame.width, frame.height) > MAX_SD_HEIGHT
        if frame.color_primaries == color.BT2020:
            frame.colorspace = Colorspace.BT2020
        elif is_hd or frame.color_primaries == color.BT709:
            frame.colorspace = Colorspace.ITU709
    if frame.interlaced_frame:
        frame = _deinterlace(frame)
    if frame.color_trc in (hdr.PQ, hdr.HLG):
        signal = frame.to_ndarray(width=width, format="rgb48le", interpolation=SMOOTH).astype(np.float32) / 0xFFFF
        image = Image.fromarray(hdr.to_srgb(signal, frame.color_trc, frame.color_primaries))
    else:
        image = Image.fromarray(frame.to_ndarray(width=width, format="rgb24", interpolation=SMOOTH))
        # swscale's own conversion of primaries also remaps the colors that sRGB can hold.
        image = color.convert_to_srgb(image, color.build_profile(frame.color_primaries))
    return image.rotate(90 * quarter_turns, expand=True)


def _deinterlace(frame: av.VideoFrame) -> av.VideoFrame:
    """Return `frame` interpolated from its first field. The other field was exposed from another camera position."""
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1",
        colorspace=str(int(frame.colorspace)),
        range=str(int(frame.color_range)),
    )
    graph.link_nodes(source, graph.add("estdif", "mode=frame"), graph.add("buffersink")).configure()
    graph.push(frame)
    graph.push(None)
    return graph.pull()
