"""Internal. The terminal: results, messages, progress bars and Ctrl-C."""
