"""From a file to a simplified graph: loading, validation, symbolic shapes and rewrites."""
