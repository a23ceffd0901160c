"""Internal. Stored bytes: the life of a blob, the files that jobs leave, and each user's quota."""
