"""The inference server behind `tenure serve`. It uses only the public API and `core.system`."""
