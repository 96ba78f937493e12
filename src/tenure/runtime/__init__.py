"""Plans, and all that runs them: binding, memory, constants and the executor."""
