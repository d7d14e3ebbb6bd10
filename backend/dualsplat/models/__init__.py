"""SAM2, DINOv2, FiT3D and Depth Anything behind small interfaces. Images are [3, H, W], from 0 to 1."""
