"""Internal. Job files: `syntax` parses one, `values` reads its scalars, and `reader` checks it as one of the
`requests`. `assignments` reads a command's NAME=VALUE by the same rules."""
