"""Internal. Fetches a URL, as a program of its own, so that it is logged and stopped like any job."""
