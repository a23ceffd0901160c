"""Internal. The Celery worker, which stages, runs and collects jobs."""
