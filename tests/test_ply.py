import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from dualsplat.engine.conformance import Scene
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.splats import read_ply, write_ply


@pytest.mark.parametrize("degree", range(4))
def test_round_trip(tmp_path, degree):
    splats = Scene(degree=degree).splats()
    write_ply(splats, tmp_path / "a.ply")
    for name, values in vars(read_ply(tmp_path / "a.ply")).items():
        assert np.array_equal(values, getattr(splats, name).astype(np.float32))


def test_bands_are_stored_colour_by_colour(tmp_path):
    splats = Scene().splats()
    write_ply(splats, tmp_path / "a.ply")
    assert PlyData.read(tmp_path / "a.ply")["vertex"]["f_rest_16"] == pytest.approx(splats.sh[:, 1, 2])


def test_a_nan_never_reaches_the_file(tmp_path):
    splats = Scene(count=10).splats()
    splats.means[0, 1], splats.sh[1, 2, 3], splats.logit_opacities[2], splats.quaternions[3] = np.nan, np.nan, np.inf, 0
    write_ply(splats, tmp_path / "a.ply")
    assert read_ply(tmp_path / "a.ply").means == pytest.approx(splats.means[4:])
    with pytest.raises(DualSplatError, match="no usable splat"):
        write_ply(splats[:4], tmp_path / "a.ply")
    assert len(read_ply(tmp_path / "a.ply")) == 6


@pytest.mark.parametrize("length", [0, 100, -10])
def test_a_cut_file_is_named(tmp_path, length):
    write_ply(Scene().splats(), path := tmp_path / "cut.ply")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(DualSplatError, match=r"cut\.ply"):
        read_ply(path)


def write_columns(path, columns, *others, **options):
    vertices = np.rec.fromarrays(list(columns.values()), names=list(columns))
    PlyData([PlyElement.describe(vertices, "vertex"), *others], **options).write(path)
    return path


@pytest.fixture
def columns(tmp_path):
    write_ply(Scene(count=10).splats(), tmp_path / "a.ply")
    vertices = PlyData.read(tmp_path / "a.ply", mmap=False)["vertex"].data
    return {name: vertices[name] for name in vertices.dtype.names}


@pytest.mark.parametrize("options", [{"byte_order": "<"}, {"byte_order": ">"}, {"text": True}])
@pytest.mark.parametrize("shuffled", [False, True])
def test_any_order_type_and_encoding(tmp_path, columns, options, shuffled):
    if shuffled:
        columns |= {"x": columns["x"].astype(float), "nx": np.zeros(10, "f4"), "red": np.zeros(10, "u1")}
    names = np.random.default_rng(0).permutation(list(columns)).tolist() if shuffled else reversed(columns)
    found = read_ply(write_columns(tmp_path / "b.ply", {name: columns[name] for name in names}, **options))
    for name, values in vars(read_ply(tmp_path / "a.ply")).items():
        assert np.array_equal(getattr(found, name), values)


def test_infinite_logits_are_read_as_opaque_and_clear(tmp_path, columns):
    columns["opacity"][:2] = np.inf, -np.inf
    found = read_ply(write_columns(tmp_path / "b.ply", columns))
    assert found.finite().all() and found.opacities[:2] == pytest.approx([1, 0], abs=1e-6)


def test_linear_opacity(tmp_path, columns):
    columns["opacity_linear"] = np.full_like(columns.pop("opacity"), 0.25)
    columns["opacity_linear"][0] = 1.5
    assert read_ply(write_columns(tmp_path / "b.ply", columns)).opacities[:2] == pytest.approx([1, 0.25])


@pytest.mark.parametrize(("faces", "message"), [(1, "is a mesh"), (0, "is a plain point cloud")])
def test_a_mesh_and_a_point_cloud_are_named(tmp_path, columns, faces, message):
    triangles = PlyElement.describe(np.zeros(faces, [("vertex_indices", "i4", 3)]), "face")
    with pytest.raises(DualSplatError, match=rf"b\.ply {message}"):
        read_ply(write_columns(tmp_path / "b.ply", {name: columns[name] for name in "xyz"}, triangles))


@pytest.mark.parametrize(("name", "message"), [("scale_2", "lacks scale_2"), ("f_rest_44", "44 f_rest")])
def test_a_missing_property_is_named(tmp_path, columns, name, message):
    del columns[name]
    with pytest.raises(DualSplatError, match=message):
        read_ply(write_columns(tmp_path / "b.ply", columns))
