"""Replacing a run's results with those in its staging directory.

The staged run.json is written last, and marks the staged results as complete. A commit that is interrupted after
that is finished by the next call of `commit_results`.
"""

import shutil
from dataclasses import replace

from dualsplat_shared.capture import colmap
from dualsplat_shared.edits import Edits, list_masked_photos
from dualsplat_shared.files import copy_file, move_path
from dualsplat_shared.run import Record, RunFolder
from dualsplat_shared.solution import commit_solution


def commit_results(run: RunFolder) -> None:
    """Move complete staged results into `run`. Files of `run` that are not staged stay, unless they are obsolete."""
    staging = run.staging
    if not (new_record := staging.read_if_valid()):
        return
    old_record = run.read_if_valid()
    edits = Edits(run)
    edits.import_painted_masks()  # the user may have painted while the run was training
    if old_record:
        edits.copy_marks_of_renamed_photos(old_record.photo_digests, new_record.photo_digests)
    run.write(replace(old_record or new_record, finished=False))  # while old and new files are mixed

    commit_solution(staging.poses, run.poses)
    _commit_cameras(run)
    _delete_obsolete_files(run, old_record or new_record, new_record)
    for name in new_record.masked:
        if staging.mask(name).is_file():
            run.mask(name).unlink(missing_ok=True)  # or an interruption here would leave it looking painted
            copy_file(staging.mask(name), run.get_baseline_path(name))
            move_path(staging.mask(name), run.mask(name))
    for output in staging.outputs:
        for path in sorted(output.rglob("*")) if output.is_dir() else [output]:
            if path.is_file():
                move_path(path, run.root / path.relative_to(staging.root))
    move_path(staging.record, run.record)
    shutil.rmtree(staging.root)


def clear_staged_results(run: RunFolder, keep_poses: bool = False) -> None:
    """Delete what an interrupted save or download left in the staging directory."""
    for path in run.staging.root.glob("*"):
        if path.is_file():
            path.unlink()
        elif not (keep_poses and path == run.staging.poses):
            shutil.rmtree(path)


def _commit_cameras(run: RunFolder) -> None:
    """Replace the model as a whole, since a reader would prefer a leftover binary model to a new text one."""
    if not run.staging.cameras.is_dir():
        return
    for path in colmap.list_model_paths(run.cameras):
        if (staged_path := run.staging.cameras / path.name).is_file():
            copy_file(staged_path, path)
        else:
            path.unlink(missing_ok=True)
    move_path(run.staging.cameras, run.staging.root / ".cameras")  # unlike deleting it, this is atomic


def _delete_obsolete_files(run: RunFolder, old_record: Record, new_record: Record) -> None:
    """Edits always stay. After an update, so do the automatic masks of left-out photos, for the next update."""
    obsolete_paths = [] if new_record.base_digest else [run.base_splat]
    for name in {*list_masked_photos(run, old_record), *old_record.photo_digests} - new_record.masked.keys():
        obsolete_paths += [run.mask(name), run.render(name), run.get_baseline_path(name)]
        obsolete_paths += [] if new_record.base_digest else [run.found(name)]
    for path in obsolete_paths:
        path.unlink(missing_ok=True)
