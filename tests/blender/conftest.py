"""These tests run in Blender's own Python, on the installed zip. tests/test_blender.py starts them."""

import importlib
import os
import shutil
import time
from pathlib import Path

import bpy
import numpy as np
import pytest

ZIP, BACKEND, DEMO, RUN = (Path(os.environ[f"DUALSPLAT_{name}"]) for name in ("ZIP", "BACKEND", "DEMO", "RUN"))
MODULE = "bl_ext.user_default.dualsplat"

bpy.context.preferences.system.use_online_access = True
bpy.ops.extensions.package_install_files(filepath=str(ZIP), repo="user_default", enable_on_install=True)
ops = bpy.ops.dualsplat


def part(name):
    return importlib.import_module(f"{MODULE}.{name}")


def pytest_unconfigure():
    bpy.ops.preferences.addon_disable(module=MODULE)  # Blender 4.5 would hang at exit


@pytest.fixture(autouse=True)
def empty_file():
    bpy.ops.wm.read_homefile(use_empty=True)
    chosen = part("preferences").current()
    chosen.where, chosen.existing, chosen.engine = "EXISTING", str(BACKEND), "cpu"


@pytest.fixture
def project(tmp_path):
    """A folder with a copy of the demo capture."""
    shutil.copytree(DEMO / "capture", tmp_path / "project/courtyard")
    return tmp_path / "project"


@pytest.fixture
def opened(tmp_path):
    """The capture of a run that the command line made."""
    shutil.copytree(RUN, tmp_path / "run")
    ops.import_capture(filepath=str(tmp_path / "run/run.json"))
    return capture()


def capture():
    return part("scene.captures").active(bpy.context).dualsplat


def pump(until=None, seconds=300):
    """Stand in for the timer, which never fires without a window. Returns the errors that the panel would show."""
    activities, deadline = part("backend.activities"), time.monotonic() + seconds
    while not until() if until else activities.running:
        assert time.monotonic() < deadline
        assert activities.running, activities.errors
        time.sleep(part("handlers").tick())
    return list(activities.errors.values())


def wait_for_clean():
    """Wait for the solve of the active capture, if it has one, and clean it with the smallest useful settings."""
    assert pump() == []
    props = capture()
    props.preset, props.side, props.steps, props.splats, props.plain = "draft", 64, 40, 3000, True
    ops.clean()
    assert pump() == []


def imported(folder, splats):
    from dualsplat_shared.splats import write_ply

    write_ply(splats, folder / "in.ply")
    ops.import_splat(filepath=str(folder / "in.ply"), axes="z_up")
    return bpy.context.active_object


def exported(folder, name="out.ply", **options):
    from dualsplat_shared.splats import read_splats

    ops.export_splat(filepath=str(folder / name), **options)
    return read_splats(folder / name)


def covariances(splats):
    from dualsplat_shared.rotations import to_matrices

    axes = np.moveaxis(to_matrices(splats.quaternions), 2, 0) * np.exp(splats.log_scales)[:, None]
    return axes @ axes.transpose(0, 2, 1)


def assert_same(found, expected, tolerance=1e-3):
    assert len(found) == len(expected)
    assert np.allclose(found.means, expected.means, atol=tolerance)
    assert np.allclose(found.opacities, expected.opacities, atol=tolerance)
    assert np.allclose(found.sh, expected.sh, atol=tolerance)
    ours, theirs = covariances(found), covariances(expected)
    assert (np.abs(ours - theirs).max((1, 2)) <= tolerance * np.abs(theirs).max((1, 2))).all()


def select(*holders):
    for holder in bpy.context.scene.objects:
        holder.select_set(holder in holders)
    bpy.context.view_layer.objects.active = holders[0]


def random_splats(count=500):
    from dualsplat_shared.splats import Splats

    normal = np.random.default_rng(0).normal
    return Splats(
        normal(0, 1, (count, 3)),
        normal(-3, 0.5, (count, 3)),
        normal(0, 1, (count, 4)),
        normal(1, 1, count),
        normal(0, 0.3, (count, 3, 16)),
    )


def delete_points(obj, is_selected):
    select(obj)
    part("scene.clouds").write(obj.data, ".selection", "BOOLEAN", is_selected)
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.pointcloud.delete()
    bpy.ops.object.mode_set(mode="OBJECT")
