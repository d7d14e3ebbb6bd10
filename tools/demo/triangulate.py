"""Give the rendered demo capture real SfM points and tracks, some of which land on figures who pause.

usage: python tools/demo/triangulate.py OUT      (needs pycolmap)
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pycolmap


def main(capture, scratch):
    images, folder, database = capture / "images", capture / "sparse/0", scratch / "features.db"
    known = pycolmap.Reconstruction(folder)
    reader = pycolmap.ImageReaderOptions(camera_model="PINHOLE", camera_params=known.cameras[1].params_to_string())
    # One thread, so that the database numbers the photos in order, as the poses do.
    extraction = pycolmap.FeatureExtractionOptions(num_threads=1)
    pycolmap.extract_features(
        database, images, camera_mode=pycolmap.CameraMode.SINGLE, reader_options=reader, extraction_options=extraction
    )
    pycolmap.match_exhaustive(database)
    options = pycolmap.IncrementalPipelineOptions()
    options.triangulation.ignore_two_view_tracks = False
    solved = pycolmap.triangulate_points(known, database, images, scratch, options=options)

    # Keypoints that see no point would be most of the model's bytes.
    lean = pycolmap.Reconstruction()
    lean.add_camera_with_trivial_rig(solved.cameras[1])
    tracks = {point_id: pycolmap.Track() for point_id in solved.points3D}
    for image_id, image in sorted(solved.images.items()):
        seen = image.get_observation_points2D()
        for index, keypoint in enumerate(seen):
            tracks[keypoint.point3D_id].add_element(image_id, index)
        copy = pycolmap.Image(image.name, [keypoint.xy for keypoint in seen], camera_id=1, image_id=image_id)
        lean.add_image_with_trivial_frame(copy, image.cam_from_world())
    for point_id, point in solved.points3D.items():
        lean.add_point3D(point.xyz, tracks[point_id], point.color)
    shutil.rmtree(folder)
    folder.mkdir()
    lean.write_binary(folder)
    print(lean.summary())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]) / "capture", Path(temporary))
