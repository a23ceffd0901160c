"""Internal. How a rank talks to the service: waiting out outages, moving files, meeting its gang."""
