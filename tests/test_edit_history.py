"""The user's marks under any order of operations, against a model; and the splat after an undo."""

import random
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dualsplat
from conftest import PLAIN
from dualsplat_shared import marks, pictures
from dualsplat_shared.edits import Edits
from dualsplat_shared.events import Stage
from dualsplat_shared.run import RunFolder
from dualsplat_shared.splats import read_ply, write_ply

NAMES = ("0000.jpg", "0001.jpg", "0002.jpg", "0003.jpg")
EDITED_NAMES = NAMES[:2]
GRID_SHAPE = (2, 3)  # cells, each of which is edited as a whole
CELL_SIZE = 192  # pixels
FAST = replace(PLAIN, side=32, steps=10, overwrite=True)


class Interruption(BaseException):
    pass


def expand_cells(cells):
    return np.kron(cells, np.ones((CELL_SIZE, CELL_SIZE), bool))


def sample_cells(image):
    return image[CELL_SIZE // 2 :: CELL_SIZE, CELL_SIZE // 2 :: CELL_SIZE]


def select_cell(cell):
    cells = np.zeros(GRID_SHAPE, bool)
    cells[cell] = True
    return expand_cells(cells)


def mark_cell(run, name, cell, mark=marks.REMOVE):
    with Edits(run).step() as step:
        step.mark(name, select_cell(cell), mark)


class EditMachine:
    """Applies each operation to a real run and to a model: a stack of steps, each a mark by photo and cell."""

    def __init__(self, capture, directory, seed):
        self.random = random.Random(seed)
        self.capture = capture
        self.directory = directory
        self.run = RunFolder(directory / "run")
        self.steps = []
        self.pending_paint = {}  # in masks/, and not yet imported
        self.user_masks = {}  # by path: the cells
        dualsplat.clean(capture, self.run.root, FAST)

    def pick_cell(self):
        return self.random.randrange(GRID_SHAPE[0]), self.random.randrange(GRID_SHAPE[1])

    def flush_paint(self):
        if self.pending_paint:
            self.steps.append(self.pending_paint)
        self.pending_paint = {}

    def get_expected_marks(self, name):
        values = np.full(GRID_SHAPE, marks.NO_OPINION)
        for step in self.steps:
            for (photo, cell), mark in step.items():
                if photo == name:
                    values[cell] = mark
        return values

    def click(self):
        self.flush_paint()
        cell = self.pick_cell()
        mark = self.random.choice([marks.REMOVE, marks.REMOVE, marks.KEEP, marks.NO_OPINION])
        names = self.random.sample(EDITED_NAMES, self.random.randint(1, 2))
        with Edits(self.run).step() as step:
            for name in names:
                step.mark(name, select_cell(cell), mark)
        self.steps.append({(name, cell): mark for name in names})

    def paint(self):
        """Invert one cell of a file in masks/. Inverting it again before the import cancels that."""
        name = self.random.choice(EDITED_NAMES)
        cell = self.pick_cell()
        if not self.run.mask(name).is_file():
            return
        mask = pictures.read_mask(self.run.mask(name))
        was_masked = sample_cells(mask)[cell]
        # The border is left alone: resampled marks move a cell's edge by a pixel.
        rows, columns = (slice(index * CELL_SIZE + 8, (index + 1) * CELL_SIZE - 8) for index in cell)
        mask[rows, columns] = not was_masked
        pictures.write_mask(self.run.mask(name), mask)
        if self.pending_paint.pop((name, cell), None) is None:
            self.pending_paint[name, cell] = marks.KEEP if was_masked else marks.REMOVE

    def undo(self):
        assert bool(Edits(self.run).undo()) == bool(self.steps)
        del self.steps[-1:]

    def clean(self, on_event=None):
        masks = None
        if self.random.random() < 0.5:
            masks = str(self.directory / f"mask-{len(self.user_masks)}.png")
            self.user_masks[masks] = sample_cells(select_cell(self.pick_cell()))
            pictures.write_mask(Path(masks), expand_cells(self.user_masks[masks]))
        leave_out = tuple(self.random.sample(EDITED_NAMES, self.random.randint(0, 1)))
        self.flush_paint()
        dualsplat.clean(self.capture, self.run.root, replace(FAST, masks=masks, leave_out=leave_out), on_event)
        if not on_event:
            self.check_masks()

    def update(self, on_event=None):
        self.flush_paint()
        dualsplat.update(self.run.root, on_event)
        if not on_event:
            self.check_masks()

    def paint_during_training(self):
        self.random.choice([self.clean, self.update])(lambda event: event == Stage("saving", "Saving") and self.paint())
        self.flush_paint()

    def interrupt_stage(self):
        stage_name = self.random.choice(["engine", "photos", "refitting", "saving"])

        def interrupt(event):
            if isinstance(event, Stage) and event.name == stage_name:
                raise Interruption

        with pytest.raises(Interruption):
            self.random.choice([self.clean, self.update])(interrupt)

    def interrupt_commit(self):
        """Stop at one of the renames that replace the results."""
        remaining_count = self.random.randrange(36)
        rename = Path.replace

        def rename_or_interrupt(source, target):
            nonlocal remaining_count
            remaining_count -= self.run.staging.record.is_file()
            if remaining_count < 0:
                raise Interruption
            return rename(source, target)

        def patch_rename(event):
            if event == Stage("saving", "Saving"):
                patch.setattr(Path, "replace", rename_or_interrupt)

        with pytest.MonkeyPatch.context() as patch, suppress(Interruption):
            self.random.choice([self.clean, self.update])(patch_rename)

    def delete_caches(self):
        shutil.rmtree(self.run.work, ignore_errors=True)

    def check_marks(self):
        for name in NAMES:
            actual = sample_cells(pictures.read_marks(self.run.marks(name), (384, 576)))
            assert np.array_equal(actual, self.get_expected_marks(name)), name

    def check_masks(self):
        settings = self.run.read().settings
        names = [name for name in NAMES if name not in settings["leave_out"]]
        assert sorted(path.stem for path in self.run.masks.iterdir()) == names
        for name in names:
            values = self.get_expected_marks(name)
            expected = (self.user_masks.get(settings["masks"], False) | (values == marks.REMOVE)) & (
                values != marks.KEEP
            )
            assert np.array_equal(sample_cells(pictures.read_mask(self.run.mask(name))), expected), name


OPERATION_WEIGHTS = {
    EditMachine.click: 4,
    EditMachine.paint: 5,
    EditMachine.undo: 2,
    EditMachine.clean: 1,
    EditMachine.update: 1,
    EditMachine.paint_during_training: 1,
    EditMachine.interrupt_stage: 1,
    EditMachine.interrupt_commit: 1,
    EditMachine.delete_caches: 0.5,
}


@pytest.mark.parametrize("seed", range(3))
def test_marks_survive_any_order_of_operations(small, tmp_path, seed):
    machine = EditMachine(small, tmp_path, seed)
    for operation in machine.random.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()), k=40):
        print(operation.__name__)
        operation(machine)
        machine.check_marks()
    machine.update()
    machine.check_marks()


@pytest.fixture
def run(small, tmp_path):
    dualsplat.clean(small, tmp_path / "run", PLAIN)
    return RunFolder(tmp_path / "run")


def update_splat(run):
    """Return the bytes of splat.ply after an update, and whether that trained."""
    dualsplat.update(run.root)
    return run.splat.read_bytes(), "updating" in run.read().losses


def test_undo_and_update_restore_each_earlier_splat(run):
    splats = [run.splat.read_bytes()]
    for cell in ((0, 0), (1, 1)):
        mark_cell(run, "0000.jpg", cell)
        splats.append(update_splat(run)[0])
    assert len(set(splats)) == 3
    assert update_splat(run) == (splats[2], False)
    Edits(run).undo()
    assert update_splat(run) == (splats[1], False)
    shutil.rmtree(run.work)
    Edits(run).undo()
    assert update_splat(run) == (splats[0], False)


def test_update_after_a_partial_undo_has_no_trace_of_the_undone_edit(run, tmp_path):
    mark_cell(run, "0000.jpg", (0, 0))
    expected_splat, _ = update_splat(RunFolder(shutil.copytree(run.root, tmp_path / "copy")))
    for name in NAMES:
        mark_cell(run, name, (1, 1))
    assert update_splat(run)[0] != expected_splat
    for _ in NAMES:
        Edits(run).undo()
    assert update_splat(run) == (expected_splat, True)


def test_splat_that_the_user_replaced_becomes_the_base(run):
    mark_cell(run, "0000.jpg", (0, 0))
    update_splat(run)
    write_ply(read_ply(run.splat)[::2], run.splat)
    user_splat = run.splat.read_bytes()
    mark_cell(run, "0000.jpg", (1, 1))
    assert update_splat(run)[0] != user_splat
    Edits(run).undo()
    assert update_splat(run)[0] == user_splat


def test_painting_without_a_baseline_keeps_pending_clicks(run):
    """Format 1 has no baselines."""
    mark_cell(run, "0000.jpg", (0, 0))
    dualsplat.update(run.root)
    mark_cell(run, "0000.jpg", (0, 1))
    shutil.rmtree(run.baselines)
    pictures.write_mask(run.mask("0000.jpg"), pictures.read_mask(run.mask("0000.jpg")) | select_cell((1, 2)))
    dualsplat.update(run.root)
    assert sample_cells(pictures.read_marks(run.marks("0000.jpg"), (384, 576))).tolist() == [[1, 1, 0], [0, 0, 1]]
