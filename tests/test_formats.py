import gzip
import json
import struct
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from dualsplat.engine.conformance import Scene
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.georeference import from_origin
from dualsplat_shared.splats import (
    FORMATS,
    format_of,
    merged,
    read_georeference,
    read_splats,
    transformed,
    with_degree,
    write_splats,
)
from dualsplat_shared.splats.palettes import codebook, palette
from splat_checks import PRECISION, assert_close, facing, psnr, render, sample

every_format = pytest.mark.parametrize("extension", FORMATS)


def through(splats, path):
    write_splats(splats, path)
    return read_splats(path)


def rewrite_sog(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(meta := json.loads(files["meta.json"]))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (files | {"meta.json": json.dumps(meta)}).items():
            archive.writestr(name, data)


def gzipped_spz(count, body, version=3, degree=0, flags=0):
    return gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", version, count, degree, 12, flags, 0) + body)


@every_format
@pytest.mark.parametrize(("count", "degree"), [(1, 3), (256, 1), (257, 2), (700, 3), (9000, 0)])
def test_round_trip(tmp_path, extension, count, degree):
    splats = sample(count, degree)
    found = through(splats, tmp_path / f"a{extension}")
    assert_close(found, with_degree(splats, min(degree, FORMATS[extension].max_degree)), PRECISION[extension])
    assert all(values.dtype == np.float32 and values.flags.c_contiguous for values in vars(found).values())


@every_format
def test_the_layout_in_memory_does_not_matter(tmp_path, extension):
    splats = sample(300)
    other = replace(splats, **{name: np.asfortranarray(values, float) for name, values in vars(splats).items()})
    expected = through(splats, tmp_path / f"a{extension}")
    assert_close(through(other, tmp_path / f"b{extension}"), expected, PRECISION[".ply"])


@every_format
def test_meaningful_infinities_stay_and_broken_splats_go(tmp_path, extension):
    splats = sample(20, degree=0)
    splats.logit_opacities[:2], splats.log_scales[2, 1] = (np.inf, -np.inf), -np.inf
    splats.means[-1, 0], splats.quaternions[-2], splats.log_scales[-3, 0] = np.nan, 0, np.inf
    found = through(splats, tmp_path / f"a{extension}")
    opaque, clear, flat = (np.linalg.norm(found.means - mean, axis=1).argmin() for mean in splats.means[:3])
    assert len(found) == 17
    assert found.opacities[[opaque, clear]] == pytest.approx([1, 0], abs=1e-6)
    assert found.sh[clear] == pytest.approx(splats.sh[1], abs=0.02)
    assert found.log_scales[flat, 1] <= -10


@every_format
def test_extreme_values_saturate_and_do_not_wrap(tmp_path, extension):
    splats = sample(1)
    splats.sh[0, 0], splats.sh[0, 1], splats.quaternions[0] = 1e30, -1e30, (0, 1e-30, 0, 0)
    found = through(splats, tmp_path / f"a{extension}")
    assert (found.sh[0, 0] > 0.9).all() and (found.sh[0, 1] < -0.9).all()
    assert found.quaternions[0] / np.abs(found.quaternions).max() == pytest.approx([0, 1, 0, 0], abs=0.01)


@every_format
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, extension):
    write_splats(sample(10), path := tmp_path / f"a{extension}")
    old = path.read_bytes()

    def refuse(*_):
        raise OSError(28, "No space left on device")

    with pytest.raises(DualSplatError, match="no usable splat"):
        write_splats(sample(10)[:0], path)
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(DualSplatError, match=r"a\..* cannot be written: No space left on device"):
        write_splats(sample(20), path)
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]


def test_names(tmp_path):
    assert [format_of(Path(name)).label for name in ("a.b.PLY", "a.Compressed.ply")] == ["PLY", "Compressed PLY"]
    with pytest.raises(DualSplatError, match=r"a\.obj.*\.spz"):
        write_splats(sample(1), tmp_path / "a.obj")
    write_splats(sample(), tmp_path / "a.compressed.ply")
    renamed = (tmp_path / "a.compressed.ply").rename(tmp_path / "a.ply")
    assert_close(read_splats(renamed), sample(), PRECISION[".compressed.ply"])


@every_format
def test_a_missing_cut_or_foreign_file_is_named(tmp_path, extension):
    path = tmp_path / f"bad{extension}"
    with pytest.raises(DualSplatError, match=r"bad\..* cannot be read"):
        read_splats(path)
    write_splats(sample(), path)
    whole = path.read_bytes()
    for data in whole[:10], whole[:100], whole[: len(whole) // 2 | 1], whole[:-1], np.random.default_rng(0).bytes(6400):
        path.write_bytes(data)
        with pytest.raises(DualSplatError, match=r"bad\..* is cut short"):
            read_splats(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extension", [*FORMATS, ".gzip.spz"])
def test_damage_gives_splats_or_a_message(tmp_path, extension):
    random, path, refused = np.random.default_rng(0), tmp_path / f"a{extension}", 0
    write_splats(sample(12, degree=1), path)
    whole = gzipped_spz(12, random.bytes(12 * 20)) if extension == ".gzip.spz" else path.read_bytes()
    for _ in range(300):
        data = bytearray(whole)
        for at in random.integers(len(data), size=random.integers(1, 4)):
            at = random.choice([at, at % 64, -1 - at % 400 % len(data)])  # headers lie at either end
            data[at] = random.choice([0, 255, ord("9"), random.integers(256)])
        path.write_bytes(data[: None if random.random() < 0.9 else random.integers(len(data))])
        try:
            assert read_splats(path).finite().all()
        except DualSplatError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [None, -1, 2.5, 2.0, 10**30, "../a", [], {}, [[1, 2]], [None] * 3, [1e300] * 3])
def test_any_odd_value_in_a_sog_gives_splats_or_a_message(tmp_path, value):
    write_splats(sample(12, degree=2), tmp_path / "a.sog")
    zipfile.ZipFile(tmp_path / "a.sog").extractall(tmp_path)
    text = (tmp_path / "meta.json").read_text()
    places = [(None, key) for key in json.loads(text)]
    places += [(part, key) for part, inner in json.loads(text).items() if isinstance(inner, dict) for key in inner]
    for part, key in places:
        meta = json.loads(text)
        (meta[part] if part else meta)[key] = value
        (tmp_path / "meta.json").write_text(json.dumps(meta))
        try:
            assert read_splats(tmp_path).finite().all()
        except DualSplatError as error:
            assert "meta.json" in str(error)


@pytest.mark.parametrize("name", ["a.ply", "a.compressed.ply", "text.ply", "a.spz", "gzip.spz", "a.sog"])
def test_a_header_that_claims_too_much_is_refused_without_allocating(tmp_path, name):
    path, claim = tmp_path / name, 2_000_000_000
    write_splats(sample(10), path)
    data = path.read_bytes()
    if name == "a.sog":
        rewrite_sog(path, lambda meta: meta.update(count=claim))
    elif name == "a.spz":
        path.write_bytes(data[:8] + struct.pack("<I", claim) + data[12:40] + struct.pack("<Q", claim * 9) + data[48:])
    elif name == "gzip.spz":
        path.write_bytes(gzipped_spz(claim, bytes(200)))
    else:
        data = data.replace(b"binary_little_endian", b"ascii") if name == "text.ply" else data
        path.write_bytes(data.replace(b"vertex 10", b"vertex %d" % claim))
    tracemalloc.start()
    with pytest.raises(DualSplatError, match="claims 2,000,000,000"):
        read_splats(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_other_versions_and_degrees_are_named(tmp_path):
    for data, message in (gzipped_spz(1, bytes(99), 1), "version 1"), (gzipped_spz(1, bytes(99), 3, 4), "SH degree 4"):
        (tmp_path / "a.spz").write_bytes(data)
        with pytest.raises(DualSplatError, match=message):
            read_splats(tmp_path / "a.spz")
    write_splats(sample(5), tmp_path / "a.sog")
    rewrite_sog(tmp_path / "a.sog", lambda meta: meta.pop("version"))
    with pytest.raises(DualSplatError, match="SOG version 1"):
        read_splats(tmp_path / "a.sog")


def test_a_compressed_ply_without_colour_bounds(tmp_path):
    splats = sample(200, degree=0)
    splats.sh[:2] = [[[-(np.pi**0.5)]], [[np.pi**0.5]]]  # black and white, so the bounds are 0 and 1
    write_splats(splats, tmp_path / "a.compressed.ply")
    ply = PlyData.read(tmp_path / "a.compressed.ply")
    chunks = ply["chunk"].data[list(ply["chunk"].data.dtype.names[:12])]
    PlyData([PlyElement.describe(chunks.astype(chunks.dtype.descr[:12]), "chunk"), ply["vertex"]]).write(
        tmp_path / "b.ply"
    )
    assert_close(read_splats(tmp_path / "b.ply"), splats, replace(PRECISION[".compressed.ply"], constant=0.007))


@pytest.mark.parametrize(("scale", "offset"), [(0.02, 0), (1000, 0), (1, 5000), (1, 8189)])
def test_spz_fits_its_grid_to_the_scene(tmp_path, scale, offset):
    matrix = np.diag([scale, scale, scale, 1.0])
    matrix[0, 3] = offset
    splats = transformed(sample(), matrix)
    assert through(splats, tmp_path / "a.spz").means == pytest.approx(splats.means, abs=0.001 * scale)


@pytest.mark.parametrize(
    ("scale", "offset", "why"), [(1, 1e6, "from the origin"), (1e-4, 0, "smaller"), (1e5, 0, "larger")]
)
def test_spz_refuses_a_scene_that_it_would_ruin(tmp_path, scale, offset, why):
    splats = transformed(sample(), np.diag([scale, scale, scale, 1.0]))
    splats.means[0, 0] = offset
    with pytest.raises(DualSplatError, match=why):
        write_splats(splats, tmp_path / "a.spz")


def test_a_large_sog_shares_bands_through_its_palette(tmp_path):
    splats, random = sample(12000), np.random.default_rng(1)
    splats.sh[:, :, 1:] = splats.sh[random.integers(100, size=12000), :, 1:] + random.normal(0, 0.002, (12000, 3, 15))
    splats = merged([with_degree(splats[:3000], 0), splats[3000:]])
    found = through(splats, tmp_path / "a.sog")
    assert_close(found, splats, replace(PRECISION[".sog"], band=0.03))


def test_a_palette_comes_near_full_k_means():
    from scipy.cluster.vq import kmeans2

    vectors = np.random.default_rng(0).normal(0, 0.7 ** np.arange(9), (8000, 9)).astype(np.float32)
    entries, labels = palette(vectors, np.ones(8000, np.float32), 256)
    centres, nearest = kmeans2(vectors, 256, minit="points", seed=0)
    assert len(entries) <= 256
    assert (entries[labels] - vectors).std() < 1.12 * (centres[nearest] - vectors).std()


def test_an_outlier_does_not_coarsen_a_codebook():
    values = np.append(np.random.default_rng(0).normal(size=50_000), [1e9, -1e9])
    codes, indices = codebook(values)
    assert (codes[indices] - values).std() < 0.02


def test_real_files_of_one_scene_agree(outside):
    folder, camera = outside / "formats/splats", Scene(width=200, height=200).camera()
    first, second = read_splats(folder / "biker.compressed.ply"), read_splats(folder / "biker.spz")
    second = transformed(second, np.diag([1, -1, -1, 1]))  # this one is stored with y up
    assert len(first) == len(second) == 152_746
    assert psnr(*(render(splats, facing(camera, first)) for splats in (first, second))) > 40
    expected = read_splats(folder / "minimal.splat")
    for name in "minimal-v2.spz", "minimal-v3.spz", "minimal-v4.spz":
        found = read_splats(folder / name)
        assert np.array_equal(abs(found.means), abs(expected.means))  # their frames differ too
        assert found.log_scales == pytest.approx(expected.log_scales, abs=0.032)
        assert found.opacities == pytest.approx(expected.opacities)


@every_format
@pytest.mark.parametrize("name", ["biker.compressed.ply", "inria.ply", "playbot-sog"])
def test_real_scenes_keep_their_looks_and_their_estimated_size(outside, tmp_path, name, extension):
    splats, kind = read_splats(outside / "formats/splats" / name), FORMATS[extension]
    camera = facing(Scene(width=200, height=200).camera(), splats)
    found = through(splats, path := tmp_path / f"a{extension}")
    score = psnr(render(found, camera), render(with_degree(splats, found.degree), camera))
    assert score > 36
    assert kind.estimated_bytes(len(splats), splats.degree) == pytest.approx(path.stat().st_size, rel=0.25)


@every_format
def test_georeference_round_trip(tmp_path, extension):
    path, splats = tmp_path / f"a{extension}", sample(10, 0)
    shifted = from_origin([500_000.125, 5_400_000.001, 300])
    rotated = shifted @ np.diag([2.0, -2, -2, 1])
    for georeference in (rotated, shifted, None):
        write_splats(splats, path, georeference)
        assert np.array_equal(read_georeference(path), georeference)
        assert len(read_splats(path)) == 10
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("code", "expected"), [(0, (1, 2, 3)), (4, (1, 2, 3)), (6, (1, -2, -3)), (7, (-1, 2, -3))])
def test_spz_coordinate_system_extension_is_applied(tmp_path, code, expected):
    """The codes are unspecified, RUB, RDF and LUF."""
    position = b"".join((4096 * value).to_bytes(3, "little") for value in (1, 2, 3))
    attributes = position + bytes([200, 128, 128, 128, 100, 100, 100]) + struct.pack("<I", 3 << 30)
    extensions = struct.pack("<II2s", 0x12340001, 2, b"..") + struct.pack("<III", 0xADBE0003, 4, code)
    (tmp_path / "a.spz").write_bytes(gzipped_spz(1, attributes + extensions, flags=2))
    assert read_splats(tmp_path / "a.spz").means[0] == pytest.approx(expected)


@pytest.mark.parametrize("text", ["", "[]", '{"origin": [1, 2]}', '{"origin": [1, 2, null]}'])
def test_damaged_georeference_is_reported(tmp_path, text):
    (tmp_path / "a.spz.origin.json").write_text(text)
    with pytest.raises(DualSplatError, match=r"a\.spz\.origin\.json"):
        read_georeference(tmp_path / "a.spz")
