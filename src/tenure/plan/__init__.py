"""Plain data: a model's source, and the steps, views and recipes of its plans."""
