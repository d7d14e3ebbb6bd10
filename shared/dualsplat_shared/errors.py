"""The one error that is meant for users."""


class DualSplatError(Exception):
    """Says what is wrong, in which file, and what to do. Front ends show it without a traceback."""
