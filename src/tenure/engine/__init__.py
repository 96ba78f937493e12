"""Keeps a model running: its versions, plans, providers and cache."""
