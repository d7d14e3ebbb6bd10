"""The one settings type. The command line's flags are made from its fields."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.paths import make_absolute

PAPER_SWITCHES = ("delayed_densification", "pseudo_masks", "mask_mlp", "robust_loss", "snap_masks")
PATH_SETTINGS = ("masks", "models")


def _setting(default: object, kind: type, text: str, choices: tuple[str, ...] = (), span: range | None = None) -> Any:
    return field(default=default, metadata={"kind": kind, "help": text, "choices": choices, "span": span})


@dataclass(frozen=True)
class Settings:
    """How to clean a capture. A field left at None takes the preset's value."""

    preset: str = _setting("standard", str, "how thorough to be", ("draft", "standard", "paper"))
    side: int | None = _setting(None, int, "longest image side to train at, in pixels", span=range(32, 16_385))
    masks: str | None = _setting(
        None, str, "your own masks, a folder or one file for all photos: their black pixels are never trained on"
    )
    plain: bool = _setting(False, bool, "no search for passers-by: ordinary 3DGS")
    engine: str = _setting("auto", str, "what trains the splats", ("auto", "cpu", "gsplat", "portable"))
    overwrite: bool = _setting(False, bool, "replace a finished run")

    leave_out: tuple[str, ...] = _setting((), tuple, "photos not to train on, by name")
    steps: int | None = _setting(
        None, int, "steps in Stage II; other schedules scale with it", span=range(10, 1_000_001)
    )
    splats: int | None = _setting(None, int, "the most splats to grow", span=range(100, 50_000_001))
    models: str | None = _setting(None, str, "folder to read the pretrained models from, in place of downloading them")
    segmenter: str | None = _setting(None, str, "size of SAM2", ("tiny", "small", "base-plus", "large"))
    features: str | None = _setting(None, str, "features that the mask filter compares", ("dinov2", "fit3d"))

    delayed_densification: bool | None = _setting(None, bool, "let Stage II settle before it grows splats")
    pseudo_masks: bool | None = _setting(None, bool, "run Stage I and the mask filter")
    mask_mlp: bool | None = _setting(None, bool, "refine the masks during Stage II")
    robust_loss: bool | None = _setting(None, bool, "teach the MLP from Stage II's own renders")
    depth: bool | None = _setting(None, bool, "use Depth Anything, to regularise depth and as a cue for the MLP")
    snap_masks: bool | None = _setting(None, bool, "snap the MLP's masks to SAM2's outlines")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """From JSON or a command line, where a tuple is a list. Other keys are ignored."""
        known: dict[str, Any] = {
            setting.name: values[setting.name] for setting in fields(cls) if setting.name in values
        }
        known["leave_out"] = tuple(known.get("leave_out", ()))
        return cls(**known)

    def get_paths(self) -> dict[str, Path]:
        """Return the absolute paths of those PATH_SETTINGS that are set."""
        return {name: make_absolute(path) for name in PATH_SETTINGS if (path := getattr(self, name))}

    def make_paths_absolute(self) -> Self:
        return self.from_values(asdict(self) | {name: str(path) for name, path in self.get_paths().items()})

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, rules = getattr(self, setting.name), setting.metadata
            if value is None and setting.default is None:
                continue
            if type(value) is not rules["kind"]:
                raise DualSplatError(f"{setting.name} must be of type {rules['kind'].__name__}, not {value!r}.")
            if rules["choices"] and value not in rules["choices"]:
                raise DualSplatError(f"{setting.name} must be one of {', '.join(rules['choices'])}, not {value!r}.")
            if (span := rules["span"]) and value not in span:
                raise DualSplatError(f"{setting.name} must be from {span[0]} to {span[-1]}, not {value}.")
            if setting.name in PAPER_SWITCHES and self.preset != "paper":
                raise DualSplatError(f"{setting.name} is a switch of the paper's method, so it needs the paper preset.")
