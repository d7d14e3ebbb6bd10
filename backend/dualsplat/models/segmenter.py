"""SAM2: embed a photo once, then outline whatever lies at any of its points."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dualsplat.models.common import load_network, prepare, quick
from dualsplat.models.sizes import SAM_NATIVE, SAM_STEP, fitted_size

STABILITY_OFFSET = 1.0  # logits

Embedding = list[Tensor]  # feature maps [1, C, h, w] at strides 4, 8 and 16


@dataclass(frozen=True)
class Outlines:
    """Three for each point, from a part to the whole."""

    logits: Tensor  # [K, h, w] at a quarter of the embedded size; positive inside
    quality: Tensor  # [K]: the IoU that SAM2 expects

    @property
    def stability(self) -> Tensor:
        """[K]: how little each outline moves when its threshold does."""
        inner, outer = ((self.logits > level).sum((1, 2)) for level in (STABILITY_OFFSET, -STABILITY_OFFSET))
        return inner / outer.clamp_min(1)


class Segmenter:
    """The network's parts are called one by one, because its own `forward` takes only squares of one size."""

    def __init__(self, network: Any) -> None:
        self._network = network

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        return cls(load_network("Sam2Model", folder, device))

    def embed(self, image: Tensor, side: int) -> Embedding:
        """Below the native side the photo keeps its shape, which saves the work of stretching it to a square."""
        network = self._network
        size = (side, side) if side == SAM_NATIVE else fitted_size(image.shape[1:], side, SAM_STEP)
        with quick(network.device):
            levels = network.vision_encoder(prepare(image, size, network.device)).fpn_hidden_states
        decoder, (fine, middle, coarse) = network.mask_decoder, (level.float() for level in levels)
        return [decoder.conv_s0(fine), decoder.conv_s1(middle), coarse + network.no_memory_embedding.view(1, -1, 1, 1)]

    def outline(self, embedding: Embedding, points: Tensor) -> Outlines:
        """`points` [P, 2] are x and y as shares of the width and height."""
        network, prompts = self._network, self._network.prompt_encoder
        *detail, coarse = (level.to(network.device, torch.float32) for level in embedding)
        rows, columns = ((torch.arange(count, device=coarse.device) + 0.5) / count for count in coarse.shape[2:])
        positions = network.shared_image_embedding(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2))
        pixels = (points.to(coarse.device) * prompts.input_image_size - 0.5)[None, :, None]
        tokens, _ = prompts(pixels, torch.ones_like(pixels[..., 0], dtype=torch.int32), None, None)
        with quick(network.device):
            logits, quality, _, _ = network.mask_decoder(
                image_embeddings=coarse.contiguous(),
                image_positional_embeddings=positions.permute(2, 0, 1)[None],
                sparse_prompt_embeddings=tokens,
                dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
                multimask_output=True,
                high_resolution_features=detail,
            )
        return Outlines(*(part.to(points.device, torch.float32) for part in (logits.flatten(0, 2), quality.flatten())))
