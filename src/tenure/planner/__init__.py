"""Builds a plan from a source, in three stages: simplify, place and lower."""
