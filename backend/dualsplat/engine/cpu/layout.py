"""How the kernels lay out the screen."""

# A block is the 4x4 pixels of one vector. A tile is 8x4 blocks, so a set of its blocks is a 32-bit mask.
BLOCK = 4
TILE_COLUMNS, TILE_ROWS = 8, 4
TILE_BLOCKS = TILE_COLUMNS * TILE_ROWS
TILE_WIDTH, TILE_HEIGHT = TILE_COLUMNS * BLOCK, TILE_ROWS * BLOCK
TILE_PIXELS = TILE_WIDTH * TILE_HEIGHT

# A splat on the screen is one vector, and so is the gradient of a pair: a splat in one tile. Both begin as
# `maths.records` says. No pixel of a block is touched if the quadratic part is below BLOCK_LIMIT at its centre.
BLOCK_LIMIT = 10
# Its bounding box in blocks, with the far edges excluded. The box is empty for a splat that is out of the frame.
LEFT, RIGHT, TOP, BOTTOM = range(4)
BOX = 12  # where the box stands in the vector
