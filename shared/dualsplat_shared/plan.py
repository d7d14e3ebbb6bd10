"""How much work a run is: what the presets come to for a capture and a device, and how long that should take."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from dualsplat_shared.settings import Settings


class Effort(NamedTuple):
    side: int  # pixels
    steps: int  # for a typical capture
    splats: int  # likewise
    looks: int  # Stage I's reconstructions


TYPICAL_PHOTOS, TYPICAL_PIXELS = 50, 480 * 270
EFFORTS = {  # by preset, and by whether there is a GPU
    ("draft", False): Effort(480, 1500, 30_000, 2),
    ("standard", False): Effort(960, 3200, 55_000, 3),
    ("draft", True): Effort(960, 2000, 50_000, 2),
    ("standard", True): Effort(1600, 6000, 110_000, 3),
}
PAPER = Effort(1600, 30_000, 50_000_000, 1)
MAX_STEPS, MAX_SPLATS = 60_000, 6_000_000  # unless the settings ask for more
LOOK_STEPS = 1200  # for a typical capture
LOOK_SIDE = 240  # pixels
UPDATE_SHARE = 1 / 14  # of Stage II's steps

# Seconds on one core. A GPU counts as this many cores.
GPU_CORES = 100
STEP_PER_PIXEL, STEP_PER_SPLAT, STEP_OVERHEAD = 9e-8, 2.4e-7, 1e-3
PHOTO_FEATURES, PHOTO_OUTLINES, PHOTO_GRID, PHOTO_FILES = 0.5, 0.25, 300.0, 0.1


@dataclass(frozen=True)
class Plan:
    side: int  # pixels
    steps: int
    splats: int
    looks: int
    look_steps: int
    photos: int
    pixels: int  # of one photo, as it is trained

    @classmethod
    def make(cls, settings: Settings, photos: int, size: tuple[int, int], gpu: bool) -> Self:
        """`size` is the largest photo's."""
        effort = PAPER if settings.preset == "paper" else EFFORTS[settings.preset, gpu]
        side = min(settings.side or effort.side, max(size))
        pixels = round(side * side * min(size) / max(size))
        if effort is PAPER:
            steps = settings.steps or effort.steps
            return cls(side, steps, settings.splats or effort.splats, 1, steps // 3, photos, pixels)
        more_photos, more_pixels = max(photos / TYPICAL_PHOTOS, 0.5), pixels / TYPICAL_PIXELS
        steps = min(round(effort.steps * more_photos**0.5 * max(more_pixels, 1) ** 0.15), MAX_STEPS)
        splats = min(round(effort.splats * more_photos**0.4 * more_pixels**0.7), MAX_SPLATS)
        look_steps = round(LOOK_STEPS * more_photos**0.7 * min(1, (settings.steps or steps) / steps))
        return cls(side, settings.steps or steps, settings.splats or splats, effort.looks, look_steps, photos, pixels)

    @property
    def refit_steps(self) -> int:
        return max(5, min(self.steps // 16, 600))

    def seconds(self, settings: Settings, cores: float, afresh: bool = True) -> dict[str, float]:
        """A rough time for each stage, in the order that they run. An update is not `afresh`."""
        final = self.steps * _step(self.pixels * 0.65, min(self.splats * 0.7, self.pixels * 2))
        if not afresh:
            stages = {"updating": 1.5 * UPDATE_SHARE * final}
        elif settings.plain:
            stages = {"training": final}
        elif settings.preset == "paper":
            stages = {
                "instances": self.photos * PHOTO_GRID,
                "stage_one": final / 3,
                "pseudo_masks": self.photos * 8 * PHOTO_FEATURES,
                "stage_two": final + self.steps * PHOTO_FEATURES / 2,
            }
        else:
            look = self.look_steps * (_step(LOOK_SIDE**2 * 0.4, 12_000) + STEP_OVERHEAD * cores**0.5)
            stages = {"features": self.photos * PHOTO_FEATURES}
            for number in range(1, self.looks + 1):
                stages |= {f"look_{number}": look, f"masks_{number}": self.photos * PHOTO_OUTLINES * 2 / number}
            stages |= {"stage_two": final * 0.35, "refining": self.photos * PHOTO_OUTLINES, "finishing": final * 0.65}
        stages |= {"refitting": 1.8 * final * self.refit_steps / self.steps, "saving": self.photos * PHOTO_FILES}
        return {name: work / cores**0.9 for name, work in stages.items()}


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def _step(pixels: float, splats: float) -> float:
    return pixels * STEP_PER_PIXEL + splats * STEP_PER_SPLAT
