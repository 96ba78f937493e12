"""The inference server behind `tenure serve`. It uses only the public API."""
