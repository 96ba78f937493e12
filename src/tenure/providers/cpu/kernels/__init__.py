"""The kernels, a file per family. They know layouts and arithmetic, and no graph."""
