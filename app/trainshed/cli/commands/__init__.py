"""Internal. The users' commands. `--help` imports all of this, so each imports its work only when it runs."""
