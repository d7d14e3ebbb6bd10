"""Our files against PlayCanvas's splat-transform, both ways."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from dualsplat_shared.splats import FORMATS, read_splats, write_splats
from splat_checks import PRECISION, assert_close, sample

TOOL = shutil.which("splat-transform")
pytestmark = pytest.mark.skipif(not TOOL, reason="needs splat-transform: npm install -g @playcanvas/splat-transform")

# Two readers of one file differ by rounding, but for one convention.
ROUNDING = replace(PRECISION[".ply"], degrees=1e-3)
AGREEMENT = dict.fromkeys(FORMATS, ROUNDING) | {
    ".compressed.ply": replace(ROUNDING, constant=1e-5),
    ".splat": replace(ROUNDING, degrees=1),  # it takes 127.5 as a rotation's zero, where the format's author has 128
}
THEIR_SOG = replace(PRECISION[".sog"], position=0.0002, degrees=1.25, opacity=0.005, band=0.01)  # it rounds down


def convert(source, target, *options):
    subprocess.run([TOOL, "--quiet", "--gpu", "cpu", *options, source, target], check=True, timeout=120)
    return read_splats(target)


@pytest.mark.parametrize("extension", FORMATS)
@pytest.mark.parametrize(("count", "degree"), [(1, 0), (300, 1), (9000, 2), (700, 3)])
def test_it_reads_our_files_as_we_do(tmp_path, extension, count, degree):
    write_splats(sample(count, degree), path := tmp_path / f"ours{extension}")
    assert_close(convert(path, tmp_path / "theirs.ply"), read_splats(path), AGREEMENT[extension])


@pytest.mark.parametrize(
    ("name", "options", "precision"),
    [
        ("a.ply", [], PRECISION[".ply"]),
        ("a.ply", ["--ply-inria"], PRECISION[".ply"]),
        ("a.compressed.ply", [], PRECISION[".compressed.ply"]),
        ("a.spz", [], replace(PRECISION[".spz"], band=0.067)),
        ("a.spz", ["--spz-version", "3"], replace(PRECISION[".spz"], band=0.067)),
        ("a.sog", [], THEIR_SOG),
        ("a.sog", ["--sog-version", "2"], THEIR_SOG),
        ("meta.json", [], THEIR_SOG),
    ],
)
def test_we_read_what_it_writes(tmp_path, name, options, precision):
    splats = sample(512)  # a power of two, so that its SOG palette has an entry for each
    splats.logit_opacities.clip(-5, out=splats.logit_opacities)  # its SOG drops the colour of a clear splat
    write_splats(splats, tmp_path / "ours.ply")
    assert_close(convert(tmp_path / "ours.ply", tmp_path / name, *options), splats, precision)


@pytest.mark.parametrize(
    "name", ["biker.compressed.ply", "biker.spz", "minimal-v2.spz", "minimal-v3.spz", "playbot-sog/meta.json"]
)
def test_we_read_real_files_as_it_does(outside, tmp_path, name):
    path = outside / "formats/splats" / name
    ours, theirs = read_splats(path), convert(path, tmp_path / "theirs.ply")
    for field in "means", "log_scales", "quaternions", "opacities", "sh":
        assert abs(getattr(ours, field) - getattr(theirs, field)).max() < 1e-5, field
