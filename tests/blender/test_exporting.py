"""Exports replace only their own files, and carry their axes and origin."""

import json
import shutil
from dataclasses import replace

import bpy
import numpy as np
import pytest
from PIL import Image

from conftest import DEMO, capture, exported, imported, ops, part, random_splats, wait_for_clean
from dualsplat_shared import georeference
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.splats import read_georeference, read_splats, write_splats

ORIGIN = np.array([500_000.0, 5_400_000, 300])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_refused(directory, message, operator, /, **options):
    """Assert that `operator` fails with `message` and changes no file below `directory`."""
    expected = read_files(directory)
    with pytest.raises(RuntimeError, match=message):
        operator(**options)
    assert read_files(directory) == expected


def apply_matrix(matrix, points):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def test_exports_into_unposed_png_photos_are_refused(tmp_path):
    source = tmp_path / "walk"
    source.mkdir()
    for path in sorted((DEMO / "capture/images").iterdir())[:6]:
        Image.open(path).save(source / f"{path.stem}.png")
    (tmp_path / "link").symlink_to(source)
    ops.import_capture(filepath=str(source))
    wait_for_clean()
    for directory in (source, source / "out", tmp_path / "link", part("scene.places").run_of(capture()).edits):
        options = {"directory": str(directory), "overwrite": True}
        assert_refused(tmp_path, "as its own files", ops.export_masks, style="nerfstudio", **options)
    assert_refused(tmp_path, "as its own poses", ops.export_cameras, directory=str(source / "sparse/0"))
    ops.export_masks(directory=str(source / "masks"), style="nerfstudio")
    assert len(list((source / "masks").iterdir())) == len(capture().photos)


@pytest.mark.parametrize(
    ("operator", "name"),
    [("export_masks", "0007.jpg.png"), ("export_cameras", "images.txt"), ("export_splat", "a.ply")],
)
def test_foreign_file_is_replaced_only_on_request(opened, tmp_path, operator, name):
    path = tmp_path / "out" / name
    path.parent.mkdir()
    options = {"filepath": str(path.with_suffix(""))} if operator == "export_splat" else {"directory": str(path.parent)}
    export = getattr(ops, operator)
    path.write_text("the user's")
    assert_refused(path.parent, name, export, **options)
    export(overwrite=True, **options)
    assert path.read_bytes() != b"the user's"
    assert export(**options) == {"FINISHED"}
    path.write_text("changed in another program")
    assert_refused(path.parent, name, export, **options)


def test_exported_masks_include_painting_on_the_run_masks(opened, tmp_path):
    path = part("scene.places").run_of(opened).mask("0003.jpg")
    mask = Image.open(path)
    mask.paste(0, (0, 0, 50, 50))
    mask.save(path)
    ops.export_masks(directory=str(tmp_path / "out"), style="colmap")
    assert not np.asarray(Image.open(tmp_path / "out/0003.jpg.png"))[:48, :48].any()


def test_run_files_and_imported_splats_are_not_replaced(opened, tmp_path):
    run = part("scene.places").run_of(opened)
    assert_refused(run.root, "never replaced", ops.export_splat, filepath=str(run.splat), overwrite=True)
    assert_refused(run.root, "as its own files", ops.export_masks, directory=str(run.root / "found"), overwrite=True)
    path = tmp_path / "out/a.ply"
    ops.export_splat(filepath=str(path))
    ops.import_splat(filepath=str(path))
    assert_refused(path.parent, "Overwrite", ops.export_splat, filepath=str(path))


@pytest.mark.parametrize(("name", "file_up"), [("a.spz", (0, 1, 0)), ("a.ply", (0, -1, 0))])
def test_default_axes_follow_format(tmp_path, name, file_up):
    splats = random_splats(1)
    splats.means[0] = (0, 0, 1)
    imported(tmp_path, splats)
    assert exported(tmp_path, name).means[0] == pytest.approx(file_up, abs=1e-3)
    ops.import_splat(filepath=str(tmp_path / name))
    assert exported(tmp_path, axes="z_up").means[0] == pytest.approx((0, 0, 1), abs=1e-3)


def test_exports_of_georeferenced_capture_map_back_to_its_coordinates(project, tmp_path):
    source = read_capture(project / "courtyard")
    shutil.rmtree(project / "courtyard/sparse")
    shifted = replace(source, cameras=source.cameras[:6]).with_origin(-ORIGIN)
    colmap.write_model(replace(shifted, origin=np.zeros(3)), project / "courtyard/sparse/0", tracks=True)
    ops.import_capture(filepath=str(project / "courtyard"))
    wait_for_clean()
    run = part("scene.places").run_of(capture())
    expected = read_splats(run.splat).means + run.read().origin
    capture().root.rotation_euler.z += 1
    capture().root.scale *= 2

    for name, axes in (("a.ply", "capture"), ("a.splat", "y_up")):
        means = exported(tmp_path, name, axes=axes).means
        assert np.abs(apply_matrix(read_georeference(tmp_path / name), means) - expected).max() < 1e-3
    assert b"comment georeference axes" not in (tmp_path / "a.ply").read_bytes()
    ops.export_cameras(directory=str(tmp_path / "model"), axes="y_up")
    map_from_model = georeference.read_sidecar(tmp_path / "model/origin.json")
    assert np.abs(apply_matrix(map_from_model, colmap.read_model(tmp_path / "model")[1]) - shifted.points).max() < 1e-3


def test_imported_georeference_survives_transform_and_export(tmp_path):
    write_splats(splats := random_splats(), tmp_path / "in.ply", georeference.from_origin(ORIGIN))
    ops.import_splat(filepath=str(tmp_path / "in.ply"))
    bpy.context.active_object.location.x = 4
    bpy.ops.object.transform_apply()
    means = exported(tmp_path, "out.splat").means
    fields = json.loads((tmp_path / "out.splat.origin.json").read_text())
    assert np.abs(means + fields["origin"] - splats.means - ORIGIN).max() < 1e-3
