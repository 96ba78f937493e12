"""The CPU kernels, one file per family. Kernels know layouts and arithmetic, but not the graph."""
