"""The `command` trainer: any program, with no SDK."""
