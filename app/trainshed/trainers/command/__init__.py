"""The `command` trainer: any program, with no SDK. `spec` has its fields, and `trainer` plans its run."""
