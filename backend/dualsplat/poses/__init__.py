"""A capture that can be trained on, from whatever the artist has. pycolmap does the solving, in a child process."""

from dualsplat.poses.opening import open_capture

__all__ = ["open_capture"]
