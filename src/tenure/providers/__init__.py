"""Execution providers: their contract, and the ones that are built in."""
