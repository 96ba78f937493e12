"""How devices work together: rendezvous, groups and collective operations."""
