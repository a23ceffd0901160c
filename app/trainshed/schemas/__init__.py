"""Internal. Request and response types, one module a resource."""
