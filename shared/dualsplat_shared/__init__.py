"""What the backend and the Blender add-on both need. It imports neither torch nor bpy."""

__version__ = "0.2.0"
