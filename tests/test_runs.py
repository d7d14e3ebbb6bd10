"""Whole runs, through the command line and through Python."""

import filecmp
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

import dualsplat
from conftest import CPU, PLAIN, QUICK, fetched, write_capture
from dualsplat import DEMO
from dualsplat.cli import main
from dualsplat.engine import State
from dualsplat.engine.cpu import CpuEngine
from dualsplat.evaluation import evaluate
from dualsplat.method.paper import recipe
from dualsplat.method.paper.instances import Proposals
from dualsplat.models import weights
from dualsplat_shared import marks, pictures
from dualsplat_shared.capture import read_capture
from dualsplat_shared.events import Progress, Stage
from dualsplat_shared.run import FORMAT, RunFolder
from dualsplat_shared.splats import read_ply


def stacked(folder):
    return np.array([pictures.read_mask(path) for path in sorted(folder.glob("*.png"))])


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture
def copy(cleaned, tmp_path):
    return RunFolder(shutil.copytree(cleaned, tmp_path / "run"))


def test_the_demo_comes_out_clean(cleaned):
    found, truth = stacked(cleaned / "masks"), stacked(DEMO / "answers/truth")
    assert found[truth].mean() > 0.95
    assert iou(found, truth) > 0.75
    assert found[stacked(DEMO / "answers/shadows")].mean() > 0.65
    assert evaluate(cleaned, DEMO / "answers/heldout", side=288).psnr > 28


def test_no_light_comes_through_the_place(cleaned, demo):
    engine, state = CpuEngine(), State.from_splats(read_ply(cleaned / "splat.ply"), CPU)
    white, black = (engine.render(state, demo.cameras[0].within(96), grey).colour for grey in (1.0, 0.0))
    assert (white - black).mean() < 0.015


def test_the_run_folder(cleaned, demo):
    record = json.loads((cleaned / "run.json").read_text())
    assert (record["format"], record["finished"], record["engine"]) == (2, True, "cpu")
    assert record["models"]["segmenter"] == "facebook/sam2.1-hiera-tiny"
    assert {"look_1", "masks_1", "stage_two"} < set(record["seconds"])
    assert (cleaned / "cameras/images.txt").read_text().count(".jpg") == 40
    report = (cleaned / "report.html").read_text()
    assert (report.count("data:image/jpeg"), "<polyline" in report, "://" in report) == (120, True, False)


def test_eval_agrees_with_the_judge(cleaned, outside, capsys):
    judged = subprocess.check_output([sys.executable, outside / "yardstick/judge.py", cleaned, DEMO / "answers"])
    assert main(["eval", str(cleaned), str(DEMO / "answers/heldout"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["psnr"] == pytest.approx(json.loads(judged)["psnr"], abs=0.02)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (
            lambda folder: (folder / "images/0002.jpg").write_bytes((folder / "images/0002.jpg").read_bytes()[:9000]),
            "0002.jpg",
        ),
        (lambda folder: (folder / "sparse/0/images.txt").write_text("1 0.5 0.5"), "images.txt"),
        (lambda folder: shutil.rmtree(folder) or folder.mkdir(), "capture"),
    ],
)
def test_bad_input_exits_2_before_any_model_is_fetched(small, tmp_path, damage, named, monkeypatch, capsys):
    monkeypatch.delattr(weights, "fetch")
    damage(small)
    assert main(["clean", str(small), "-o", str(tmp_path / "run")]) == 2
    assert named in capsys.readouterr().err.splitlines()[-1]


def test_nothing_is_replaced_unasked(small, tmp_path, capsys):
    command = ["clean", str(small), "--plain", *QUICK, "-o"]
    assert main([*command, str(small)]) == 2
    assert main([*command, str(tmp_path / "run")]) == 0
    assert main([*command, str(tmp_path / "run")]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "run"), "--overwrite", "--leave-out", "0001.jpg"]) == 0
    assert len(list((tmp_path / "run/masks").iterdir())) == 3


def test_a_run_from_a_newer_version_is_refused(copy):
    copy.write(replace(copy.read(), format=FORMAT + 1))
    with pytest.raises(dualsplat.DualSplatError, match="newer"):
        dualsplat.update(copy.root)


def test_masked_pixels_never_reach_the_splat(small, tmp_path):
    settings, results = replace(PLAIN, masks=str(tmp_path / "own")), []
    pictures.write_mask(tmp_path / "own/0000.png", np.indices((384, 576))[1] < 288)
    photo = np.array(Image.open(small / "images/0000.jpg"))
    for name, colour in (("a", (255, 0, 0)), ("b", (0, 0, 255))):
        photo[:, :200] = colour  # beyond the reach of the filter that shrinks it
        Image.fromarray(photo).save(small / "images/0000.jpg", "PNG")
        results.append(dualsplat.clean(small, tmp_path / name, settings))
    assert filecmp.cmp(tmp_path / "a/splat.ply", tmp_path / "b/splat.ply", shallow=False)
    assert results[0].masked == pytest.approx(0.5 / 4)
    assert "1 of 4" in RunFolder(tmp_path / "a").read().warnings[0]


def test_masks_that_cover_everything_are_refused(small, tmp_path):
    pictures.write_mask(tmp_path / "all.png", np.ones((384, 576), bool))
    with pytest.raises(dualsplat.DualSplatError, match="black is what is left out"):
        dualsplat.clean(small, tmp_path / "run", replace(PLAIN, masks=str(tmp_path / "all.png")))


def test_a_georeferenced_capture_trains_as_well(demo, tmp_path):
    scores = []
    for name, origin in (("near", np.zeros(3)), ("far", np.array([-4e6, 5e5, -300]))):
        capture = write_capture(demo.with_origin(origin), tmp_path / name)
        heldout = write_capture(
            read_capture(DEMO / "answers/heldout").with_origin(origin), tmp_path / f"{name}-heldout"
        )
        dualsplat.clean(capture, tmp_path / f"{name}-run", replace(PLAIN, steps=100))
        scores.append(evaluate(tmp_path / f"{name}-run", heldout, 64).psnr)
    assert scores[1] == pytest.approx(scores[0], abs=0.2)


def test_names_stay_text_in_the_report(small, tmp_path):
    (small / "images/0001.jpg").rename(small / "images/a&amp;{{1}}.jpg")
    model = small / "sparse/0/images.txt"
    model.write_text(model.read_text().replace("0001.jpg", "a&amp;{{1}}.jpg"))
    dualsplat.clean(small, tmp_path / "run", PLAIN)
    assert "a&amp;amp;{{1}}.jpg" in (tmp_path / "run/report.html").read_text()


def test_only_what_depends_on_a_change_is_redone(small, tmp_path):
    settings, run = replace(PLAIN, plain=False, overwrite=True), tmp_path / "run"

    def stages(settings):
        events = []
        dualsplat.clean(small, run, settings, events.append)
        assert any(isinstance(event, Progress) and event.seconds_left for event in events)
        return {event.name for event in events if isinstance(event, Stage)}

    assert "look_1" in stages(settings)
    assert "look_1" not in stages(replace(settings, depth=False))
    before = {path: path.stat().st_mtime_ns for path in run.glob("work/features-*/*.npy")}
    (small / "images/0002.jpg").touch()
    assert "look_1" not in stages(settings)
    Image.open(small / "images/0002.jpg").rotate(1).save(small / "images/0002.jpg")
    assert "look_1" in stages(settings)
    after = {path: path.stat().st_mtime_ns for path in run.glob("work/features-*/*.npy")}
    assert (len(after), len(after.items() & before.items())) == (4, 3)
    stages(replace(settings, plain=True))
    assert {path.parent.name.split("-")[0] for path in run.glob("work/*/*.npy")} == {"features", "embedding"}


def test_one_click_removes_a_thing_everywhere_and_another_brings_it_back(copy):
    truth = stacked(DEMO / "answers/cone")
    rows, columns = np.nonzero(truth[0])

    def click(keep):
        """How well the marks fit the cone."""
        dualsplat.click(copy.root, "0000.jpg", columns.mean() / 576, rows.mean() / 384, keep)
        said = np.array([pictures.read_marks(copy.marks(f"{n:04}.jpg"), (384, 576)) for n in range(40)])
        return iou(said == (marks.KEEP if keep else marks.REMOVE), truth)

    def orange():
        render = np.array(Image.open(copy.render("0000.jpg")), int)
        red, _, blue = render[pictures.resized(truth[0], render.shape[:2])].T
        return (red - blue > 100).mean()

    assert orange() > 0.7
    assert click(keep=False) > 0.7
    assert main(["update", str(copy.root)]) == 0
    assert orange() < 0.05
    assert click(keep=True) > 0.7
    dualsplat.update(copy.root)
    assert orange() > 0.6


def test_a_click_on_a_passer_by_leaves_the_wall_behind_alone(copy):
    for photo in dualsplat.click(copy.root, "0000.jpg", 0.16, 0.5):
        marked = pictures.read_marks(copy.marks(photo), (384, 576)) == marks.REMOVE
        assert pictures.read_mask(DEMO / f"answers/truth/{photo}.png")[marked].mean() > 0.85


def test_painting_on_a_mask_file_becomes_an_edit_that_outlasts_a_new_clean(small, tmp_path):
    run, painted = RunFolder(tmp_path / "run"), np.indices((384, 576))[0] < 100
    dualsplat.clean(small, run.root, PLAIN)
    pictures.write_mask(run.mask("0001.jpg"), painted)
    dualsplat.update(run.root)
    assert [path.name for path in run.edits.glob("*.png")] == ["0001.jpg.png"]
    dualsplat.clean(small, run.root, replace(PLAIN, overwrite=True))
    assert np.array_equal(pictures.read_mask(run.mask("0001.jpg")), painted)
    assert not pictures.read_mask(run.found("0001.jpg")).any()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with no FiT3D, and with Depth Anything's architecture under random weights."""
    folder = tmp_path_factory.mktemp("models")
    for model in (weights.sam2("tiny"), weights.DINOV2):
        (folder / model.name).symlink_to(fetched(model))
    DepthAnythingForDepthEstimation(DepthAnythingConfig()).save_pretrained(folder / weights.DEPTH_ANYTHING.name)
    return folder


@pytest.mark.parametrize(
    ("switches", "stages"),
    [
        ("--plain", {"training"}),
        (
            "--no-delayed-densification --no-mask-mlp --no-depth",
            {"instances", "stage_one", "pseudo_masks", "stage_two"},
        ),
        ("--no-pseudo-masks --no-depth", {"stage_two", "masks"}),
        ("--no-robust-loss --no-depth", {"instances", "stage_one", "pseudo_masks", "stage_two", "masks"}),
        ("--snap-masks", {"instances", "stage_one", "pseudo_masks", "depth", "stage_two", "masks"}),
    ],
)
def test_the_papers_ablations_run(small, tmp_path, models, switches, stages, monkeypatch):
    make, few = recipe.Recipe.make, Proposals(points_a_side=4, side=256)
    monkeypatch.setattr(recipe.Recipe, "make", lambda *given: replace(make(*given), proposals=few))
    flags = ["--preset=paper", "--steps=15", "--side=96", "--segmenter=tiny", "--engine=cpu", f"--models={models}"]
    assert main(["clean", str(small), "-o", str(tmp_path / "run"), *flags, *switches.split()]) == 0
    record = RunFolder(tmp_path / "run").read()
    assert set(record.seconds) - {"photos", "engine", "refitting", "saving"} == stages
    assert any("DINOv2 stands in" in warning for warning in record.warnings) == ("pseudo_masks" in stages)


def test_help_needs_no_torch():
    script = "import sys, dualsplat.cli as cli; cli._parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
