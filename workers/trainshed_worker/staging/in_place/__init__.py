"""Internal. Data that stays where it is: a path that the workers have mounted, or an S3 prefix."""
