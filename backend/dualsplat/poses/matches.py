"""Which matches to believe. This keeps passers-by from bending the cameras, by geometry alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pycolmap

from dualsplat.poses.features import STATIONARY
from dualsplat_shared.arrays import Floats, Integers

Pair = tuple[int, int]  # image ids

CELLS = 12  # along a photo's longer side
LEAST_SPREAD = 1 / 3  # of the cells that the photo's most widely matched pair covers
FEWEST_MATCHES = 15  # in a pair, as COLMAP asks
FITS = 1.0  # pixels from the epipolar line
OFF_PLANE = 4.0  # pixels from where a pair's homography puts a feature


class Matches:
    """The database's matches, each pair's as [N, 2] indices into the two photos' keypoints."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with pycolmap.Database.open(path) as database:
            images = database.read_all_images()
            cameras = {image.image_id: database.read_camera(image.camera_id) for image in images}
            self.sides = {image: max(camera.width, camera.height) for image, camera in cameras.items()}
            self.keypoints = {image: database.read_keypoints(image)[:, :2].copy() for image in cameras}
            every = zip(*database.read_all_matches(), strict=True)
            self.raw = {pycolmap.pair_id_to_image_pair(pair): found for pair, found in every}
            checked = zip(*database.read_two_view_geometries(), strict=True)
            self.verified = {pycolmap.pair_id_to_image_pair(n): g for n, g in checked if len(g.inlier_matches)}

    def _pixels(self, pair: Pair, matches: Integers) -> list[Floats]:
        return [self.keypoints[image][matches[:, side]].astype(np.float64) for side, image in enumerate(pair)]

    def drop_narrow_pairs(self) -> None:
        """Forget the pairs that agree only within a small part of both photos.

        A person who is seen again in another place matches as well as the scene does, and would pull the two
        cameras together. The scene matches all over the view.
        """
        spreads: dict[Pair, dict[int, int]] = {}
        widest = dict.fromkeys(self.sides, 0)
        for pair, geometry in self.verified.items():
            for image, pixels in zip(pair, self._pixels(pair, geometry.inlier_matches), strict=True):
                spread = len(np.unique((pixels * CELLS // self.sides[image]) @ (1, CELLS)))
                spreads.setdefault(pair, {})[image], widest[image] = spread, max(widest[image], spread)
        with pycolmap.Database.open(self.path) as database:
            for pair, both in spreads.items():
                if all(spread < LEAST_SPREAD * widest[image] for image, spread in both.items()):
                    database.delete_two_view_geometry(*pair)
                    del self.verified[pair]

    def deepest_pairs(self) -> list[Pair]:
        """First those with the most matches that no one plane explains. A plane allows two poses, and one is false."""

        def off_plane(pair: Pair) -> int:
            geometry = self.verified[pair]
            if geometry.H is None:
                return 0
            one, other = self._pixels(pair, geometry.inlier_matches)
            x, y, z = geometry.H @ _rays(one).T
            return int((np.hypot(x - z * other[:, 0], y - z * other[:, 1]) > OFF_PLANE * np.abs(z)).sum())

        return sorted(self.verified, key=off_plane, reverse=True)

    def agreement(self, model: pycolmap.Reconstruction) -> float:
        """The share of a pair's verified matches that fit the model's cameras, averaged over all the pairs."""
        inliers = {pair: geometry.inlier_matches for pair, geometry in self.verified.items()}
        shares = [np.mean(errors < FITS) for _, errors in self._errors(model, inliers)]
        return float(np.sum(shares)) / len(inliers)

    def keep_those_that_fit(self, model: pycolmap.Reconstruction, slack: float) -> None:
        """Verify every pair anew against the model's cameras, to within `slack` of the photo's longer side.

        Two photos alone may side with a person who fills them. The whole model sides with the scene.
        """
        with pycolmap.Database.open(self.path) as database, pycolmap.DatabaseTransaction(database):
            database.clear_two_view_geometries()
            for pair, errors in self._errors(model, self.raw):
                moved = np.linalg.norm(np.subtract(*self._pixels(pair, self.raw[pair])), axis=1) > STATIONARY
                kept = self.raw[pair][moved & (errors < max(FITS, slack * self.sides[pair[0]]))]
                if len(kept) >= FEWEST_MATCHES:
                    kind = pycolmap.TwoViewGeometryConfiguration.CALIBRATED
                    database.write_two_view_geometry(*pair, pycolmap.TwoViewGeometry(config=kind, inlier_matches=kept))

    def _errors(
        self, model: pycolmap.Reconstruction, matches: Mapping[Pair, Integers]
    ) -> Iterator[tuple[Pair, Floats]]:
        """Sampson's distance in pixels, for the pairs that the model places."""
        placed = set(model.reg_image_ids())
        for pair, found in matches.items():
            if len(found) and placed.issuperset(pair):
                first, second = map(model.image, pair)
                lenses = [model.camera(image.camera_id) for image in (first, second)]
                x, y = (
                    _rays(np.asarray(lens.cam_from_img(pixels)))
                    for lens, pixels in zip(lenses, self._pixels(pair, found), strict=True)
                )
                motion = second.cam_from_world() * first.cam_from_world().inverse()
                essential = pycolmap.essential_matrix_from_pose(motion)
                lines = np.hstack([x @ essential.T, y @ essential])
                steepness = np.linalg.norm(lines[:, [0, 1, 3, 4]], axis=1) + 1e-12
                yield pair, np.abs((lines[:, :3] * y).sum(1)) / steepness * lenses[0].mean_focal_length()


def _rays(points: Floats) -> Floats:
    return np.column_stack([points, np.ones(len(points))])
