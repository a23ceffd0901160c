"""Internal. What a program runs in: its runtime, packages, caches and variables. Start with `provision`."""
