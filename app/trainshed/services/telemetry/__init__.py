"""Internal. What jobs emit while they run: logs, metrics, and the event stream made of both."""
