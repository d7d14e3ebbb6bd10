"""How clean the results are.

python benchmarks/quality.py presets DATA [NAME ...]      held-out PSNR and mask scores
python benchmarks/quality.py tables DATA [NAME ...]       the paper's Tables 4 and 5, on a shortened schedule
python benchmarks/quality.py datasets SCENE ...           NeRF On-the-go or RobustNeRF scenes, by the paper's protocol

DATA holds captures/NAME, and answers/NAME with `heldout` (a capture) and `truth` (masks, black on transients).
The name `demo` is the capture that ships with DualSplat. NAME+exposure shifts each photo by up to half a stop,
NAME+clouds paints other clouds into each photo's sky, and NAME+grey takes away the colours.
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import dualsplat
from dualsplat import DEMO, Settings
from dualsplat.evaluation import evaluate, pairs
from dualsplat.maps import blur, resize
from dualsplat.method.paper.instances import Proposals
from dualsplat.method.paper.recipe import Recipe
from dualsplat.training.sky import Sky
from dualsplat.training.views import Views
from dualsplat_shared import pictures
from dualsplat_shared.capture import colmap, read_capture
from dualsplat_shared.fitting import fitted

NO_MLP = {"mask_mlp": False, "depth": False}
TABLE_4 = {
    "base (3DGS)": {"plain": True},
    "base+PM": NO_MLP | {"delayed_densification": False},
    "DD": NO_MLP | {"pseudo_masks": False},
    "DD+PM": NO_MLP,
    "DD+MLP w/o robust loss": {"robust_loss": False, "depth": False},
    "DD+MLP w/o pseudo-masks": {"pseudo_masks": False, "depth": False},
    "DD+MLP": {"depth": False},
    "DD+MLP + depth": {},
    "Ours* (Table 6)": {"snap_masks": True},
}
# The paper's take minutes a photo on a CPU. The tiny model is seldom sure, so less is asked of its outlines.
FEW_PROPOSALS = Proposals(points_a_side=12, crop_layers=0, quality=0.6, stability=0.6, side=512)
FEW_PATCHES = 24  # a side, for the MLP. The paper's 36 take most of a step


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def locate(data, name):
    return (
        (DEMO / "capture", DEMO / "answers") if name == "demo" else (data / "captures" / name, data / "answers" / name)
    )


def mask_scores(run, truth):
    """Precision, recall and IoU over all pixels."""
    counts = np.zeros(3)
    for path in truth.rglob("*.png"):
        wanted = pictures.read_mask(path)
        found = pictures.resized(pictures.read_mask(run / "masks" / path.relative_to(truth)), wanted.shape)
        counts += (found & wanted).sum(), found.sum(), wanted.sum()
    both, found, wanted = counts.tolist()
    return (both / max(found, 1), both / wanted, both / (found + wanted - both)) if wanted else ("",) * 3


def copied(capture, folder, change=None):
    """The capture in another folder, with its photos linked or else changed."""
    colmap.write_model(capture, folder / "sparse/0", tracks=True)
    for camera in capture.cameras:
        (path := folder / "images" / camera.name).parent.mkdir(parents=True, exist_ok=True)
        if change:
            change(Image.open(capture.photos / camera.name)).save(path, quality=97)
        else:
            path.symlink_to(capture.photos / camera.name)
    return folder


def with_random_exposure(source, folder):
    random = np.random.default_rng(0)

    def expose(photo):
        gain = 2 ** (random.uniform(-0.5, 0.5) / 2.2)  # stops of light, on sRGB values
        return photo.point(lambda value: round(value * gain))

    return copied(read_capture(source), folder, expose)


def with_clouds(source, folder):
    capture, random = read_capture(source), np.random.default_rng(0)
    sky, numbers = Sky(Views(fitted(capture), torch.device("cpu"))), count()

    def cloud(photo):
        noise = Image.fromarray(random.random((5, 8), np.float32)).resize(photo.size, Image.Resampling.BICUBIC)
        where = sky.masks.get(next(numbers), torch.zeros(1, 1))
        cover = (3 * np.array(noise) - 1.5).clip(0, 1) * resize(blur(where.float(), 1), photo.size[::-1]).numpy() ** 2
        return Image.composite(Image.new("RGB", photo.size, (240,) * 3), photo, Image.fromarray(np.uint8(255 * cover)))

    return copied(capture, folder, cloud)


def presets(options, scratch):
    row("Capture", "PSNR", "Masked", "Precision", "Recall", "IoU", "Shadows masked", "Seconds")
    for name in options.names or ["demo", *sorted(path.name for path in (options.data / "captures").iterdir())]:
        (source, answers), run = locate(options.data, name.partition("+")[0]), scratch / name
        if name.endswith("+exposure"):
            source = with_random_exposure(source, scratch / f"{name}-capture")
        if name.endswith("+clouds"):
            source = with_clouds(source, scratch / f"{name}-capture")
        if name.endswith("+grey"):
            source = copied(read_capture(source), scratch / f"{name}-capture", lambda photo: photo.convert("L"))
        settings = Settings(preset=options.preset, side=options.side, plain=options.plain, overwrite=True)
        result = dualsplat.clean(source, run, settings)
        psnr = (
            evaluate(run, answers / "heldout", options.side).psnr
            if (answers / "heldout").is_dir() and "+grey" not in name
            else ""
        )
        masks, shadows = mask_scores(run, answers / "truth"), mask_scores(run, answers / "shadows")[1]
        row(name, psnr, result.masked, *masks, shadows, round(result.seconds))


def stratified(run, twin, truth, side):
    """Table 5: PSNR against the same photos without transients, where those were and where they were not."""
    errors = [[], []]
    for view, render in pairs(run, twin, side):
        if (path := truth / f"{view.camera.name}.png").is_file():
            inside, error = (
                torch.tensor(pictures.resized(pictures.read_mask(path), view.size)),
                (render - view.colour).square(),
            )
            errors[0].append(error[:, inside].flatten())
            errors[1].append(error[:, ~inside].flatten())
    return [float(-10 * torch.cat(part).mean().log10()) for part in errors]


def tables(options, scratch):
    def lighter(*given, make=Recipe.make):
        recipe = make(*given)
        return replace(recipe, proposals=FEW_PROPOSALS, refinement=replace(recipe.refinement, patches=FEW_PATCHES))

    short = Settings(preset="paper", side=options.side, steps=options.steps, segmenter="tiny", overwrite=True)
    row("Capture", "Row", "PSNR", "Mask IoU", "PSNR inside", "PSNR outside")
    with patch.object(Recipe, "make", lighter):
        for name in options.names or ["demo"]:
            (source, answers), run = locate(options.data, name), scratch / name
            twin = options.data / "captures" / name.partition("-")[0]  # fox, for fox-crowd
            for label, switches in TABLE_4.items():
                dualsplat.clean(source, run, replace(short, **switches))
                strata = stratified(run, twin, answers / "truth", options.side) if "-" in name else ("", "")
                row(
                    name,
                    label,
                    evaluate(run, answers / "heldout", options.side).psnr,
                    mask_scores(run, answers / "truth")[2],
                    *strata,
                )


def datasets(options, scratch):
    """Train on the `clutter` photos and test on the `extra` ones, shrunk 8 times, or 4 for Patio. Needs `lpips`."""
    from lpips import LPIPS

    distance = LPIPS(net="alex", verbose=False)
    row("Scene", "PSNR", "SSIM", "LPIPS")
    for scene in options.scenes:
        capture, run = read_capture(scene), scratch / f"{scene.name}-run"
        train, test = (
            copied(
                replace(capture, cameras=[c for c in capture.cameras if word in c.name]), scratch / scene.name / word
            )
            for word in ("clutter", "extra")
        )
        inner = capture.cameras[0].intrinsics
        side = max(inner.width, inner.height) // (4 if scene.name.lower() == "patio" else 8)
        dualsplat.clean(train, run, Settings(preset=options.preset, side=side, steps=options.steps, overwrite=True))
        scores = evaluate(run, test, side)
        lpips = [
            distance(render, view.colour * view.allowed, normalize=True).item()
            for view, render in pairs(run, test, side)
        ]
        row(scene.name, scores.psnr, scores.ssim, float(np.mean(lpips)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for work, steps, preset in ((presets, None, "standard"), (tables, 1200, None), (datasets, None, "paper")):
        command = commands.add_parser(work.__name__)
        command.set_defaults(work=work)
        command.add_argument("--keep", metavar="DIR", type=Path, help="keep the runs there")
        if work is datasets:
            command.add_argument("scenes", type=Path, nargs="+")
        else:
            command.add_argument("data", type=Path)
            command.add_argument("names", nargs="*")
            command.add_argument("--side", type=int, default=480)
        if work is presets:
            command.add_argument("--plain", action="store_true")
        else:
            command.add_argument("--steps", type=int, default=steps)
        if preset:
            command.add_argument("--preset", default=preset)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        options.work(options, options.keep or Path(temporary))
