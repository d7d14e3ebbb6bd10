from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

from conftest import CPU, fetched
from dualsplat import DEMO
from dualsplat.maps import resize
from dualsplat.models import weights
from dualsplat.models.common import prepare
from dualsplat.models.depth import DepthModel
from dualsplat.models.features import FeatureModel
from dualsplat.models.segmenter import Segmenter
from dualsplat.training.views import Views
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.generators import finish


@pytest.fixture(scope="module")
def photo(demo):
    return Views(demo, CPU).get(0, 576).colour


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter.load(fetched(weights.sam2("tiny")), CPU)


def test_sam2_outlines_a_figure(segmenter, photo):
    truth = torch.tensor(~np.array(Image.open(DEMO / "answers/truth/0000.jpg.png")))
    truth[:, :340] = False  # leaves the one in blue
    found = segmenter.outline(segmenter.embed(photo, 512), torch.tensor([[0.705, 0.45]]))
    masks = resize(found.logits, truth.shape) > 0
    whole = masks[masks.sum((1, 2)).argmax()]
    assert truth[whole].float().mean() > 0.95
    assert whole[truth].float().mean() > 0.6  # the truth has a second figure too


def test_at_its_native_size_sam2_gives_what_its_own_forward_gives(segmenter, photo, monkeypatch):
    monkeypatch.setattr("dualsplat.models.segmenter.quick", lambda device: nullcontext())
    ours = segmenter.outline(segmenter.embed(photo, 1024), torch.tensor([[0.25, 0.5]]))
    theirs = segmenter._network(prepare(photo, (1024, 1024), CPU), input_points=torch.tensor([[[[255.5, 511.5]]]]))
    assert torch.allclose(ours.logits, theirs.pred_masks[0, 0], atol=0.01)
    assert torch.allclose(ours.quality, theirs.iou_scores[0, 0], atol=1e-3)


def as_timm(hub):
    """DINOv2's weights under the names of timm's vit_small_patch14_reg4_dinov2."""
    positions = hub["embeddings.position_embeddings"]
    timm = {
        "cls_token": hub["embeddings.cls_token"] + positions[:, :1],
        "reg_token": hub["embeddings.register_tokens"],
        "pos_embed": positions[:, 1:],
    }
    same = {"norm1": "norm1", "norm2": "norm2", "mlp.fc1": "mlp.fc1", "mlp.fc2": "mlp.fc2"}
    for kind in ("weight", "bias"):
        timm[f"patch_embed.proj.{kind}"] = hub[f"embeddings.patch_embeddings.projection.{kind}"]
        timm[f"norm.{kind}"] = hub[f"layernorm.{kind}"]
        for n in range(12):
            layer = f"encoder.layer.{n}"
            parts = [hub[f"{layer}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
            timm[f"blocks.{n}.attn.qkv.{kind}"] = torch.cat(parts)
            for theirs, ours in (same | {"attn.proj": "attention.output.dense"}).items():
                timm[f"blocks.{n}.{theirs}.{kind}"] = hub[f"{layer}.{ours}.{kind}"]
            timm |= {f"blocks.{n}.ls{k}.gamma": hub[f"{layer}.layer_scale{k}.lambda1"] for k in (1, 2)}
    return timm


def test_the_fit3d_loader_reads_timms_names(photo, tmp_path):
    folder = fetched(weights.DINOV2)
    torch.save(as_timm(load_file(folder / "model.safetensors")), tmp_path / "fit3d.pth")
    found = FeatureModel.fit3d(tmp_path / "fit3d.pth", CPU)(photo, (8, 12))
    assert found.shape == (8, 12, 384)
    assert torch.cosine_similarity(found, FeatureModel.dinov2(folder, CPU)(photo, (8, 12)), dim=2).min() > 0.995


def test_the_depth_wrapper_runs_the_real_architecture(photo, tmp_path):
    DepthAnythingForDepthEstimation(DepthAnythingConfig()).save_pretrained(tmp_path)
    depth = DepthModel.load(tmp_path, CPU)(photo)
    assert depth.shape == (518, 784)
    assert depth.isfinite().all()


def test_another_models_weights_are_refused():
    with pytest.raises(DualSplatError, match="snapshots"):
        Segmenter.load(fetched(weights.DINOV2), CPU)


def test_a_models_folder_is_read_and_checked(tmp_path):
    with pytest.raises(DualSplatError, match=r"huggingface\.co/yuanwenyue/FiT3D"):
        finish(weights.fetch(weights.FIT3D, str(tmp_path)))
    (tmp_path / "FiT3D").mkdir()
    (tmp_path / "FiT3D" / weights.FIT3D.files[0]).write_bytes(b"something else")
    with pytest.raises(DualSplatError, match="not the published file"):
        finish(weights.fetch(weights.FIT3D, str(tmp_path)))


def test_a_download_reports_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(weights, "POLL_SECONDS", 0.005)
    done, total = max((event.done, event.total) for event in weights.fetch(weights.DINOV2, None))
    assert 0 < done <= total == (weights.locate(weights.DINOV2, None) / "model.safetensors").stat().st_size


def test_the_cache_is_read_at_the_pinned_revision_wherever_main_points(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository, later_revision = tmp_path / f"models--facebook--{weights.DINOV2.name}", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(later_revision)
    for revision in (later_revision, weights.DINOV2.revision):
        assert weights.locate(weights.DINOV2, None) is None
        (repository / "snapshots" / revision).mkdir(parents=True)
        for file in weights.DINOV2.files:
            (repository / "snapshots" / revision / file).touch()
    assert weights.locate(weights.DINOV2, None).name == weights.DINOV2.revision
