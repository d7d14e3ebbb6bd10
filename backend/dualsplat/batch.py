"""Cleaning many captures: one after another, or side by side on a Ray cluster."""

import importlib.util
import multiprocessing
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

from dualsplat.api import clean
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.paths import make_absolute
from dualsplat_shared.run import RunFolder
from dualsplat_shared.settings import Settings

RETRIES = 3  # of a job whose worker was lost


@dataclass(frozen=True)
class Row:
    capture: Path
    run: Path
    error: str | None = None


def run_folders(captures: Sequence[Path], output: Path) -> dict[Path, Path]:
    """Each is named after its capture, and after that one's parent folders as far as it takes to differ."""
    places, depth = list(dict.fromkeys(map(make_absolute, captures))), Counter[Path]()
    for _ in range(max(len(place.parts) for place in places)):
        names = {place: "-".join(place.parts[1:][-1 - depth[place] :]) for place in places}
        uses = Counter(name.casefold() for name in names.values())
        if not (clashing := [place for place, name in names.items() if uses[name.casefold()] > 1]):
            return {place: make_absolute(output) / name for place, name in names.items()}
        depth.update(clashing)
    raise DualSplatError(f"{clashing[0]} and {clashing[1]} would share a run folder. Rename one.")


def one_by_one(runs: dict[Path, Path], settings: Settings) -> Iterator[Row]:
    """Each in a process of its own, so that not even a crash stops the rest."""
    for capture, run in runs.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                yield Row(capture, run, pool.submit(_clean, capture, run, settings).result())
            except BrokenProcessPool:
                yield Row(capture, run, "Its process died, perhaps for lack of memory.")


def on_ray(runs: dict[Path, Path], settings: Settings, address: str) -> Iterator[Row]:
    """One job to a GPU or, in a cluster with none, to a machine. All machines must see the same paths."""
    if not importlib.util.find_spec("ray"):
        raise DualSplatError("Ray is not installed. Install DualSplat with its `ray` extra.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":  # or Ray, which asks for no password, would listen to the whole network
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    try:
        ray.init(address, include_dashboard=False, log_to_driver=False)
    except ConnectionError as error:
        raise DualSplatError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        resources = compute_task_resources([node["Resources"] for node in ray.nodes() if node["Alive"]])
        task = ray.remote(max_retries=RETRIES, max_calls=1, **resources)(_clean)
        settings = settings.make_paths_absolute()  # a worker has another working directory
        waiting = {task.remote(capture, run, settings): capture for capture, run in runs.items()}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            capture = waiting.pop(done)
            try:
                yield Row(capture, runs[capture], ray.get(done))
            except ray.exceptions.RayError as error:
                yield Row(capture, runs[capture], describe_ray_error(error))
    finally:
        ray.shutdown()


def compute_task_resources(nodes: list[dict[str, float]]) -> dict[str, int]:
    """Return the resources of one job, given each node's. Ray limits a job's threads to its `num_cpus`."""
    if cores_per_gpu := [node["CPU"] / node["GPU"] for node in nodes if node.get("GPU") and node.get("CPU")]:
        return {"num_gpus": 1, "num_cpus": max(1, int(min(cores_per_gpu)))}
    if core_counts := [node["CPU"] for node in nodes if node.get("CPU")]:
        return {"num_cpus": max(1, int(min(core_counts)))}
    raise DualSplatError("The Ray cluster has no node with a CPU. Start a worker node.")


def describe_ray_error(error: Exception) -> str:
    from ray import exceptions

    if isinstance(error, exceptions.RayTaskError):
        return f"Its worker could not run DualSplat: {error.cause!r}"
    if isinstance(error, exceptions.OutOfMemoryError):
        return "Its node ran out of memory. Lower --side or --splats."
    if isinstance(error, (exceptions.WorkerCrashedError, exceptions.NodeDiedError, exceptions.LocalRayletDiedError)):
        return f"Its worker was lost {RETRIES + 1} times."
    return f"Ray failed with {type(error).__name__}: {error}"


def _clean(capture: Path, run: Path, settings: Settings) -> str | None:
    """Return the error message, if any. A finished run is left as it is, and must be the result of `capture`."""
    from dualsplat.completion import describe_difference  # late, so that the parent process loads no image readers

    try:
        if settings.overwrite or not RunFolder(run).finished():
            clean(capture, run, settings)
        elif difference := describe_difference(capture, RunFolder(run), settings):
            return (
                f"{capture} was not cleaned: {run} holds a finished run with {difference}. "
                "Use --overwrite, or choose another output directory."
            )
    except (DualSplatError, OSError) as error:
        return str(error)
    except Exception as error:
        return f"DualSplat failed: {error!r}"
    return None
