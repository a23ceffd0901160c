"""Internal. The worker process: it joins, keeps its leases, and starts ranks. Start with `main`."""
