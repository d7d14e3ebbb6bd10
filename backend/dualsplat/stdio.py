"""The standard streams of a worker process."""

import os
from typing import BinaryIO


def detach_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Return the pipes from and to the parent, after redirecting stdin to the null device and stdout to stderr.

    What a library prints then cannot corrupt a message. And on Windows, a DLL that queries stdin as it loads, as
    libgfortran does, would wait behind any thread that is blocked in a read of it.
    """
    input_pipe, output_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), 0)
    os.dup2(2, 1)
    return input_pipe, output_pipe
