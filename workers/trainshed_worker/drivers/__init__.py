"""Internal. Runs one command, in a sandbox or without, and watches it to its end. Start with `protocol`."""
