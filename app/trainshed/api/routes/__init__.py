"""One module a resource. A route parses, calls one service and shapes the response."""
