"""From a source to a plan: simplify, place, lower."""
