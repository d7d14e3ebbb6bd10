"""COLMAP's database for a list of shots: cameras, rigs, SIFT features and their matches.

COLMAP sees only small numbered copies, so no name, format, rotation or lens of the artist's can trouble it.
A shot's number is its index plus one, and is its image id too.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image

from dualsplat.poses.pairs import choose_pairs
from dualsplat.poses.panorama import FACES
from dualsplat.poses.shots import THREADS, Report, Shot, Trust, each, part
from dualsplat_shared import photos
from dualsplat_shared.capture import Intrinsics, warp

SIDE = 1600  # pixels: the most that features are found at
DOUBLED_BELOW = 1000  # pixels: smaller photos have too few features unless SIFT enlarges them first
FEATURES = 3072  # in one photo
STATIONARY = 0.5  # pixels: a feature that moves less between two photos travels with the camera
PAIRS_AT_ONCE = 100 * THREADS
PHOTOS_AT_ONCE = 4 * THREADS


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "features.db"

    @property
    def images(self) -> Path:
        return self.root / "images"

    @property
    def masks(self) -> Path:
        return self.root / "masks"


def copy_name(index: int) -> str:
    return f"{index + 1:06}.jpg"


def match_shots(shots: list[Shot], folder: Path, work: Workspace, report: Report) -> None:
    """Fill the database. `folder` holds the shots' photos. A known lens is undone in the copies."""
    work.images.mkdir()
    work.masks.mkdir()
    each(lambda index: _copy(shots[index], folder, work, copy_name(index)), range(len(shots)), part(report, 0, 0.05))
    with pycolmap.Database.open(work.database) as database:
        _register(shots, database)
    _extract(shots, work, part(report, 0.05, 0.55))
    with pycolmap.Database.open(work.database) as database:
        pairs = choose_pairs(shots, lambda index: database.read_descriptors(index + 1).data.reshape(-1, 128))
    _match(pairs, work, part(report, 0.55, 1))


def _copy(shot: Shot, folder: Path, work: Workspace, name: str) -> None:
    camera = shot.intrinsics.within(SIDE)
    photo, allowed = warp.undistort(photos.read_photo(folder / shot.name, camera), camera), warp.covered(camera)
    if shot.mask:
        allowed = allowed & (warp.undistort(photos.read_mask(shot.mask, camera).astype(np.float32), camera) == 0)
    Image.fromarray(photo).save(work.images / name, quality=97)
    Image.fromarray(allowed.astype(np.uint8) * 255).save(work.masks / f"{name}.png", compress_level=1)


def _camera(shot: Shot, inner: Intrinsics) -> pycolmap.Camera:
    if shot.trust is Trust.EXACT:
        model, parameters = "PINHOLE", [inner.fx, inner.fy, inner.cx, inner.cy]
    else:
        model, parameters = "SIMPLE_RADIAL", [inner.fx, inner.cx, inner.cy, 0]
    prior = shot.trust is not Trust.GUESS
    return pycolmap.Camera(
        model=model, width=inner.width, height=inner.height, params=parameters, has_prior_focal_length=prior
    )


def _register(shots: list[Shot], database: pycolmap.Database) -> None:
    """One rig for each device: a single camera, or the six views of a 360 camera."""
    rigs: dict[str, tuple[int, list[int]]] = {}
    frames: dict[str, pycolmap.Frame] = {}
    for index, shot in enumerate(shots):
        if (key := f"{shot.device} {bool(shot.panorama)} {shot.intrinsics}") not in rigs:
            rigs[key] = _add_rig(shot, database)
        rig_id, camera_ids = rigs[key]
        image = pycolmap.Image(name=copy_name(index), camera_id=camera_ids[shot.face], image_id=index + 1)
        database.write_image(image, use_image_id=True)
        frames.setdefault(shot.exposure, pycolmap.Frame(rig_id=rig_id)).add_data_id(image.data_id)
    for frame in frames.values():
        database.write_frame(frame)


def _add_rig(shot: Shot, database: pycolmap.Database) -> tuple[int, list[int]]:
    rig, camera_ids = pycolmap.Rig(), list[int]()
    for rotation in FACES.values() if shot.panorama else [np.eye(3)]:
        camera_ids.append(database.write_camera(_camera(shot, shot.intrinsics.within(SIDE))))
        sensor = pycolmap.sensor_t(pycolmap.SensorType.CAMERA, camera_ids[-1])
        if len(camera_ids) == 1:
            rig.add_ref_sensor(sensor)
        else:
            rig.add_sensor(sensor, pycolmap.Rigid3d(np.column_stack([rotation, np.zeros(3)])))
    return database.write_rig(rig), camera_ids


def _extract(shots: list[Shot], work: Workspace, report: Report) -> None:
    reader, options = pycolmap.ImageReaderOptions(mask_path=work.masks), pycolmap.FeatureExtractionOptions()
    options.num_threads, options.sift.max_num_features = THREADS, FEATURES
    side = np.median([max(shot.intrinsics.width, shot.intrinsics.height) for shot in shots])
    options.sift.first_octave = -1 if side < DOUBLED_BELOW else 0
    names = [copy_name(index) for index in range(len(shots))]
    for start in range(0, len(names), PHOTOS_AT_ONCE):
        batch = names[start : start + PHOTOS_AT_ONCE]
        pycolmap.extract_features(work.database, work.images, batch, reader_options=reader, extraction_options=options)
        report((start + len(batch)) / len(names))


def _match(pairs: list[tuple[int, int]], work: Workspace, report: Report) -> None:
    listing = work.root / "pairs.txt"
    pairing = pycolmap.ImportedPairingOptions(match_list_path=listing)
    checks = pycolmap.TwoViewGeometryOptions(filter_stationary_matches=True, stationary_matches_max_error=STATIONARY)
    checks.ransac.random_seed = 0
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        batch = pairs[start : start + PAIRS_AT_ONCE]
        listing.write_text("".join(f"{copy_name(one)} {copy_name(other)}\n" for one, other in batch))
        pycolmap.match_image_pairs(work.database, pairing_options=pairing, verification_options=checks)
        report((start + len(batch)) / len(pairs))
