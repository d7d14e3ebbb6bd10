"""What the three networks share: how they are loaded, and how they want an image."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.functional import interpolate

from dualsplat_shared.errors import DualSplatError

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_network(kind: str, folder: Path | None, device: torch.device, **options: Any) -> Any:
    import transformers  # late: it takes seconds, and a plain run needs none of it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network, found = getattr(transformers, kind).from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, **options
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise DualSplatError(f"The model in {folder} is damaged ({error}). Delete it and fetch it again.") from None
    if found["missing_keys"]:  # transformers would go on with random weights in their place
        raise DualSplatError(f"The weights in {folder} are not those of a {kind}.")
    return network.to(device).eval().requires_grad_(False)


def quick(device: torch.device) -> torch.autocast:
    """Half-width arithmetic where the hardware has it, which about triples a network's speed."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


def prepare(image: Tensor, size: tuple[int, int], device: torch.device) -> Tensor:
    """[1, 3, *size], normalised."""
    batch = interpolate(image[None].to(device), size, mode="bilinear", antialias=True)
    mean, deviation = batch.new_tensor([IMAGENET_MEAN, IMAGENET_DEVIATION])[:, :, None, None]
    return batch.sub(mean).div(deviation)
