"""Internal. The HTTP layer; its routes are public, its Python is not."""
