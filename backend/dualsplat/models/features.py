"""Patch features from DINOv2, or from FiT3D, which is the same network with other weights."""

import re
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dualsplat.models.common import load_network, prepare, quick
from dualsplat.models.sizes import PATCH, fitted_size

_TIMM_NAMES = {
    "^cls_token": "embeddings.cls_token",
    "^reg_token": "embeddings.register_tokens",
    "^pos_embed": "embeddings.position_embeddings",
    "^patch_embed.proj": "embeddings.patch_embeddings.projection",
    "^blocks": "encoder.layer",
    r"^norm\.": "layernorm.",
    r"attn\.proj": "attention.output.dense",
    r"ls(\d)\.gamma": r"layer_scale\1.lambda1",
}


def patch_grid(image: Tensor, side: int) -> tuple[int, int]:
    """The rows and columns of patches in the image when its longer side is `side` pixels."""
    height, width = fitted_size(image.shape[1:], side, PATCH)
    return height // PATCH, width // PATCH


class FeatureModel:
    def __init__(self, network: Any) -> None:
        self._network = network

    @classmethod
    def dinov2(cls, folder: Path, device: torch.device) -> Self:
        return cls(load_network("Dinov2WithRegistersModel", folder, device))

    @classmethod
    def fit3d(cls, checkpoint: Path, device: torch.device) -> Self:
        from transformers import Dinov2WithRegistersConfig

        config = Dinov2WithRegistersConfig(hidden_size=384, num_attention_heads=6, patch_size=PATCH, image_size=518)
        state = _from_timm(torch.load(checkpoint, map_location="cpu", weights_only=True))
        return cls(load_network("Dinov2WithRegistersModel", None, device, config=config, state_dict=state))

    def __call__(self, image: Tensor, grid: tuple[int, int]) -> Tensor:
        """[rows, columns, 384] for a grid of that many patches, on the image's device."""
        rows, columns = grid
        with quick(device := self._network.device):
            tokens: Tensor = self._network(prepare(image, (rows * PATCH, columns * PATCH), device))[0]
        return tokens[0, -rows * columns :].view(rows, columns, -1).to(image.device, torch.float32)


def _from_timm(timm: dict[str, Tensor]) -> dict[str, Tensor]:
    state = {}
    for name, tensor in timm.items():
        for old, new in _TIMM_NAMES.items():
            name = re.sub(old, new, name)
        if "attn.qkv" in name:
            for part, third in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                state[name.replace("attn.qkv", f"attention.attention.{part}")] = third.clone()
        else:
            state[name] = tensor
    # timm has the class token's position added into the token already, and has no mask token.
    positions = state["embeddings.position_embeddings"]
    zero = torch.zeros_like(positions[:, :1])
    return state | {"embeddings.position_embeddings": torch.cat([zero, positions], 1), "embeddings.mask_token": zero[0]}
