"""The disk cache. Any of its files may vanish at any time, and none is required."""
