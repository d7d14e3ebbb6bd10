"""The artist's say in a finished run: clicks that spread through the scene, and retraining under them."""
