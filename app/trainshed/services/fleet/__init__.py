"""Internal. Workers, and the server's side of the control plane. Start with `in_process`."""
