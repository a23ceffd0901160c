"""Internal. Use cases. Each owns its transactions, and none spans blob or broker I/O."""
