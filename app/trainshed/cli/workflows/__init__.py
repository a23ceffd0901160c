"""Internal. Commands of many steps, such as `run` and `predict`."""
