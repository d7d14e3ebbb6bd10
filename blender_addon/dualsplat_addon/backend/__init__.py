"""Installing the backend, starting it, and following its jobs without blocking Blender."""
