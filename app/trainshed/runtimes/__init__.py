"""Internal. Programs and Python environments, fetched once and cached."""
