"""Opening a capture, with a solve into a directory if it lacks poses or points."""

import shutil
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

from dualsplat.poses import child
from dualsplat.poses.folder import SolvedFolder
from dualsplat.poses.request import SolveRequest
from dualsplat_shared.capture import Capture, needs_solving, read_capture
from dualsplat_shared.digests import DigestCache
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.events import Event, Stage
from dualsplat_shared.paths import check_path_encoding, make_absolute, strip_directories
from dualsplat_shared.run import is_unused_directory
from dualsplat_shared.solution import SOLUTION_DIRECTORIES, commit_solution, write_manifest

STAGING_NAME = ".staging"


def open_capture(
    source: Path, directory: Path, masks: Path | None = None, overwrite: bool = False
) -> Generator[Event, None, Capture]:
    """Read `source`. If it lacks poses or points, solve them into `directory`, or reuse the solve that is there.

    No features are taken from what `masks` hides. A solve of other files is replaced only if `overwrite` is set.
    """
    posed_capture = None if needs_solving(source) else read_capture(source)
    if not (request := SolveRequest.create(source, masks, posed_capture, DigestCache())):
        assert posed_capture is not None
        return posed_capture
    directory = make_absolute(directory)
    commit_solution(directory / STAGING_NAME, directory)
    if capture := request.read_solution(directory):
        return capture
    check_replaceable(request, directory)
    if not overwrite and not is_unused_directory(directory):
        raise DualSplatError(f"{directory} holds a solve of other files. Use --overwrite, or choose another folder.")
    return (yield from solve_into(request, directory))


def check_replaceable(request: SolveRequest, directory: Path) -> None:
    """Refuse a directory that DualSplat did not write, or in which a solve would replace its own inputs."""
    replaced_directories = [(directory / name).resolve() for name in SOLUTION_DIRECTORIES]
    input_paths = [path.resolve() for path in (*request.input_paths.values(), request.masks) if path]
    has_inputs = any(path.is_relative_to(replaced) for path in input_paths for replaced in replaced_directories)
    if has_inputs or not (SolvedFolder(directory).stamp.exists() or is_unused_directory(directory)):
        raise DualSplatError(f"{directory} holds files that solving would replace. Choose another folder.")


def solve_into(request: SolveRequest, directory: Path) -> Generator[Event, None, Capture]:
    """Solve in a staging directory, and replace the contents of `directory` only once that is complete."""
    check_path_encoding([directory])
    yield Stage("poses", "Triangulating points" if request.posed_capture else "Solving the cameras")
    staging = SolvedFolder(make_absolute(directory / STAGING_NAME))
    if staging.root.exists():
        shutil.rmtree(staging.root)
    staging.scratch.mkdir(parents=True)
    try:
        warnings = yield from child.run(request.source, staging, request.masks)
    except BaseException:
        for path in (staging.photos, staging.masks, staging.scratch):  # the log stays
            shutil.rmtree(path, ignore_errors=True)
        raise
    known_paths = [request.source, request.masks or request.source, *request.input_paths.values()][:3]
    warnings = [strip_directories(warning, known_paths) for warning in warnings]
    write_manifest(staging.root, replace(request.manifest, warnings=warnings))
    commit_solution(staging.root, directory)
    return replace(read_capture(directory), warnings=tuple(warnings))
