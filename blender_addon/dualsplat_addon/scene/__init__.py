"""Cameras, masks and splats, to and from Blender's data."""
