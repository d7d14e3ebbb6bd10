"""The most that a capture may hold. Each limit is far above real use, so that a damaged header is refused at once."""

MAX_PHOTOS = 100_000
MAX_POINTS = 100_000_000
MAX_SIDE = 32_768  # pixels
MAX_PIXELS = 300_000_000  # in one photo; phones reach 200 million
MAX_COORDINATE = 1e15  # in the capture's own units
