"""Writing what a run has made into its staging directory."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dualsplat import report
from dualsplat.maps import dilate
from dualsplat.method import Masks, review
from dualsplat.training import masking
from dualsplat.training.loop import Scene
from dualsplat.training.views import View, Views
from dualsplat_shared import pictures
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Camera, colmap
from dualsplat_shared.edits import checksum, compose_mask
from dualsplat_shared.files import replacing
from dualsplat_shared.run import Record, RunFolder
from dualsplat_shared.threads import on_threads

RENDER_SIDE = 960  # pixels, at most


def save_photos(folder: RunFolder, record: Record, views: Views, scene: Scene, masks: Masks) -> Iterator[None]:
    """Stage the cameras, each photo's files and the report, with their figures in `record`. Yields after each photo."""
    colmap.write_model(views.capture, folder.staging.cameras)
    spots, rows = review.blind_spots(scene, views, masks), []
    record.blind_spots = spots.round(4).ravel().tolist()

    def files() -> Iterator[Callable[[], tuple[str, float, int]]]:
        for index, camera in enumerate(views.capture.cameras):
            record.doubt[camera.name] = round(review.doubt(scene, views, masks, index), 5)
            render = scene.engine.render(scene.state, camera.within(min(record.side, RENDER_SIDE))).colour.cpu()
            if index in report.shown(len(views)):
                view = views.get(index, min(record.side, report.SIDE))
                transient, blind = masking.transient(view, masks), _dotted(view, spots)
                rows.append(report.make_row(camera.name, view.colour, transient, render.to(views.device), blind))
            yield partial(_write_photo, folder, camera, masks(index).cpu(), views.masks.get(camera.name), render)

    for name, masked, crc in on_threads(files()):
        record.masked[name], record.checksums[name] = round(masked, 5), crc
        yield None
    report.write_report(folder.staging.report, folder.root.resolve().name, record, rows)


def _write_photo(
    folder: RunFolder, camera: Camera, found: Tensor, own: Path | None, render: Tensor
) -> tuple[str, float, int]:
    """Returns the photo's name, its masked share, and the checksum of its mask."""
    name = camera.name
    staging = folder.staging
    transient = compose_mask(found.numpy(), camera, own, folder.marks(name))
    pictures.write_mask(staging.found(name), found.numpy())
    pictures.write_mask(staging.mask(name), transient)
    with replacing(staging.render(name)) as file:
        file.write(report.jpeg(render))
    return name, float(np.count_nonzero(transient) / transient.size), checksum(staging.mask(name))


def _dotted(view: View, spots: Floats) -> Tensor:
    _, rows, columns, _ = view.camera.in_frame(spots)
    dots = torch.zeros(view.size, dtype=torch.bool)
    dots[rows, columns] = True
    return dilate(dots, 1).to(view.photo.device)
