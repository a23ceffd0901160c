"""Internal. The `trainshed` command; its flags are public, its Python is not."""
