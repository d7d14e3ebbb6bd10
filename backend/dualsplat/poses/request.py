"""What a capture needs from the solver, and whether an existing solve provides it."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from dualsplat.poses.comparison import list_changed_cameras
from dualsplat_shared.capture import Capture, read_capture
from dualsplat_shared.capture.names import bare, list_files
from dualsplat_shared.capture.sources import find_footage, picked
from dualsplat_shared.digests import DigestCache
from dualsplat_shared.errors import DualSplatError
from dualsplat_shared.files import stamp
from dualsplat_shared.inputs import list_footage_files, list_mask_files
from dualsplat_shared.paths import check_path_encoding, make_absolute
from dualsplat_shared.run import RunFolder
from dualsplat_shared.solution import ENOUGH_POINTS, MANIFEST_FORMAT, SolutionManifest, read_manifest, write_manifest


@dataclass(frozen=True)
class SolveRequest:
    source: Path
    masks: Path | None
    posed_capture: Capture | None  # set if only the points are missing
    input_paths: dict[str, Path]  # the photos and videos, by name
    manifest: SolutionManifest  # the digests, with no warnings yet

    @classmethod
    def create(cls, source: Path, masks: Path | None, posed_capture: Capture | None, cache: DigestCache) -> Self | None:
        """Return None if `posed_capture`, which is None for footage, has enough points."""
        source = picked(source)
        masks = masks and picked(masks)
        if posed_capture is None:
            footage = find_footage(source)
            assert footage is not None
            input_paths = list_footage_files(footage, masks)
        elif len(posed_capture.points) < ENOUGH_POINTS:
            input_paths = {camera.name: posed_capture.photos / camera.name for camera in posed_capture.cameras}
        else:
            return None
        check_path_encoding(input_paths.values())
        mask_digests = cache.get_digests(list_mask_files(masks, list(input_paths)))
        manifest = SolutionManifest([], cache.get_digests(input_paths), mask_digests, format=MANIFEST_FORMAT)
        return cls(source, masks, posed_capture, input_paths, manifest)

    def list_changed_inputs(self, manifest: SolutionManifest) -> list[str]:
        """Return the photos and videos that were added, removed or modified since `manifest` was written."""
        return sorted({name for name, _ in manifest.inputs.items() ^ self.manifest.inputs.items()})

    def read_solution(self, directory: Path, compare_masks: bool = True) -> Capture | None:
        """Return the capture in `directory` if it is complete and was solved from the same content."""
        if not (manifest := read_manifest(directory)):
            return None
        with suppress(DualSplatError):
            capture = read_capture(directory)
            if capture.warnings or not self._has_same_cameras(capture):
                return None
            if manifest.format == 1 and self._matches_format_1(make_absolute(directory), manifest, capture):
                write_manifest(directory, manifest := replace(self.manifest, warnings=manifest.warnings))
            # Names do not matter for the same single file, which may be a renamed video.
            has_same_inputs = not self.list_changed_inputs(manifest) or (
                len(manifest.inputs) == 1 and [*manifest.inputs.values()] == [*self.manifest.inputs.values()]
            )
            if has_same_inputs and (not compare_masks or manifest.masks == self.manifest.masks):
                return replace(capture, warnings=tuple(manifest.warnings))
        return None

    def _has_same_cameras(self, solved_capture: Capture) -> bool:
        """Triangulation keeps the cameras. It may append an extension to a photo's name."""
        if self.posed_capture is None:
            return True
        expected_cameras, actual_cameras = (
            [replace(camera, name=bare(camera.name)) for camera in capture.with_origin(solved_capture.origin).cameras]
            for capture in (self.posed_capture, solved_capture)
        )
        return not list_changed_cameras(expected_cameras, actual_cameras)

    def _matches_format_1(self, directory: Path, manifest: SolutionManifest, capture: Capture) -> bool:
        """Format 1 copied most photos unchanged, and hashed the inputs' absolute paths, sizes and times."""
        copy_digests = DigestCache().get_digests({c.name: capture.photos / c.name for c in capture.cameras})
        if copy_digests == self.manifest.inputs and not self.masks and not (directory / "masks").exists():
            return True
        paths = list(self.input_paths.values())
        if self.masks:
            paths += [self.masks / name for name in list_files(self.masks, (".png",))] or [self.masks]
        old_directories = [directory]
        if record := RunFolder(directory.parent).read_if_valid():
            old_directories += map(Path, record.capture[-1:])  # where `directory` was before the project was moved
        for old_directory in old_directories:
            with suppress(ValueError):  # on another drive
                old_paths = [make_absolute(old_directory / path.relative_to(directory, walk_up=True)) for path in paths]
                signatures = [(str(old_path), stamp(path)) for old_path, path in zip(old_paths, paths, strict=True)]
                if hashlib.sha256(repr(("0.1.0", (signatures,))).encode()).hexdigest()[:16] == manifest.key:
                    return True
        return False
