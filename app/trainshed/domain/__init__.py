"""Internal. Pure rules, with no I/O."""
