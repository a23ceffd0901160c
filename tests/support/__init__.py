"""What the tests share: real servers, a running service and small datasets."""
