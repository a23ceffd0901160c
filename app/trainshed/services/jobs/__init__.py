"""Internal. The life of any job: queued, placed, leased, stopped, ended. Start with `transitions`."""
