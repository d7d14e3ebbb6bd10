"""report.html: one file with no links, so that it can be mailed."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image
from torch import Tensor

from dualsplat.maps import resize
from dualsplat_shared.files import write_text
from dualsplat_shared.run import Record

SIDE = 480  # pixels, of each picture
MAX_ROWS = 120  # photos; a larger capture is sampled evenly
TINT, TINT_OPACITY = (1.0, 0.1, 0.15), 0.6
BLIND = (0.15, 0.55, 1.0)
CURVE_WIDTH, CURVE_HEIGHT = 300, 80


@dataclass(frozen=True)
class Row:
    name: str
    pictures: dict[str, str]  # by caption: a JPEG in base 64


def shown(photos: int) -> range:
    return range(0, photos, -(-photos // MAX_ROWS))


def make_row(name: str, photo: Tensor, transient: Tensor, render: Tensor, blind: Tensor) -> Row:
    """`photo` and `render` are [3, H, W]. `transient` and `blind` are [H, W], at the photo's size."""
    render = resize(render, blind.shape).lerp(photo.new_tensor(BLIND)[:, None, None], blind.float())
    tinted = photo.lerp(photo.new_tensor(TINT)[:, None, None], TINT_OPACITY * transient)
    pictures = {"Photo": photo, "Mask": tinted, "Clean render": render}
    return Row(name, {caption: base64.b64encode(jpeg(picture)).decode() for caption, picture in pictures.items()})


def write_report(path: Path, title: str, record: Record, rows: list[Row]) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    curves = {f"Loss in {stage.replace('_', ' ')}": values for stage, values in record.losses.items()}
    curves["Masked share, photo by photo"] = list(record.masked.values())
    page = environment.get_template("report.html").render(
        title=title, record=record, rows=rows, curves=curves, polyline=_polyline
    )
    write_text(path, page)


def jpeg(image: Tensor) -> bytes:
    pixels, file = (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu().numpy(), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85)
    return file.getvalue()


def _polyline(values: list[float]) -> str:
    heights = CURVE_HEIGHT * (1 - np.array(values) / (max(values) or 1))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, CURVE_WIDTH, len(values)), heights, strict=True))
