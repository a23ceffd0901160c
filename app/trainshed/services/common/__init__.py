"""Internal. What every service shares: the backend, access rules, paging, idempotency and sealed columns."""
