"""An operator gathers its inputs, calls into `scene` or `backend`, and reports."""

from . import cleaning, composing, editing, exporting, importing, setup

CLASSES = tuple(
    kind for module in (setup, importing, cleaning, editing, composing, exporting) for kind in module.CLASSES
)
