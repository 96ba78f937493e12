"""Clusters: worker processes on Ray, the links between them, and a context that spans them."""
