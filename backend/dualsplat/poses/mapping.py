"""From matched features to cameras and points."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pycolmap

from dualsplat.poses.features import Workspace, copy_name
from dualsplat.poses.matches import FEWEST_MATCHES, Matches, Pair
from dualsplat.poses.shots import Report, Shot, Trust, part
from dualsplat_shared.arrays import Floats
from dualsplat_shared.capture import Capture, colmap

FEWEST_VIEWS = 3  # of a point that may steer the cameras: a walker's features can pass for a point in two
OUTLIER_PIXELS = 0.5  # beyond this error, a feature's pull on the cameras fades
WORST_PIXELS = 2.0  # beyond this, it is dropped
LEAST_DEGREES = 0.5  # between two rays to a point; at COLMAP's 1.5, a view of distant things has no points to go by
SEED_DEGREES = 1.5  # the same where the cameras are known, and the points only start the splats
FIRST_DEGREES = 2.0  # the same for the first pair's median point; COLMAP's 16 is more than a walk often has
GOOD_AGREEMENT = 0.85  # a model that fits this share of the matches needs no rival,
SAME_AGREEMENT = 0.01  # nor does one that a second start came this close to
SLACKS = (0.03, 0.01, 0.003)  # of a photo's longer side: how far from the cameras a match may be, round by round


def _options() -> pycolmap.IncrementalPipelineOptions:
    """COLMAP's defaults adjust far more often than the cameras need, given the rounds that end `solve`."""
    options = pycolmap.IncrementalPipelineOptions(
        random_seed=0,
        extract_colors=False,
        min_model_size=FEWEST_VIEWS,
        ba_refine_sensor_from_rig=False,
        ba_global_frames_ratio=1.4,
        ba_global_points_ratio=1.4,
        ba_global_max_num_iterations=30,
        ba_global_max_refinements=2,
        ba_local_max_num_iterations=12,
        ba_local_max_refinements=1,
        structure_less_registration_fallback=False,
    )
    options.mapper.filter_min_tri_angle = options.triangulation.min_angle = LEAST_DEGREES
    return options


def solve(shots: list[Shot], work: Workspace, report: Report) -> pycolmap.Reconstruction | None:
    """The shots that hang together, with their points."""
    matches = Matches(work.database)
    matches.drop_narrow_pairs()
    if not matches.verified:
        return None
    with pycolmap.Database.open(work.database) as database:
        known = {camera.camera_id for camera in database.read_all_cameras() if camera.model_name == "PINHOLE"}
    if any(shot.trust is Trust.GUESS for shot in shots):
        pycolmap.calibrate_view_graph(work.database)  # from a wrong focal length, the first photos get a warped scene
    model = _best_model(matches, work, known, len({shot.exposure for shot in shots}), part(report, 0, 0.75))
    if model is None:
        return None
    for done, slack in enumerate(SLACKS, 1):
        matches.keep_those_that_fit(model, slack)
        model = pycolmap.triangulate_points(model, work.database, work.images, work.root, options=_options())
        _settle(model, known)
        report(0.75 + 0.25 * done / len(SLACKS))
    for frame_id in list(model.reg_frame_ids()):  # a camera that the rest of the model does not bear out
        if sum(model.image(view.id).num_points3D for view in model.frame(frame_id).image_ids) < FEWEST_MATCHES:
            pycolmap.ObservationManager(model).deregister_frame(frame_id)
    return model


def _best_model(
    matches: Matches, work: Workspace, known_cameras: set[int], frames: int, report: Report
) -> pycolmap.Reconstruction | None:
    """A false first pair places every photo, on a warped path. So a model in doubt gets rivals from other starts."""
    deepest, best, best_agreement = matches.deepest_pairs(), None, 0.0
    elsewhere = [pair for pair in deepest if abs(pair[0] - deepest[0][0]) > len(matches.sides) / 4]
    starts: list[Pair | None] = [deepest[0], *elsewhere[:1], None]
    for attempt, start in enumerate(starts):
        model = _grow(start, work, known_cameras, frames, part(report, 1 - 0.5**attempt, 1 - 0.5 ** (attempt + 1)))
        if model is None:
            continue
        agreement = matches.agreement(model)
        confirmed = abs(agreement - best_agreement) < SAME_AGREEMENT and model.num_reg_frames() > frames / 2
        if agreement > best_agreement:
            best, best_agreement = model, agreement
        if confirmed or agreement > GOOD_AGREEMENT:
            break
    return best


def _grow(
    start: Pair | None, work: Workspace, known_cameras: set[int], frames: int, report: Report
) -> pycolmap.Reconstruction | None:
    """Place one photo after another. With no `start`, COLMAP tries each group of photos, and the largest is taken."""
    options, placed = _options(), count(2)
    options.constant_cameras = known_cameras
    if start:
        options.init_image_id1, options.init_image_id2 = start
        options.mapper.init_min_tri_angle, options.mapper.init_max_forward_motion = FIRST_DEGREES, 1.0
    models = pycolmap.incremental_mapping(
        work.database, work.images, work.root, options, next_image_callback=lambda: report(next(placed) / frames)
    )
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


def _settle(model: pycolmap.Reconstruction, known_cameras: set[int]) -> None:
    """Adjust once more, deaf to features that nearly fit, as those on a slow or resting person do."""
    options = pycolmap.BundleAdjustmentOptions(
        refine_sensor_from_rig=False, min_track_length=FEWEST_VIEWS, print_summary=False
    )
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = OUTLIER_PIXELS
    options.ceres.solver_options.max_num_iterations, options.ceres.solver_options.function_tolerance = 50, 1e-5
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    for camera_id in known_cameras:
        config.set_constant_cam_intrinsics(camera_id)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    pycolmap.ObservationManager(model).filter_all_points3D(WORST_PIXELS, LEAST_DEGREES)


def with_seeds(model: pycolmap.Reconstruction, work: Workspace) -> pycolmap.Reconstruction:
    """Coloured, and with the points that only two photos track. Between far photos, near things have no others."""
    options = _options()
    options.extract_colors, options.triangulation.ignore_two_view_tracks = True, False
    options.triangulation.min_angle = SEED_DEGREES
    return pycolmap.triangulate_points(model, work.database, work.images, work.root, False, options)


def posed(poses: list[Floats], work: Workspace) -> pycolmap.Reconstruction:
    """A model with no points, of shots whose camera_from_world [4, 4] is known."""
    model = pycolmap.Reconstruction()
    with pycolmap.Database.open(work.database) as database:
        for camera in database.read_all_cameras():
            model.add_camera_with_trivial_rig(camera)
        for index, pose in enumerate(poses):
            image = pycolmap.Image(
                copy_name(index), camera_id=database.read_image(index + 1).camera_id, image_id=index + 1
            )
            model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.array(pose[:3], np.float64)))
    return model


def to_capture(model: pycolmap.Reconstruction, shots: list[Shot], photos: Path, work: Workspace) -> Capture:
    """With the shots' own names and sizes."""
    model.write_binary(work.root)
    cameras, points, colours = colmap.read_model(work.root)
    by_copy, named = {copy_name(index): shot for index, shot in enumerate(shots)}, []
    for camera in cameras:
        name, inner = by_copy[camera.name].name, by_copy[camera.name].intrinsics
        named.append(replace(camera, name=name, intrinsics=camera.intrinsics.resized(inner.width, inner.height)))
    return Capture(named, photos, points, colours)
