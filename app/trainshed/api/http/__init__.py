"""Internal. What every request goes through: authentication, strict parsing, errors, limits and logging."""
