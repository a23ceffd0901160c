"""Internal. Job files: `syntax` parses one, `values` reads its scalars, `reader` checks the request."""
