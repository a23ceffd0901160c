"""Programs that run in the sandbox while an environment is built."""
