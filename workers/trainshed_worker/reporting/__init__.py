"""Internal. A program's output on its way to the service, as logs and metrics. Start with `reporter`."""
