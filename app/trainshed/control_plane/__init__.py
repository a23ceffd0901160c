"""Internal. The worker's only door to the service: a protocol, and the plain data that crosses it."""
