"""Where the pretrained models come from: downloaded once, or read from a folder."""

import hashlib
import io
from collections.abc import Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tqdm import tqdm

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Progress

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Weights:
    repository: str  # on huggingface.co
    revision: str | None  # a commit hash, so that results cannot change. None only where `sha256` pins the content
    files: tuple[str, ...] = ("config.json", "model.safetensors")
    sha256: str | None = None  # of the last file

    @property
    def name(self) -> str:
        return self.repository.split("/")[1]


DINOV2 = Weights("facebook/dinov2-with-registers-small", "0d9846e56b43a21fa46d7f3f5070f0506a5795a9")
FIT3D = Weights(
    "yuanwenyue/FiT3D",
    None,
    ("dinov2_reg_small_finetuned.pth",),
    "09db495b0788df23591de1bc9ccb721b182dfb511136398a2caed3896a39c8e4",
)
DEPTH_ANYTHING = Weights("depth-anything/Depth-Anything-V2-Small-hf", "5426e4f0f36572d16453bbda7a8389317b1bef99")
SAM2_REVISIONS = {
    "tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "small": "ee5bba1d82bb8749febdf90f45e84b687142ba03",
    "base-plus": "b7320756a13354e7530a63935656d35b2f91a290",
    "large": "665f8e2ad61cf5f53d65644ff27c8ee525124610",
}


def sam2(size: str) -> Weights:
    return Weights(f"facebook/sam2.1-hiera-{size}", SAM2_REVISIONS[size])


def locate(weights: Weights, folder: str | None) -> Path | None:
    """The folder that holds these weights already, inside the user's `folder` or else in the download cache."""
    if folder is not None:
        paths: list[Any] = [Path(folder, weights.name, file) for file in weights.files]
    else:
        paths = [try_to_load_from_cache(weights.repository, file, revision=weights.revision) for file in weights.files]
    present = all(isinstance(path, str | Path) and Path(path).is_file() for path in paths)
    return Path(paths[0]).parent if present else None


def fetch(weights: Weights, folder: str | None) -> Generator[Progress, None, Path]:
    """Returns the weights' folder. While it downloads, it yields the bytes done and due."""
    found = locate(weights, folder)
    if found is None and folder is not None:
        raise DualSplatError(
            f"{Path(folder, weights.name)} lacks {' or '.join(weights.files)}. "
            f"Get them from huggingface.co/{weights.repository}."
        )
    if found is None:
        for file in weights.files:
            found = (yield from _download(weights, file)).parent
    assert found is not None
    if weights.sha256:
        with (path := found / weights.files[-1]).open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != weights.sha256:
                raise DualSplatError(f"{path} is not the published file. Delete it and fetch it again.")
    return found


def _download(weights: Weights, file: str) -> Generator[Progress, None, Path]:
    bars: list[Any] = []
    outcome: Future[str] = Future()

    class Silent(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})
            bars.append(self)

    def work() -> None:
        try:
            outcome.set_result(hf_hub_download(weights.repository, file, revision=weights.revision, tqdm_class=Silent))
        except Exception as error:  # the hub's client raises its own errors, and those of whichever HTTP library it has
            outcome.set_exception(error)

    Thread(target=work, daemon=True).start()
    while not wait([outcome], POLL_SECONDS).done:
        yield Progress(int(bars[-1].n), int(bars[-1].total or 1)) if bars else Progress(0, 1)
    if error := outcome.exception():
        raise DualSplatError(
            f"{weights.repository} could not be downloaded ({str(error).strip().splitlines()[0]}). "
            "Check the connection, or fetch it elsewhere and name its parent folder with --models."
        )
    return Path(outcome.result())
