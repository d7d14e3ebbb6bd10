import os
import subprocess
import sys

import numpy as np
import pytest

from dualsplat.cli import main
from dualsplat_shared.georeference import from_origin
from dualsplat_shared.splats import get_sidecar_path, read_georeference, read_splats, reduced, with_degree, write_splats
from splat_checks import PRECISION, assert_close, sample


@pytest.fixture
def source(tmp_path, monkeypatch):
    write_splats(sample(), tmp_path / "a.ply")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "a.ply"


def test_degree_and_count(source, capsys):
    assert main(["convert", "a.ply", "out/b.spz", "--degree", "1", "--count", "100"]) == 0
    assert_close(read_splats(source.parent / "out/b.spz"), with_degree(reduced(sample(), 100), 1), PRECISION[".spz"])
    assert "100 splats, SH degree 1" in capsys.readouterr().out


def test_what_is_lost_is_said(source, capsys):
    source.write_bytes(source.read_bytes()[:-4] + np.float32("nan").tobytes())
    assert main(["convert", "a.ply", "b.splat"]) == 0
    warnings = capsys.readouterr().err
    assert "1 of the 700 splats" in warnings and "no SH bands" in warnings


def test_a_file_is_replaced_only_when_asked(source, capsys):
    assert main(["convert", "a.ply", "a.ply", "--count", "5"]) == 2
    assert "--overwrite" in capsys.readouterr().err and len(read_splats(source)) == 700
    assert main(["convert", "a.ply", "a.ply", "--count", "5", "--overwrite"]) == 0
    assert len(read_splats(source)) == 5


def test_georeference_is_carried_and_its_sidecar_is_not_replaced_unasked(source):
    georeference = from_origin(np.array([5e5, 5.4e6, 300]))
    write_splats(sample(), source, georeference)
    sidecar_path = get_sidecar_path(source.with_name("b.splat"))
    sidecar_path.write_text("mine")
    assert (main(["convert", "a.ply", "b.splat"]), sidecar_path.read_text()) == (2, "mine")
    assert main(["convert", "a.ply", "b.splat", "--overwrite"]) == 0
    assert np.array_equal(read_georeference(source.with_name("b.splat")), georeference)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["no.ply", "b.sog"], "no.ply"), (["a.ply", "b.obj"], "b.obj"), (["a.ply", "b.sog", "--count", "-1"], "-1")],
)
def test_bad_input(source, capsys, arguments, message):
    assert main(["convert", *arguments]) == 2
    assert message in capsys.readouterr().err and list(source.parent.iterdir()) == [source]


def test_torch_is_not_imported(source):
    script = "import sys, dualsplat.cli as c; sys.exit(c.main(['convert', 'a.ply', 'b.sog']) or 'torch' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
