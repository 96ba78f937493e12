"""Runs plans: binding sizes, working memory, constants and the executor."""
