"""Internal. Long bodies: uploads, downloads, followed logs and event streams."""
