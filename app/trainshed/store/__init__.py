"""Internal. Postgres, the blob store and the broker."""
