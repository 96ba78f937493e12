"""Checks and times a session."""
