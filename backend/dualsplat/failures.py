"""Recognizing out-of-memory errors, which each library raises as its own type."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from dualsplat_shared.errors import DualSplatError

OUT_OF_MEMORY_PHRASES = (  # in lower case
    "out of memory",  # CUDA, Metal
    "out_of_device_memory",  # Vulkan
    "out_of_host_memory",
    "can't allocate memory",  # torch's CPU allocator
    "cannot allocate memory",
    "not enough memory",  # the same on Windows
    "bad_alloc",
    "can't start new thread",
    "failed to map segment",  # the dynamic loader
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    if isinstance(error, DualSplatError) or getattr(error, "filename", None):  # its text quotes the user's paths
        return False
    return type(error).__name__ == "OutOfMemoryError" or any(
        phrase in str(error).lower() for phrase in OUT_OF_MEMORY_PHRASES
    )


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise DualSplatError in place of any out-of-memory error."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise DualSplatError(
            "Out of memory. Close other programs, or lower --side or --splats. The same command resumes a run."
        ) from error
